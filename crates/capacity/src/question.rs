//! What `gputhrift capacity` is asked.

use std::str::FromStr;

use gputhrift_levers::Lever;
use gputhrift_levers::whatif::{typed_number, whole_between};
use gputhrift_model::time::Millis;
use schemars::JsonSchema;
use serde::Serialize;

use crate::waits::Spread;

/// This is more than any fleet has, and keeps a typing mistake from filling the memory.
const MOST_GPUS: u32 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Question {
    pub add: Vec<Resize>,
    pub remove: Vec<Resize>,
    pub apply: Vec<Lever>,
    /// The change in demand, where 0.3 is 30% more jobs.
    pub growth: f64,
    /// The names of the pools that share their work, or `all`.
    pub merge: Vec<String>,
    pub target: Option<(Statistic, Millis)>,
    /// How much cheaper a committed GPU is than one on demand, from 0 to 1.
    pub commitment_discount: Option<f64>,
    /// Also find the wait for several fleet sizes when a change is given. Without a change, that is always done.
    pub wants_curve: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    /// A GPU model or a pool. It may be empty if the fleet has one model.
    pub name: String,
    pub gpus: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Statistic {
    Mean,
    P95,
}

#[derive(Debug, thiserror::Error)]
pub enum QuestionError {
    #[error(
        "the fleet has no GPU model or pool named `{name}`; its pools are {pools}. A replay can use only the \
         models that the recorded jobs ran on"
    )]
    Unknown { name: String, pools: String },
    #[error("{what} fits several GPU models or clusters, so name one of these pools: {pools}")]
    Ambiguous { what: String, pools: String },
    #[error("cannot remove {wanted} GPUs from {pools}, because only {gpus} are there")]
    TooFew { wanted: u32, gpus: f64, pools: String },
    #[error("after this removal, {jobs} would fit nowhere: {largest} needs {needs} in {pool}. Remove fewer GPUs")]
    FitsNowhere { jobs: String, largest: String, needs: String, pool: String },
    #[error("no two of these pools have the same cluster and GPU model, so they cannot share work: {pools}")]
    NothingToMerge { pools: String },
    #[error("a replay needs all the work on a GPU, so it can be filtered only by cluster and by GPU model")]
    Filter,
    #[error("the filter matches no GPU")]
    NothingKept,
}

impl Question {
    /// Whether it names a change. If not, the usual choices are compared.
    pub fn names_a_change(&self) -> bool {
        !(self.add.is_empty() && self.remove.is_empty() && self.apply.is_empty() && self.merge.is_empty())
    }

    /// Takes `30%`, or `-10%` for less demand.
    pub fn parse_growth(text: &str) -> Result<f64, String> {
        let growth = percentage(text)?.filter(|growth| (-0.9..=10.0).contains(growth));
        growth.ok_or_else(|| "it must be a percentage from -90% to 1000%, such as 30%".to_owned())
    }

    pub fn parse_discount(text: &str) -> Result<f64, String> {
        let discount = percentage(text)?.filter(|discount| (0.01..=0.95).contains(discount));
        discount.ok_or_else(|| "it must be a percentage from 1% to 95%, such as 35%".to_owned())
    }

    /// Takes lever names with commas between them, or `all`.
    pub fn parse_levers(text: &str) -> Result<Vec<Lever>, String> {
        if text.trim() == "all" {
            return Ok(Lever::ALL.to_vec());
        }
        let named = |name: &str| {
            Lever::named(name.trim()).ok_or_else(|| {
                let names: Vec<&str> = Lever::ALL.iter().map(|lever| lever.name()).collect();
                format!("there is no lever `{}`; use all, or some of {}", name.trim(), names.join(", "))
            })
        };
        text.split(',').map(named).collect()
    }
}

/// The percent sign is required, because 0.3 and 30 could both mean 30%.
fn percentage(text: &str) -> Result<Option<f64>, String> {
    let Some(number) = text.trim().strip_suffix('%') else { return Ok(None) };
    Ok(typed_number(number)?.map(|number| number / 100.0))
}

impl Resize {
    /// Takes a list with commas, such as `H100=1,024, A100=8`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let mut items: Vec<String> = Vec::new();
        for piece in text.split(',') {
            match items.last_mut() {
                // Digits right after a comma go on with the number before it.
                Some(item) if piece.starts_with(|c: char| c.is_ascii_digit()) && !piece.contains('=') => {
                    *item += &format!(",{piece}");
                }
                _ => items.push(piece.to_owned()),
            }
        }
        items.iter().filter(|item| !item.trim().is_empty()).map(|item| item.parse()).collect()
    }
}

impl FromStr for Resize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, gpus) = text.rsplit_once('=').unwrap_or(("", text));
        let gpus = whole_between(1, MOST_GPUS)(gpus);
        let gpus = gpus.map_err(|_| format!("it should look like H100=16, with 1 to {MOST_GPUS} whole GPUs"))?;
        Ok(Self { name: name.trim().to_owned(), gpus })
    }
}

impl Statistic {
    pub(crate) fn of(self, spread: Spread) -> f64 {
        match self {
            Self::Mean => spread.mean,
            Self::P95 => spread.p95,
        }
    }
}
