//! Slurm forgets a job's cards when it ends, and Kubernetes a pod when it is deleted. Each run notes them first.

use std::collections::HashMap;

use gputhrift_model::roster::{Roster, Run};
use gputhrift_model::telemetry::{LabelKey, WorkloadKind};
use gputhrift_model::time::{Interval, Millis};
use gputhrift_sources::{Progress, Telemetry};
use gputhrift_store::{Notes, Store};

use crate::inputs::source_name;
use crate::{Error, Inputs, Request};

/// Each cluster that has one, alone, with the name that its notes are kept under.
fn schedulers(inputs: &Inputs) -> Vec<(String, Inputs)> {
    let all = inputs.only_schedulers();
    let alone = all.clusters.iter().map(|cluster| Inputs { clusters: vec![cluster.clone()], ..all.clone() });
    alone.filter(Inputs::is_live).map(|alone| (source_name(&alone.clusters), alone)).collect()
}

/// Returns how many runs hold GPUs now. One scheduler's failure does not keep the others from being noted.
pub fn take(
    store: &mut Store,
    inputs: &Inputs,
    request: &Request,
    progress: &dyn Progress,
) -> Result<usize, Error> {
    let noted = schedulers(inputs).into_iter().map(|(name, scheduler)| {
        let Roster { runs, reservations, .. } = scheduler.inventory(request, progress)?;
        let running = runs.iter().filter(|run| run.end.is_none()).count();
        let runs = runs.into_iter().map(|run| (Run { is_snapshot: false, ..run }, request.now));
        store.note(
            &name,
            Notes {
                since: Some(request.now),
                at: request.now,
                runs: runs.collect(),
                reservations,
                nodes: Vec::new(),
            },
        )?;
        Ok(running)
    });
    noted.collect::<Vec<Result<usize, Error>>>().into_iter().sum()
}

pub fn since(store: &mut Store, inputs: &Inputs, since: Millis) -> Result<Vec<Notes>, Error> {
    schedulers(inputs).iter().map(|(name, _)| Ok(store.notes_since(name, since)?)).collect()
}

pub fn forget(store: &mut Store, inputs: &Inputs, settled: Millis) -> Result<(), Error> {
    schedulers(inputs).iter().try_for_each(|(name, _)| Ok(store.forget_notes(name, settled)?))
}

/// Adds the noted runs of this time to what the sources still say. One that has vanished ends when it was last
/// listed, unless accounting or its label shows that it went on.
pub fn recall(telemetry: &mut Telemetry, notes: &[Notes], time: Interval) {
    let census = telemetry.census();
    let mut last_labelled: HashMap<LabelKey, Millis> = HashMap::new();
    for (owner, sampled) in
        census.series.iter().flatten().filter_map(|series| series.owner.zip(series.sampled))
    {
        let last = last_labelled.entry(census.owners[owner.0 as usize].0.label_key()).or_default();
        *last = sampled.end.max(*last);
    }
    let mut recalled = Roster::default();
    for notes in notes {
        for (position, (run, listed)) in notes.runs.iter().enumerate() {
            let successor = notes
                .runs
                .get(position + 1)
                .filter(|(next, _)| next.owner.label_key() == run.owner.label_key());
            let labelled = last_labelled
                .get(&run.label_key())
                .filter(|_| run.owner.kind == WorkloadKind::Pod && successor.is_none());
            let vanished = (*listed < notes.at).then(|| labelled.map_or(*listed, |&last| last.max(*listed)));
            let run = Run { end: run.end.or(vanished), ..run.clone() };
            recalled.runs.extend(run.time(time).intersect(time).map(|_| run));
        }
        recalled.reservations.extend(notes.reservations.iter().cloned());
        recalled.note_time(notes.at);
    }
    let listed = &telemetry.roster.reservations;
    recalled.reservations.retain(|noted| {
        listed.iter().all(|own| (&own.name, own.time.start) != (&noted.name, noted.time.start))
    });
    telemetry.roster.extend(recalled);
    telemetry.roster.settle();
}
