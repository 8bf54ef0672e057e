//! `nvidia-smi -L` and `nvidia-smi dmon`.

use gputhrift_model::signal::Signal;
use gputhrift_model::telemetry::{Card, MigInstance};
use gputhrift_model::time::Millis;

use super::Log;
use crate::collector::Collector;
use crate::error::{SourceError, excerpt};
use crate::files::Input;
use crate::progress::Progress;
use crate::table::dates::LogClock;

const DMON_SIGNALS: [(&str, Signal); 6] = [
    ("sm", Signal::Utilisation),
    ("mem", Signal::MemoryCopy),
    ("enc", Signal::Encoder),
    ("dec", Signal::Decoder),
    ("fb", Signal::MemoryUsed),
    ("pwr", Signal::Power),
];

pub fn read_list(input: &Input, collector: &Collector, progress: &dyn Progress) -> Result<(), SourceError> {
    let mut log = Log::new(collector);
    let mut card: Option<Card> = None;
    for (number, line) in (1..).zip(input.lines(progress)?) {
        let line = line?;
        let listed = line.trim().strip_suffix(')').and_then(|line| line.split_once(" (UUID: "));
        match listed.map(|(what, uuid)| (what.split_whitespace().collect::<Vec<_>>(), uuid)) {
            Some((words, uuid)) if words.len() > 2 && words[0] == "GPU" => {
                let found = Card {
                    index: words[1].trim_end_matches(':').to_owned(),
                    uuid: uuid.to_owned(),
                    model: words[2..].join(" "),
                    ..Card::default()
                };
                log.add(card.insert(found).clone(), None, None, &[])?;
            }
            Some((ref words, uuid)) if let (Some(card), ["MIG", profile, ..]) = (&card, &words[..]) => {
                log.add(
                    card.clone(),
                    Some(MigInstance { id: uuid.to_owned(), profile: (*profile).to_owned() }),
                    None,
                    &[],
                )?;
            }
            _ if line.trim().is_empty() => {}
            _ => log.skipped.add(number, format!("`{}` is no GPU or MIG instance", excerpt(&line, 60))),
        }
    }
    log.finish(&input.name, "nvidia-smi -L", "`gputhrift collect` records use")
}

pub fn dmon_titles(line: &str) -> Option<Vec<String>> {
    let titles: Vec<String> = line
        .strip_prefix('#')?
        .split([' ', ','])
        .filter(|title| !title.is_empty())
        .map(str::to_lowercase)
        .collect();
    let has = |name: &str| titles.iter().any(|title| title == name);
    (has("gpu") && !has("pid") && (has("sm") || has("pwr"))).then_some(titles)
}

pub fn read_dmon(input: &Input, collector: &Collector, progress: &dyn Progress) -> Result<(), SourceError> {
    let mut log = Log::new(collector);
    let mut clock = LogClock::new(&collector.options.zone);
    let mut titles = Vec::new();
    for (number, line) in (1..).zip(input.lines(progress)?) {
        let line = line?;
        let cells: Vec<&str> = line.split([' ', ',']).filter(|cell| !cell.is_empty()).collect();
        if cells.first().is_none_or(|first| first.starts_with('#')) {
            titles = dmon_titles(line.trim_start()).unwrap_or(titles);
            continue;
        }
        match dmon_row(&titles, &cells, &mut clock) {
            Ok(Sampled { index, at, values }) => {
                log.add(Card { index, ..Card::default() }, None, at, &values)?
            }
            Err(cause) => log.skipped.add(number, cause),
        }
    }
    log.finish(&input.name, "nvidia-smi dmon", "`nvidia-smi dmon -o DT` prints them")
}

struct Sampled {
    index: String,
    at: Option<Millis>,
    values: Vec<(Signal, f64)>,
}

fn dmon_row(titles: &[String], cells: &[&str], clock: &mut LogClock) -> Result<Sampled, String> {
    if cells.len() != titles.len() {
        return Err(format!("the row has {} cells and the header {}", cells.len(), titles.len()));
    }
    let cell = |name: &str| titles.iter().position(|title| title == name).map(|position| cells[position]);
    let at = cell("date")
        .zip(cell("time"))
        .map(|(date, time)| clock.read(&format!("{date} {time}")))
        .transpose()?;
    let given = DMON_SIGNALS
        .into_iter()
        .filter_map(|(name, signal)| Some((signal, cell(name).filter(|&value| value != "-")?)));
    let values = given.map(|(signal, value)| {
        value.parse().map(|value| (signal, value)).map_err(|_| format!("`{value}` is not a number"))
    });
    Ok(Sampled {
        index: cell("gpu").unwrap_or_default().to_owned(),
        at,
        values: values.collect::<Result<_, _>>()?,
    })
}
