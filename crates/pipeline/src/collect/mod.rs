//! Samples this machine, into a file that `report` reads or for Prometheus to scrape.

mod exporter;
mod log;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use gputhrift_model::time::Millis;
use gputhrift_model::words::{count, duration};
use gputhrift_sources::nvml::{Holder, Machine, Snapshot};

use self::exporter::Exporter;
use self::log::Log;
use crate::error::Error;

pub struct Collection {
    /// By default a file named after the machine, unless it only serves.
    pub file: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub library: Option<PathBuf>,
    pub interval: Millis,
    /// `None` runs until it is stopped, which is safe at any moment.
    pub length: Option<Millis>,
}

/// A row or series for each holder of a card, or one without a holder for a free card.
fn by_holder(cards: &[Snapshot]) -> impl Iterator<Item = (&Snapshot, Holder)> {
    cards.iter().flat_map(|card| {
        card.holders
            .iter()
            .cloned()
            .chain(card.holders.is_empty().then(Holder::default))
            .map(move |holder| (card, holder))
    })
}

pub fn run(collection: &Collection, tell: &dyn Fn(&str)) -> Result<(), Error> {
    let machine = Machine::open(collection.library.as_deref())?;
    let file = collection
        .file
        .clone()
        .or_else(|| collection.listen.is_none().then(|| format!("gputhrift-{}.csv", machine.name).into()));
    let mut log = file.as_deref().map(Log::open).transpose()?;
    let exporter = collection.listen.map(Exporter::bind).transpose()?;
    let cards = count(machine.sample().len(), "GPU");
    file.iter().for_each(|file| {
        tell(&format!(
            "Sampling {cards} every {} into {1}. For a report, at any time: gputhrift report {1}",
            duration(collection.interval),
            file.display()
        ))
    });
    exporter
        .iter()
        .for_each(|exporter| tell(&format!("Serving {cards} at http://{}/metrics", exporter.address())));

    let interval = Duration::from_millis(collection.interval as u64);
    let end = collection.length.map(|length| Instant::now() + Duration::from_millis(length as u64));
    let (mut next, mut told) = (Instant::now(), BTreeSet::new());
    while end.is_none_or(|end| Instant::now() < end) {
        let at = jiff::Timestamp::now().as_millisecond();
        let (mut cards, mut troubles) = (Vec::new(), Vec::new());
        machine
            .sample()
            .into_iter()
            .for_each(|card| card.map_or_else(|trouble| troubles.push(trouble), |card| cards.push(card)));
        let blind = cards.iter().filter(|card| card.utilisation.is_none());
        troubles.extend(blind.map(|card| {
            format!(
                "GPU {} reports no utilisation, as with MIG on; its hours will be unmeasured. dcgm-exporter \
             can measure instances",
                card.index
            )
        }));
        troubles
            .into_iter()
            .filter(|trouble| told.insert(trouble.clone()))
            .for_each(|trouble| tell(&format!("warning: {trouble}")));
        log.iter_mut().try_for_each(|log| log.append(at, &machine.name, &cards))?;
        // After a suspend or a slow driver, it goes on from now and does not catch up.
        next = (next + interval).max(Instant::now());
        let until = end.map_or(next, |end| end.min(next));
        match &exporter {
            Some(exporter) => exporter.serve(&machine.name, &cards, until),
            None => std::thread::sleep(until.saturating_duration_since(Instant::now())),
        }
    }
    Ok(())
}
