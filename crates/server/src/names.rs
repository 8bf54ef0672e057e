//! Every name in a period, for the search, for the filters' suggestions and for links.

use std::collections::{BTreeMap, HashMap};

use gputhrift_billing::View;
use gputhrift_levers::{LeverConfig, workload_name, workload_settings};
use gputhrift_model::time::Millis;

use crate::memory::Size;

const NAME_BYTES: usize = 200;
const RUN_BYTES: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameKind {
    Tenant,
    User,
    Cluster,
    Node,
    Model,
    /// A service, or the controller of some pods.
    Service,
    /// A Slurm job's name, as `tenant/name`.
    JobName,
    /// A job id or a pod.
    Workload,
}

impl NameKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Tenant => "Tenant",
            Self::User => "User",
            Self::Cluster => "Cluster",
            Self::Node => "Node",
            Self::Model => "GPU model",
            Self::Service => "Service",
            Self::JobName => "Job name",
            Self::Workload => "Workload",
        }
    }

    /// The parameter that filters by such a name.
    pub fn filter(self) -> &'static str {
        match self {
            Self::Tenant => "tenant",
            Self::User => "user",
            Self::Cluster => "cluster",
            Self::Node => "node",
            Self::Model => "model",
            Self::Service | Self::JobName | Self::Workload => "workload",
        }
    }
}

pub struct Name {
    pub kind: NameKind,
    pub text: String,
    lowercase: String,
    /// A workload's job name, or a node's GPU model.
    pub detail: String,
    pub gpu_hours: f64,
    /// When it last held a GPU, or one of its GPUs was held.
    pub last_used: Option<Millis>,
}

pub struct Names {
    /// By kind, and then the most used first.
    all: Vec<Name>,
    /// By subject.
    pub runs: HashMap<String, RunOwner>,
}

pub struct RunOwner {
    pub job_name: String,
    pub tenant: String,
    pub user: String,
}

impl Size for Names {
    fn bytes(&self) -> usize {
        (self.all.len() + 1) * NAME_BYTES + self.runs.len() * RUN_BYTES
    }
}

impl Names {
    pub fn new(view: &View, config: &LeverConfig) -> Self {
        let mut all: BTreeMap<(NameKind, String), Name> = BTreeMap::new();
        let mut add = |kind, text: &str, detail: &str, (hours, end): (f64, Option<Millis>)| {
            if text.is_empty() {
                return;
            }
            let name = all.entry((kind, text.to_owned())).or_insert_with(|| Name {
                kind,
                text: text.to_owned(),
                lowercase: text.to_lowercase(),
                detail: detail.to_owned(),
                gpu_hours: 0.0,
                last_used: None,
            });
            name.gpu_hours += hours;
            name.last_used = name.last_used.max(end);
        };
        let mut runs: BTreeMap<usize, f64> = BTreeMap::new();
        for (card, record) in view.cards() {
            let mut used = (0.0, None);
            for (id, holding) in view.holdings_on(card) {
                let hours = view.allocated(id).hours();
                *runs.entry(holding.allocation).or_default() += hours;
                used = (used.0 + hours, used.1.max(Some(holding.held.end)));
            }
            if !record.card.node.is_empty() {
                add(NameKind::Node, &record.card.node_name(), record.model_name(), used);
            }
            add(NameKind::Model, record.model_name(), "", used);
            add(NameKind::Cluster, &record.card.cluster, "", used);
        }
        let mut owners = HashMap::new();
        for (index, hours) in runs {
            let run = &view.ledger.allocations[index];
            let used = (hours, Some(run.held.end));
            let job = run.scheduler.as_ref().map_or("", |record| &record.name);
            let owner = RunOwner { job_name: job.to_owned(), tenant: run.tenant.clone(), user: run.owner.user.clone() };
            owners.insert(run.subject.clone(), owner);
            add(NameKind::Tenant, &run.tenant, "", used);
            add(NameKind::User, &run.owner.user, "", used);
            add(NameKind::Workload, &run.subject, job, used);
            if !job.is_empty() {
                add(NameKind::JobName, &format!("{}/{job}", run.tenant), "", used);
            }
            let service = workload_name(run, &workload_settings(config, run));
            if service != run.subject {
                add(NameKind::Service, &service, job, used);
            }
        }
        let mut all: Vec<Name> = all.into_values().collect();
        all.sort_by(|a, b| a.kind.cmp(&b.kind).then(b.gpu_hours.total_cmp(&a.gpu_hours)));
        Self { all, runs: owners }
    }

    /// The names that contain every word of the text, in any case. An equal name comes first.
    pub fn search(&self, text: &str) -> Vec<&Name> {
        let text = text.trim().to_lowercase();
        let is_match = |name: &&Name| text.split_whitespace().all(|word| name.lowercase.contains(word));
        let mut found: Vec<&Name> = self.all.iter().filter(is_match).collect();
        if found.is_empty() {
            // Reports print names inside others, as in `llama-sft (job 880785)` and `node7/gpu3`.
            let words: Vec<&str> = text.split([' ', '(', ')', ',']).collect();
            let node = text.rsplit_once('/').map(|(node, _)| node);
            let is_part = |name: &&Name| {
                let short = name.lowercase.rsplit('/').next().filter(|_| name.kind == NameKind::JobName);
                words.contains(&name.lowercase.as_str())
                    || short.is_some_and(|short| words.contains(&short))
                    || name.kind == NameKind::Node && node == Some(&name.lowercase)
            };
            found.extend(self.all.iter().filter(is_part));
        }
        found.sort_by_key(|name| name.lowercase != text);
        found
    }

    /// The name that equals the text, or else the node of a GPU's name.
    pub fn standing_for(&self, text: &str) -> Option<&Name> {
        let node = text.rsplit_once('/').map(|(node, _)| node);
        let equal = self.all.iter().rfind(|name| name.text == text);
        equal.or_else(|| self.all.iter().find(|name| name.kind == NameKind::Node && node == Some(&name.text)))
    }

    pub fn for_filter<'a>(&'a self, filter: &'a str) -> impl Iterator<Item = &'a Name> {
        self.all
            .iter()
            .skip_while(move |name| name.kind.filter() != filter)
            .take_while(move |name| name.kind.filter() == filter)
    }
}
