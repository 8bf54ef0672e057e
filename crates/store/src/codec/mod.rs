//! Encodes one day of the ledger as five compressed parts, so that a reader loads only the parts that it needs.
//!
//! The first part is JSON, which can gain fields. It holds the day's version, the ids of its signals, and all names.
//! The other parts hold numbers, in an encoding that `figures` defines independently of the ledger's types.

mod figures;
mod signals;

use std::ops::Range;

use gputhrift_ledger::{Attribution, CardRecord, Holding, HoldingData, LedgerChunk, Listing};
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::{Card, Labels, MigInstance, Owner, OwnerId};
use gputhrift_model::time::{DAY, Millis, utc_date};
use gputhrift_model::units::Share;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::figures::{DayCodec, Part};
use self::signals::SignalLayout;
use crate::database::Value;
use crate::error::{Cause, StoreError};
use gputhrift_ledger::varint::{Reader, Writer};

/// The version of the days that formats 1 and 2 wrote. They state neither their version nor their signals.
const IMPLICIT_VERSION: u32 = 1;
/// The version that is written. It added the list of signals.
const DAY_VERSION: u32 = 2;

/// How much of a day is read. Each level includes the levels before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DayDetail {
    /// Who held what, and in which states, without any row.
    Holders,
    /// Enough for hours and costs.
    Hours,
    All,
    /// Adds the spans as they are cut at every slot, which are needed to update the day.
    Pieces,
}

impl DayDetail {
    pub(crate) fn columns(self) -> String {
        ["names", "times", "hours", "signals", "pieces"][..self as usize + 2].join(", ")
    }
}

/// A day's decompressed numbers, from which each GPU can be decoded separately.
pub struct DayFigures {
    pub day: Millis,
    /// Each part, with the byte range of every GPU's section.
    parts: Vec<(Vec<u8>, Vec<Range<usize>>)>,
    cuts: Option<Vec<Millis>>,
    pub has_spans: bool,
    signals: SignalLayout,
    /// Whether this program would write the same version and the same list of signals.
    is_current: bool,
}

impl DayFigures {
    /// Makes [`Self::fill`] sum the hours between these times into one row, and leave out the signals.
    pub fn sum_between(&mut self, cuts: &[Millis]) {
        self.parts.truncate(2);
        self.cuts = Some(cuts.iter().copied().filter(|cut| (self.day + 1..self.day + DAY).contains(cut)).collect());
    }

    pub fn fill(&self, position: usize, record: &mut CardRecord) -> Result<(), StoreError> {
        let mut sections = [0, 1, 2, 3]
            .map(|part| self.parts.get(part).map(|(bytes, sections)| Reader::new(&bytes[sections[position].clone()])));
        let [times, hours, signals, pieces] = &mut sections;
        let codec = DayCodec(self.day);
        if let Some(times) = times {
            codec.read_times(record, self.has_spans, times);
        }
        match (hours, &self.cuts) {
            (Some(hours), Some(cuts)) => codec.read_sums(record, cuts, hours),
            (Some(hours), None) => codec.read_hours(record, hours, signals.as_mut().map(|from| (&self.signals, from))),
            (None, _) => {}
        }
        if let Some(pieces) = pieces {
            codec.read_pieces(record, pieces);
        }
        if !sections.iter().flatten().all(Reader::is_used_up) {
            return Err(StoreError::damaged("a GPU's data has the wrong length"));
        }
        Ok(())
    }
}

/// A day that was decoded completely.
pub struct DecodedDay {
    pub chunk: LedgerChunk,
    /// Whether this program would write the same version and the same list of signals.
    pub is_current: bool,
    /// The ids of the signals that were skipped.
    unknown_signals: Vec<String>,
}

impl DecodedDay {
    /// Refuses a day that would lose signals if this program wrote it back.
    pub fn check_rewritable(&self, day: Millis) -> Result<(), StoreError> {
        if self.unknown_signals.is_empty() {
            return Ok(());
        }
        Err(StoreError::refusal(Cause::UnknownSignals { date: utc_date(day), ids: self.unknown_signals.clone() }))
    }
}

/// The one field that the first part has in every version.
#[derive(Deserialize)]
struct VersionOnly {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Names {
    #[serde(default = "implicit_version")]
    version: u32,
    #[serde(default = "signals::implicit_ids")]
    signals: Vec<String>,
    cards: Vec<NamedCard>,
    owners: Vec<(Owner, Labels)>,
    roster: Roster,
}

fn implicit_version() -> u32 {
    IMPLICIT_VERSION
}

impl Names {
    /// A day of a later version is refused. It is not damaged, so it must be neither skipped nor replaced.
    fn decode(part: &Value, day: Millis) -> Result<Self, StoreError> {
        let json = Value::from(decompressed(part)?);
        let names = from_json::<Self>(&json);
        let version = match &names {
            Ok(names) => names.version,
            Err(_) => from_json::<VersionOnly>(&json).map_or(IMPLICIT_VERSION, |header| header.version),
        };
        if version > DAY_VERSION {
            return Err(StoreError::refusal(Cause::NewerDay { date: utc_date(day), version }));
        }
        names
    }
}

#[derive(Serialize, Deserialize)]
struct NamedCard {
    card: Card,
    listing: Listing,
    size: u32,
    instances: Vec<MigInstance>,
    has_owner: bool,
    cadence: Option<Millis>,
    holdings: Vec<Holder>,
    beside: Vec<Holder>,
}

/// The owner and the run are given by their positions in the day's lists.
#[derive(Serialize, Deserialize)]
struct Holder(Option<u32>, Option<usize>, Attribution, Option<Box<MigInstance>>);

fn compressed(bytes: &[u8]) -> Vec<u8> {
    let mut packer = zstd::bulk::Compressor::new(1).expect("the level is valid");
    packer.include_checksum(true).and_then(|()| packer.compress(bytes)).expect("compressing in memory cannot fail")
}

pub fn decompressed(value: &Value) -> Result<Vec<u8>, StoreError> {
    let size = zstd::zstd_safe::get_frame_content_size(value.bytes()).ok().flatten().filter(|&size| size < 1 << 32);
    zstd::bulk::decompress(value.bytes(), size.unwrap_or(0) as usize).map_err(StoreError::damaged)
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("what is stored has only text for keys")
}

pub fn from_json<T: DeserializeOwned>(value: &Value) -> Result<T, StoreError> {
    serde_json::from_str(std::str::from_utf8(value.bytes()).map_err(StoreError::damaged)?).map_err(StoreError::damaged)
}

pub fn packed(value: &impl Serialize) -> Value {
    compressed(to_json(value).as_bytes()).into()
}

pub fn unpacked<T: DeserializeOwned>(value: &Value) -> Result<T, StoreError> {
    from_json(&decompressed(value)?.into())
}

/// Returns the parts in the order of their columns.
pub fn encode(chunk: LedgerChunk, day: Millis) -> Vec<Value> {
    let figures = Part::ALL.map(|part| {
        let mut out = Writer::default();
        for record in chunk.cards.iter() {
            out.put_section(|out| DayCodec(day).write(part, record, out));
        }
        compressed(&out.0).into()
    });
    let holders = |holdings: Vec<Holding>| {
        holdings
            .into_iter()
            .map(|one| Holder(one.owner.map(|id| id.0), one.run, one.attribution, one.instance.clone()))
            .collect()
    };
    let cards = chunk.cards.into_iter().map(|record| NamedCard {
        card: record.card,
        listing: record.listing,
        size: record.size.0,
        instances: record.instances,
        has_owner: record.has_owner,
        cadence: record.cadence,
        holdings: holders(record.holdings),
        beside: holders(record.beside),
    });
    let names = Names {
        version: DAY_VERSION,
        signals: signals::written_ids(),
        cards: cards.collect(),
        owners: chunk.owners,
        roster: chunk.roster,
    };
    [packed(&names)].into_iter().chain(figures).collect()
}

/// The returned records hold only names, until [`DayFigures::fill`] adds their numbers.
pub fn decode(parts: &[Value], day: Millis) -> Result<(LedgerChunk, DayFigures), StoreError> {
    let Names { version, signals, cards, owners, roster } = Names::decode(&parts[0], day)?;
    let is_current = version == DAY_VERSION && signals == signals::written_ids();
    let signals = SignalLayout::new(signals)?;
    let is_unknown = |Holder(owner, run, ..): &Holder| {
        owner.is_some_and(|id| id as usize >= owners.len()) || run.is_some_and(|run| run >= roster.runs.len())
    };
    if cards.iter().flat_map(|named| named.holdings.iter().chain(&named.beside)).any(is_unknown) {
        return Err(StoreError::damaged("a day names a holder that it does not list"));
    }
    let holdings = |holders: Vec<Holder>| {
        let holding = |Holder(owner, run, attribution, instance)| {
            Holding::new(owner.map(OwnerId), run, HoldingData { attribution, instance, ..HoldingData::default() })
        };
        holders.into_iter().map(holding).collect()
    };
    let cards = cards.into_iter().map(|named| CardRecord {
        card: named.card,
        listing: named.listing,
        size: Share(named.size),
        instances: named.instances,
        has_owner: named.has_owner,
        cadence: named.cadence,
        holdings: holdings(named.holdings),
        beside: holdings(named.beside),
        ..CardRecord::default()
    });
    let cards: Vec<CardRecord> = cards.collect();
    let divided = |part: &Value| {
        let bytes = decompressed(part)?;
        let sections = Reader::new(&bytes).sections().filter(|sections| sections.len() == cards.len());
        Ok((bytes, sections.ok_or_else(|| StoreError::damaged("a day's parts have different numbers of GPUs"))?))
    };
    let parts = parts[1..].iter().map(divided).collect::<Result<_, StoreError>>()?;
    Ok((
        LedgerChunk { cards, owners, roster },
        DayFigures { day, parts, cuts: None, has_spans: true, signals, is_current },
    ))
}

pub fn decode_whole(parts: &[Value], day: Millis) -> Result<DecodedDay, StoreError> {
    let (mut chunk, figures) = decode(parts, day)?;
    for (position, record) in chunk.cards.iter_mut().enumerate() {
        figures.fill(position, record)?;
    }
    Ok(DecodedDay { chunk, is_current: figures.is_current, unknown_signals: figures.signals.unknown_ids })
}
