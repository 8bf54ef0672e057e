//! What would be stopped together, with the devices that tell whether it works.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputhrift_billing::{Basis, View};
use gputhrift_ledger::{Allocation, Attribution, CardRecord, Holding, HoldingId, LABEL_LAG, Watch};
use gputhrift_model::catalog::{Vendor, mig_share};
use gputhrift_model::roster::control::RunRef;
use gputhrift_model::roster::{DeviceHint, Part, Run};
use gputhrift_model::telemetry::{LabelKey, Labels, Owner};
use gputhrift_model::time::{END_OF_TIME, Interval, IntervalSet, Millis, SECOND};

/// The pods of one controller, the parts of a heterogeneous job, or else one run. Stopping one would stop or stall all.
#[derive(Clone, Debug)]
pub struct Subject {
    pub members: Vec<Member>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub who: RunRef,
    pub held: Interval,
    pub labels: Labels,
    pub is_serving: bool,
    /// A live scheduler lists the run, and can stop it.
    pub can_be_stopped: bool,
    /// Why stopping it would not be safe.
    pub obstacle: Option<String>,
    /// The end of its cluster's telemetry.
    pub(crate) measured_until: Millis,
    /// The command's filters keep it.
    pub is_in_scope: bool,
    /// The total time suspended, if it is not known when the suspension was.
    pub(crate) suspended: Millis,
    pub(crate) devices: Vec<Device>,
    /// When its label was on a device that it is not known to hold.
    pub(crate) labeled_elsewhere: Vec<(String, Interval)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub id: HoldingId,
    pub name: String,
    pub held: Interval,
    /// Empty if it is not known which device this is.
    pub watch: Arc<Watch>,
    pub certainty: Certainty,
    pub vendor: Vendor,
    /// Its latest readings have nothing that confirms an activity which cannot be trusted alone.
    pub lacks_second_signal: bool,
    /// The usual time between its samples.
    pub cadence: Millis,
    /// When the holder's own series was idle, if the device is shared.
    pub own_stills: IntervalSet,
    pub gpus: f64,
    pub hourly: Option<f64>,
    pub is_indicative: bool,
    /// Its latest means, in words.
    pub readings: String,
}

/// How sure it is that a holder's work would show on a device.
#[derive(Clone, Debug)]
pub(crate) enum Certainty {
    Sure,
    /// By Slurm's number, or by elimination. With the node's other devices.
    Unlabeled(Vec<Arc<Watch>>),
    SharedByLabel,
    Unknown,
}

pub(crate) fn key_of<'a>(runs: impl IntoIterator<Item = &'a RunRef>) -> String {
    runs.into_iter().map(RunRef::key).collect::<Vec<_>>().join(", ")
}

impl Subject {
    pub fn key(&self) -> String {
        key_of(self.members.iter().map(|member| &member.who))
    }

    pub(crate) fn family(&self) -> String {
        self.members[0].who.family()
    }

    pub fn is_in_scope(&self) -> bool {
        self.members.iter().all(|member| member.is_in_scope)
    }

    pub fn gpus(&self) -> f64 {
        self.members.iter().map(Member::gpus).sum()
    }

    /// `None` unless every device has a price.
    pub fn hourly(&self) -> Option<f64> {
        self.members.iter().map(Member::hourly).sum()
    }
}

impl Member {
    /// How late its telemetry arrives. Beyond `stale` it is missing, and not late.
    pub(crate) fn lag(&self, now: Millis, stale: Millis) -> Millis {
        Some(now - self.measured_until).filter(|lag| (0..=stale).contains(lag)).unwrap_or(0)
    }

    fn last_devices(&self) -> impl Iterator<Item = &Device> {
        let last = self.devices.iter().map(|device| device.held.end).max().unwrap_or(0);
        self.devices.iter().filter(move |device| device.held.end + LABEL_LAG >= last)
    }

    pub fn gpus(&self) -> f64 {
        self.last_devices().map(|device| device.gpus).sum()
    }

    pub fn hourly(&self) -> Option<f64> {
        self.last_devices().map(|device| device.hourly).sum()
    }

    pub fn has_indicative_price(&self) -> bool {
        self.last_devices().any(|device| device.is_indicative)
    }

    /// A line for each device.
    pub fn evidence(&self) -> Vec<String> {
        self.last_devices().map(|device| format!("{}: {}", device.name, device.readings)).collect()
    }
}

/// `owners` and `runs` are those that the ledger was assembled from. With `now`, only what is held then is kept.
pub fn subjects(
    view: &View,
    (owners, runs): (&[(Owner, Labels)], &[Run]),
    now: Option<Millis>,
    is_serving: &dyn Fn(&Allocation) -> bool,
) -> Vec<Subject> {
    let mut finder =
        Finder { view, runs, nodes: BTreeMap::new(), labeled: BTreeMap::new(), measured_until: BTreeMap::new() };
    for record in &view.ledger.cards {
        let measured_until = finder.measured_until.entry(&record.card.cluster).or_default();
        *measured_until = record.measured.hull().map_or(0, |time| time.end).max(*measured_until);
        finder.nodes.entry((&record.card.cluster, &record.card.node)).or_default().push(record);
        for (watch, &(owner, time)) in
            record.watches.iter().flat_map(|watch| watch.labels.iter().map(move |label| (watch, label)))
        {
            finder.labeled.entry(owners[owner.0 as usize].0.label_key()).or_default().push((record, watch, time));
        }
    }
    let mut groups: BTreeMap<_, Vec<Member>> = BTreeMap::new();
    for (number, allocation) in view.ledger.allocations.iter().enumerate() {
        if allocation.owner.workload.is_empty() || now.is_some_and(|now| !finder.is_held_at(allocation, now)) {
            continue;
        }
        let mut member = finder.member(allocation, is_serving(allocation));
        if now.is_some() {
            member.held.end = END_OF_TIME;
        }
        let who = &member.who;
        // An array's tasks are independent, and a heterogeneous job's parts are not.
        let is_part = !who.controller.is_empty()
            && (!who.owner.kind.properties().has_job_arrays || who.owner.workload.contains('+'));
        let group = match (is_part, now) {
            (true, _) => (who.controller.clone(), 0),
            // One name's labels on devices whose telemetry is out of step are still one workload.
            (false, Some(_)) => (who.subject.clone(), 0),
            (false, None) => (who.subject.clone(), number),
        };
        groups.entry((&allocation.cluster, group)).or_default().push(member);
    }
    groups.into_values().map(|members| Subject { members }).collect()
}

type Labeled<'a> = (&'a CardRecord, &'a Arc<Watch>, Interval);

struct Finder<'a> {
    view: &'a View<'a>,
    runs: &'a [Run],
    nodes: BTreeMap<(&'a str, &'a str), Vec<&'a CardRecord>>,
    labeled: BTreeMap<LabelKey<'a>, Vec<Labeled<'a>>>,
    /// By cluster.
    measured_until: BTreeMap<&'a str, Millis>,
}

impl Finder<'_> {
    fn watch(&self, id: HoldingId) -> Option<&Arc<Watch>> {
        let holding = self.view.ledger.holding(id);
        let mut watches = self.view.ledger.cards[id.card].watches.iter();
        watches.find(|watch| {
            watch.instance.as_ref() == holding.instance.as_deref() && holding.attribution != Attribution::Unplaced
        })
    }

    /// A label lasts while its device has not reported without it.
    fn is_held_at(&self, allocation: &Allocation, now: Millis) -> bool {
        let is_labeled = |&id: &HoldingId| {
            // Telemetry that arrives late cannot show the label any later than this.
            let now = now.min(self.measured_until[allocation.cluster.as_str()]);
            let (until, cadence) = (self.view.ledger.holding(id).held.end, self.view.ledger.cards[id.card].cadence);
            let reported = self.watch(id).and_then(|watch| watch.measured.hull()).map_or(0, |time| time.end);
            until >= now || until + cadence.unwrap_or(0) + LABEL_LAG >= now && reported <= until + SECOND
        };
        match allocation.scheduler {
            _ if allocation.held.start >= now => false,
            Some(_) => !allocation.has_ended || allocation.held.end > now,
            None => allocation.holdings.iter().any(is_labeled),
        }
    }

    fn member(&self, allocation: &Allocation, is_serving: bool) -> Member {
        let ledger = self.view.ledger;
        let first = allocation.holdings[0];
        let run = ledger.holding(first).run.and_then(|run| self.runs.get(run));
        let record = allocation.scheduler.clone().unwrap_or_default();
        let claims = || run.into_iter().flat_map(|run| &run.claims);
        let numbers = claims().flat_map(|claim| {
            claim.devices.iter().filter_map(|hint| match hint {
                DeviceHint::Number(number) => Some((claim.nodes.first()?.clone(), *number)),
                DeviceHint::Uuid(_) => None,
            })
        });
        let devices: Vec<Device> = allocation.holdings.iter().map(|&id| self.device(id, allocation)).collect();
        let inner = Interval::new(allocation.held.start + LABEL_LAG, allocation.held.end);
        let keys: BTreeSet<LabelKey> =
            run.into_iter().flat_map(|run| [run.label_key(), run.owner.label_key()]).collect();
        let elsewhere = keys.iter().filter_map(|key| self.labeled.get(key)).flatten().filter(|(record, watch, _)| {
            record.card.cluster == allocation.cluster && devices.iter().all(|device| !Arc::ptr_eq(&device.watch, watch))
        });
        Member {
            held: allocation.held,
            labels: allocation.labels.clone(),
            is_serving,
            can_be_stopped: run
                .is_some_and(|run| run.start.is_some() && run.owner.kind.properties().stopping.is_possible),
            obstacle: record.way_to_stop().err().filter(|_| allocation.owner.kind.properties().has_owner_objects),
            measured_until: self.measured_until[allocation.cluster.as_str()],
            is_in_scope: allocation.holdings.iter().all(|&id| self.view.keeps(id)),
            suspended: if record.condition.resumed.is_some() { 0 } else { record.suspended },
            labeled_elsewhere: elsewhere
                .filter_map(|(record, _, time)| Some((record.card.name(), time.intersect(inner)?)))
                .collect(),
            devices,
            who: RunRef {
                subject: allocation.subject.clone(),
                cluster: allocation.cluster.clone(),
                tenant: allocation.tenant.clone(),
                owner: allocation.owner.clone(),
                id: record.id,
                start: run.and_then(|run| run.start),
                name: record.name,
                controller: record.controller,
                partition: record.partition,
                qos: if record.qos.is_empty() { record.priority_class } else { record.qos },
                node: claims().flat_map(|claim| &claim.nodes).min().cloned().unwrap_or_default(),
                gpu_numbers: numbers.collect(),
                condition: record.condition,
            },
        }
    }

    fn device(&self, id: HoldingId, allocation: &Allocation) -> Device {
        let ledger = self.view.ledger;
        let watch = self.watch(id).cloned().unwrap_or_default();
        let record = &ledger.cards[id.card];
        let holding = ledger.holding(id);
        let node = &self.nodes[&(record.card.cluster.as_str(), record.card.node.as_str())];
        let mut claims = holding.run.and_then(|run| self.runs.get(run)).into_iter().flat_map(|run| &run.claims);
        let is_shared = is_shared(record, holding) || claims.any(|claim| claim.part != Part::All);
        let certainty = match holding.attribution {
            Attribution::Unplaced | Attribution::Unattributed => Certainty::Unknown,
            Attribution::Labels if is_shared => Certainty::SharedByLabel,
            Attribution::JobLabel if is_shared && (node.len() > 1 || record.instances.len() > 1) => {
                Certainty::SharedByLabel
            }
            Attribution::Scheduler | Attribution::OnlyPlace
                if holding.owner.is_none() && allocation.owner.kind.properties().has_own_gpu_numbers =>
            {
                let all = node.iter().flat_map(|record| &record.watches);
                Certainty::Unlabeled(all.filter(|other| !Arc::ptr_eq(other, &watch)).cloned().collect())
            }
            _ => Certainty::Sure,
        };
        let gpus = holding.shares.last().map_or(0.0, |(_, share)| share.cards());
        let charge = self.view.last_charge_of(id);
        let latest = holding
            .spans
            .stills()
            .last()
            .into_iter()
            .chain(holding.spans.states())
            .max_by_key(|span| (span.sums[0].1 > 0, span.interval.end, span.interval.start));
        Device {
            id,
            name: ledger.device_name(id),
            held: holding.held,
            watch,
            certainty,
            vendor: record.vendor(),
            lacks_second_signal: latest.as_ref().is_some_and(|span| record.lacks_second_signal(holding, span)),
            cadence: record.cadence.unwrap_or(0),
            own_stills: holding.spans.stills().filter(|_| is_shared).map(|span| span.interval).collect(),
            gpus,
            hourly: charge.map(|charge| charge.rate.amount() * gpus),
            is_indicative: charge.is_some_and(|charge| charge.basis == Basis::Indicative),
            readings: latest.map(|span| span.means().describe()).unwrap_or_default(),
        }
    }
}

/// At a hand-over, two labels can overlap for a moment on a device that nobody shares.
fn is_shared(record: &CardRecord, holding: &Holding) -> bool {
    let of_instance =
        holding.instance.as_ref().and_then(|instance| mig_share(record.model.as_deref(), &instance.profile));
    let device = of_instance.unwrap_or(record.size).cards();
    let shared = holding.shares.iter().filter(|(_, share)| share.cards() < 0.99 * device);
    shared.map(|(time, _)| time.length()).sum::<Millis>() > (3 * LABEL_LAG).min(holding.held.length() / 2)
}
