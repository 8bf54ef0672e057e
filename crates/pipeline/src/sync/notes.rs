//! Slurm forgets a job's GPUs when the job ends, Kubernetes forgets a deleted pod, and both forget a node's earlier
//! states. So each sync saves them first.

use gputhrift_model::roster::{Node, NodeState};
use gputhrift_model::time::{Interval, Millis};
use gputhrift_sources::Progress;
use gputhrift_store::{DayDetail, SavedListing, Store};

use crate::inputs::source_name;
use crate::{Error, Inputs, Request};

/// Returns separate inputs for each cluster that has a live scheduler, with the name under which its listings are
/// saved.
pub fn schedulers(inputs: &Inputs) -> Vec<(String, Inputs)> {
    let all = inputs.only_schedulers();
    let alone = all.clusters.iter().map(|cluster| Inputs { clusters: vec![cluster.clone()], ..all.clone() });
    alone.filter(Inputs::is_live).map(|alone| (source_name(&alone.clusters), alone)).collect()
}

/// Returns how many runs hold GPUs now. One scheduler's failure does not keep the others from being noted.
pub fn take(store: &mut Store, inputs: &Inputs, request: &Request, progress: &dyn Progress) -> Result<usize, Error> {
    let noted = schedulers(inputs).into_iter().map(|(name, scheduler)| {
        let roster = scheduler.inventory(request, progress)?;
        let running = roster.runs.iter().filter(|run| run.end.is_none()).count();
        store.note(&name, SavedListing::of_live(roster, request.now))?;
        Ok(running)
    });
    noted.collect::<Vec<Result<usize, Error>>>().into_iter().sum()
}

pub fn forget(store: &mut Store, inputs: &Inputs, settled: Millis) -> Result<(), Error> {
    schedulers(inputs).iter().try_for_each(|(name, _)| Ok(store.forget_notes(name, settled)?))
}

/// The stored states of the nodes in this time. They keep a later sync from describing the past by today's listing.
pub fn stored_states(store: &mut Store, time: Interval) -> Result<Vec<Node>, Error> {
    let listed =
        |state: &NodeState| Node { listed: Some(state.time), until: Some(state.time.end), ..state.node.clone() };
    let mut states = Vec::new();
    for groups in store.groups(time)? {
        let days = store.select_groups(groups, |day| day.intersect(time).map(|_| DayDetail::Holders))?.unpack()?;
        states.extend(days.roster.history.within(time).iter().map(listed));
    }
    Ok(states)
}
