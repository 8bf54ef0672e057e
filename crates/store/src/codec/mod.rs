//! A day's excerpt as four compressed parts, so that a reader takes only what it needs.
//!
//! Names are JSON, which can gain fields. Figures are postcard, in forms that `figures` fixes apart from the ledger's types.

mod figures;

use gputhrift_ledger::{Attribution, CardRecord, Excerpt, Holding, Listing};
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::{Card, Labels, MigInstance, Owner, OwnerId};
use gputhrift_model::time::Millis;
use gputhrift_model::units::Share;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::database::Value;
use crate::error::StoreError;

/// How much of a day is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Who held what, without any row.
    Holders,
    /// Enough for hours and costs.
    Hours,
    /// The holders, and their spans of state.
    Spans,
    All,
}

impl Detail {
    pub(crate) fn columns(self) -> &'static str {
        match self {
            Self::Holders | Self::Hours => "names, hours",
            Self::Spans => "names, hours, spans",
            Self::All => "names, hours, spans, signals",
        }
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
    let mut packer = zstd::bulk::Compressor::new(3).expect("the level is valid");
    packer
        .include_checksum(true)
        .and_then(|()| packer.compress(bytes))
        .expect("compressing in memory cannot fail")
}

fn decompressed(value: &Value) -> Result<Vec<u8>, StoreError> {
    zstd::decode_all(value.bytes()).map_err(StoreError::damaged)
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("what is stored has only text for keys")
}

pub fn from_json<T: DeserializeOwned>(value: &Value) -> Result<T, StoreError> {
    serde_json::from_slice(value.bytes()).map_err(StoreError::damaged)
}

pub fn packed(value: &impl Serialize) -> Value {
    compressed(to_json(value).as_bytes()).into()
}

pub fn unpacked<T: DeserializeOwned>(value: &Value) -> Result<T, StoreError> {
    from_json(&decompressed(value)?.into())
}

/// In the order of [`Detail::All`].
pub fn encode(excerpt: Excerpt, day: Millis) -> Vec<Value> {
    let figures = figures::write(&excerpt.cards, day).map(|part| compressed(&part).into());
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

pub fn decode(parts: &[Value], day: Millis, detail: Detail) -> Result<Excerpt, StoreError> {
    let Names { cards, owners, roster } = unpacked(&parts[0])?;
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
    let mut cards: Vec<CardRecord> = cards.collect();
    let parts: Vec<Vec<u8>> = parts[1..].iter().map(decompressed).collect::<Result<_, _>>()?;
    figures::read(&mut cards, &parts, day, matches!(detail, Detail::Hours | Detail::All))
        .map_err(StoreError::damaged)?;
    Ok(Excerpt { cards, owners, roster })
}
