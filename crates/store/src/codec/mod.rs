//! A day's excerpt as five compressed parts, so that a reader takes only what it needs.
//!
//! Names are JSON, which can gain fields. Figures are in forms that `figures` fixes apart from the ledger's types.

mod figures;
mod numbers;

use std::ops::Range;

use gputhrift_ledger::{Attribution, CardRecord, Excerpt, Holding, Listing};
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::{Card, Labels, MigInstance, Owner, OwnerId};
use gputhrift_model::time::{DAY, Millis};
use gputhrift_model::units::Share;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::figures::{Clock, Part};
use self::numbers::{Reader, Writer};
use crate::database::Value;
use crate::error::StoreError;

/// How much of a day is read. Each has all that those before it have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Who held what, and in which states, without any row.
    Holders,
    /// Enough for hours and costs.
    Hours,
    All,
    /// With the spans cut at every slot, so that it can be spliced.
    Pieces,
}

impl Detail {
    pub(crate) fn columns(self) -> String {
        ["names", "times", "hours", "signals", "pieces"][..self as usize + 2].join(", ")
    }
}

/// A day's figures, from which any one card's can be taken.
pub struct Figures {
    day: Millis,
    /// Each with the place of every card's section.
    parts: Vec<(Vec<u8>, Vec<Range<usize>>)>,
    cuts: Option<Vec<Millis>>,
    pub has_spans: bool,
}

impl Figures {
    /// The hours between these moments come as one row, and without signals.
    pub fn sum_between(&mut self, cuts: &[Millis]) {
        self.parts.truncate(2);
        self.cuts =
            Some(cuts.iter().copied().filter(|cut| (self.day + 1..self.day + DAY).contains(cut)).collect());
    }

    pub fn fill(&self, position: usize, record: &mut CardRecord) -> Result<(), StoreError> {
        for (part, (bytes, sections)) in Part::ALL.into_iter().zip(&self.parts) {
            let mut section = Reader::new(&bytes[sections[position].clone()]);
            match self.cuts.as_ref().filter(|_| part == Part::Hours) {
                Some(cuts) => Clock(self.day).read_sums(record, cuts, &mut section),
                None if part == Part::Times && !self.has_spans => {
                    Clock(self.day).read_holders(record, &mut section)
                }
                None => Clock(self.day).read(part, record, &mut section),
            }
            section
                .is_used_up()
                .then_some(())
                .ok_or_else(|| StoreError::damaged("a card's figures do not fit it"))?;
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Names {
    cards: Vec<NamedCard>,
    owners: Vec<(Owner, Labels)>,
    roster: Roster,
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

/// Its owner and run, by their positions in the day's lists.
#[derive(Serialize, Deserialize)]
struct Holder(Option<u32>, Option<usize>, Attribution, Option<MigInstance>);

fn compressed(bytes: &[u8]) -> Vec<u8> {
    let mut packer = zstd::bulk::Compressor::new(1).expect("the level is valid");
    packer
        .include_checksum(true)
        .and_then(|()| packer.compress(bytes))
        .expect("compressing in memory cannot fail")
}

fn decompressed(value: &Value) -> Result<Vec<u8>, StoreError> {
    let size =
        zstd::zstd_safe::get_frame_content_size(value.bytes()).ok().flatten().filter(|&size| size < 1 << 32);
    zstd::bulk::decompress(value.bytes(), size.unwrap_or(0) as usize).map_err(StoreError::damaged)
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("what is stored has only text for keys")
}

pub fn from_json<T: DeserializeOwned>(value: &Value) -> Result<T, StoreError> {
    serde_json::from_str(std::str::from_utf8(value.bytes()).map_err(StoreError::damaged)?)
        .map_err(StoreError::damaged)
}

pub fn packed(value: &impl Serialize) -> Value {
    compressed(to_json(value).as_bytes()).into()
}

pub fn unpacked<T: DeserializeOwned>(value: &Value) -> Result<T, StoreError> {
    from_json(&decompressed(value)?.into())
}

/// In the order of their columns.
pub fn encode(excerpt: Excerpt, day: Millis) -> Vec<Value> {
    let figures = Part::ALL.map(|part| {
        let mut out = Writer::default();
        excerpt.cards.iter().for_each(|record| out.put_section(|out| Clock(day).write(part, record, out)));
        compressed(&out.0).into()
    });
    let holders = |holdings: Vec<Holding>| {
        holdings
            .into_iter()
            .map(|one| Holder(one.owner.map(|id| id.0), one.run, one.attribution, one.instance))
            .collect()
    };
    let cards = excerpt.cards.into_iter().map(|record| NamedCard {
        card: record.card,
        listing: record.listing,
        size: record.size.0,
        instances: record.instances,
        has_owner: record.has_owner,
        cadence: record.cadence,
        holdings: holders(record.holdings),
        beside: holders(record.beside),
    });
    let names = Names { cards: cards.collect(), owners: excerpt.owners, roster: excerpt.roster };
    [packed(&names)].into_iter().chain(figures).collect()
}

/// The excerpt has only names until its cards are filled from the figures.
pub fn decode(parts: &[Value], day: Millis) -> Result<(Excerpt, Figures), StoreError> {
    let Names { cards, owners, roster } = unpacked(&parts[0])?;
    let is_unknown = |Holder(owner, run, ..): &Holder| {
        owner.is_some_and(|id| id as usize >= owners.len()) || run.is_some_and(|run| run >= roster.runs.len())
    };
    if cards.iter().flat_map(|named| named.holdings.iter().chain(&named.beside)).any(is_unknown) {
        return Err(StoreError::damaged("a day names a holder that it does not list"));
    }
    let holdings = |holders: Vec<Holder>| {
        let holding = |Holder(owner, run, attribution, instance)| Holding {
            owner: owner.map(OwnerId),
            run,
            attribution,
            instance,
            ..Holding::default()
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
        Ok((bytes, sections.ok_or_else(|| StoreError::damaged("a day's parts do not fit each other"))?))
    };
    let parts = parts[1..].iter().map(divided).collect::<Result<_, StoreError>>()?;
    Ok((Excerpt { cards, owners, roster }, Figures { day, parts, cuts: None, has_spans: true }))
}

pub fn decode_whole(parts: &[Value], day: Millis) -> Result<Excerpt, StoreError> {
    let (mut excerpt, figures) = decode(parts, day)?;
    excerpt.cards.iter_mut().enumerate().try_for_each(|(position, record)| figures.fill(position, record))?;
    Ok(excerpt)
}
