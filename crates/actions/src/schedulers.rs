//! Finds the scheduler that a run belongs to, and hands it the request.

use gputhrift_model::keep::Keep;
use gputhrift_model::settings::{Action, ClusterSettings};
use gputhrift_model::telemetry::WorkloadKind;
use gputhrift_model::time::Millis;
use gputhrift_reclaim::{Hindrance, Means, Notice, Step, Who};

use crate::kubernetes::Kubernetes;
use crate::slurm::Slurm;
use crate::wording::Message;

pub struct Schedulers<'a>(Vec<(&'a ClusterSettings, Kubernetes<'a>)>);

enum Scheduler<'s, 'a> {
    Slurm(Slurm<'a>),
    Kubernetes(&'s Kubernetes<'a>),
}

impl<'a> Schedulers<'a> {
    /// It connects to none until it needs to.
    pub fn new(clusters: &'a [ClusterSettings]) -> Self {
        Self(clusters.iter().map(|cluster| (cluster, Kubernetes::new(&cluster.kubernetes))).collect())
    }

    /// The sources without a name keep whatever name they give their cluster.
    fn of(&self, who: &Who) -> Result<Scheduler<'_, 'a>, Hindrance> {
        let named = |name: &str| self.0.iter().find(|(cluster, _)| cluster.name == name);
        match (named(&who.cluster).or_else(|| named("")), who.owner.kind) {
            (Some((cluster, _)), WorkloadKind::SlurmJob) if cluster.slurm.enabled => {
                Ok(Scheduler::Slurm(Slurm(&cluster.slurm)))
            }
            (Some((cluster, api)), WorkloadKind::Pod) if cluster.kubernetes.enabled => {
                Ok(Scheduler::Kubernetes(api))
            }
            _ => Err(Hindrance::Refused("its scheduler is not among the sources".to_owned())),
        }
    }

    pub fn has(&self, who: &Who) -> bool {
        !who.id.is_empty() && self.of(who).is_ok()
    }

    /// The members are those of one subject.
    pub fn prepare(&self, members: &[&Who], action: Action, now: Millis) -> Result<Vec<Step>, Hindrance> {
        match self.of(members[0])? {
            Scheduler::Slurm(slurm) => members.iter().map(|who| slurm.prepare(who, action)).collect(),
            Scheduler::Kubernetes(api) => api.prepare(members, now),
        }
    }

    pub fn signal(&self, who: &Who, signal: &str) -> Result<(), Hindrance> {
        match self.of(who)? {
            Scheduler::Slurm(slurm) => slurm.signal(who, signal),
            Scheduler::Kubernetes(_) => {
                Err(Hindrance::Refused("a pod gets its signal when it is stopped".to_owned()))
            }
        }
    }

    pub fn take(&self, step: &Step) -> Result<(), Hindrance> {
        match (self.of(&step.who)?, &step.means) {
            (Scheduler::Slurm(slurm), &Means::Slurm(action)) => slurm.stop(&step.who, action),
            (Scheduler::Slurm(_), _) => Err(Hindrance::Failed("this is no way to stop a job".to_owned())),
            (Scheduler::Kubernetes(api), _) => api.take(step),
        }
    }

    pub fn is_done(&self, step: &Step) -> Result<bool, Hindrance> {
        match self.of(&step.who)? {
            Scheduler::Slurm(slurm) => slurm.has_stopped(&step.who),
            Scheduler::Kubernetes(api) => api.is_done(step),
        }
    }

    /// Writes the owner's answer, or with `None` takes it back.
    pub fn keep(&self, who: &Who, keep: Option<&Keep>) -> Result<(), Hindrance> {
        match self.of(who)? {
            Scheduler::Slurm(slurm) if who.start.is_some() && slurm.has_ended(who)? => {
                Err(Hindrance::Refused("this run of it is over".to_owned()))
            }
            Scheduler::Slurm(slurm) => slurm.keep(&who.owner.workload, keep),
            Scheduler::Kubernetes(api) => api.keep(who, keep),
        }
    }

    pub(crate) fn tell(
        &self,
        who: &Who,
        notice: &Notice,
        message: &Message,
        now: Millis,
    ) -> Result<(), String> {
        let told = self.of(who).and_then(|scheduler| match scheduler {
            Scheduler::Slurm(slurm) => slurm.tell(who, message),
            Scheduler::Kubernetes(api) => api.tell(who, notice, message, now),
        });
        told.map_err(|(Hindrance::Refused(cause) | Hindrance::Failed(cause))| cause)
    }
}
