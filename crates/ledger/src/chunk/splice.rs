//! Merges a newly read chunk into a stored one. For each GPU and hour, the chunk with more information wins.

use std::collections::{BTreeMap, HashMap};

use gputhrift_model::telemetry::{Card, clusters_agree};
use gputhrift_model::time::{self, END_OF_TIME, HOUR, Interval, IntervalSet, Millis};

use super::data::LedgerChunk;
use super::identity::CardIndex;
use crate::rows::{CardRecord, Listing};

/// What the two readings could see, beyond what their records show.
pub struct SpliceContext<'a> {
    pub read_before: &'a IntervalSet,
    pub read_now: Interval,
    /// The part of `read_now` that the new chunk covers.
    pub judged_now: Interval,
    /// When earlier readings had samples, and the new one has none.
    pub lost: IntervalSet,
    /// Samples further than this from an hour cannot change it.
    pub margin: Millis,
    /// The new reading had a scheduler's records.
    pub has_roster: bool,
    pub corrections: &'a [Correction],
}

/// Some time on one node, for which the scheduler's records have changed since it was stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Correction {
    pub cluster: String,
    pub node: String,
    /// Whole hours. The new reading must cover all that is stored of them.
    pub time: Interval,
}

/// What a chunk knows about a group of GPUs in one UTC hour.
#[derive(Default)]
struct HourCoverage {
    present: IntervalSet,
    reporting: Millis,
    has_runs: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Both,
    New,
    Old,
    /// The new one lacks telemetry or a scheduler's records that the old one has.
    OldKnowsMore,
}

impl LedgerChunk {
    /// Also returns the hours in which something new was passed over because it knew less.
    pub fn splice(mut self, mut new: Self, context: &SpliceContext) -> (Self, IntervalSet) {
        self.drop_corrected(context);
        // A run whose GPU is unknown may be booked on another GPU each time, so a node is replaced whole.
        let index = CardIndex::of(&new.cards);
        let by_uuid: HashMap<&str, &CardRecord> = new
            .cards
            .iter()
            .map(|record| (record.card.uuid.as_str(), record))
            .filter(|(uuid, _)| !uuid.is_empty())
            .collect();
        let group = |record: &CardRecord| {
            let card = &by_uuid.get(record.card.uuid.as_str()).unwrap_or(&record).card;
            if context.has_roster && !card.node.is_empty() {
                index.first_on_its_node(card)
            } else {
                index.alike(card).next()
            }
        };
        let groups = [&self, &new].map(|chunk| chunk.cards.iter().map(group).collect::<Vec<_>>());
        let (before, now) = (coverage(&self.cards, &groups[0]), coverage(&new.cards, &groups[1]));
        // Without a roster, a GPU that falls silent seems to have gone.
        let has_vanished = |key: (usize, Millis)| {
            let [old, new] = [&before, &now].map(|all| {
                all.get(&key).map_or(0, |known| known.present.within(context.judged_now).map(Interval::length).sum())
            });
            !context.has_roster && is_less(new, old)
        };
        let contested = now.iter().filter_map(|(&(group, hour), now)| {
            let lacks_context = [hour - HOUR, hour + HOUR].into_iter().any(|beside| has_vanished((group, beside)))
                || now.reporting > 0 && context.lost.overlaps(Interval::new(hour - HOUR, hour + 2 * HOUR));
            let card = &new.cards[group].card;
            Some(((group, hour), context.choose(card, hour, before.get(&(group, hour))?, now, lacks_context)))
        });
        let choices: BTreeMap<(usize, Millis), Choice> = contested.collect();
        let hour = |start: Millis| Interval::new(start, start + HOUR);
        let give_way = |chunk: &mut Self, groups: &[Option<usize>], loses: &[Choice]| {
            let mut groups = groups.iter();
            chunk.cards.retain_mut(|record| {
                let Some(&Some(group)) = groups.next() else { return true };
                let lost = choices
                    .range((group, Millis::MIN)..(group + 1, Millis::MIN))
                    .filter(|(_, choice)| loses.contains(choice));
                let lost: IntervalSet = lost.map(|(&(_, start), _)| hour(start)).collect();
                record.keep(&lost.gaps_in(Interval::new(-END_OF_TIME, END_OF_TIME)))
            });
        };
        give_way(&mut self, &groups[0], &[Choice::New]);
        give_way(&mut new, &groups[1], &[Choice::Old, Choice::OldKnowsMore]);
        let passed_over = choices.iter().filter(|&(_, &choice)| choice == Choice::OldKnowsMore);
        let mut joined = Self::join(vec![self, new]);
        joined.cards.sort_by(|a, b| a.card.cmp(&b.card));
        (joined, passed_over.map(|(&(_, start), _)| hour(start)).collect())
    }

    /// Where a node is not listed and sent no samples, only its runs say that its GPUs were there. So those hours go
    /// with a corrected run, even if the new reading has nothing in their place.
    fn drop_corrected(&mut self, context: &SpliceContext) {
        if context.corrections.is_empty() {
            return;
        }
        let mut sampled: HashMap<String, IntervalSet> = HashMap::new();
        for record in &self.cards {
            let hours = record.hours.iter().filter(|hour| hour.reporting > 0);
            let known = sampled.entry(record.card.node.clone()).or_default();
            *known =
                known.iter().chain(hours.map(|hour| whole_hours(Interval::new(hour.slot, hour.slot + 1)))).collect();
        }
        let always = Interval::new(-END_OF_TIME, END_OF_TIME);
        self.cards.retain_mut(|record| {
            let kept = context.corrected(&record.card).gaps_in(always).union(&sampled[&record.card.node]);
            record.listing == Listing::Scheduler || record.keep(&kept)
        });
    }
}

/// The UTC hours that this time touches.
pub fn whole_hours(time: Interval) -> Interval {
    Interval::new(time::floor(time.start, HOUR), time::floor(time.end + HOUR - 1, HOUR))
}

fn coverage(records: &[CardRecord], groups: &[Option<usize>]) -> BTreeMap<(usize, Millis), HourCoverage> {
    let mut all: BTreeMap<(usize, Millis), HourCoverage> = BTreeMap::new();
    for (record, group) in records.iter().zip(groups).filter_map(|(record, group)| Some((record, (*group)?))) {
        for hour in &record.hours {
            let start = time::floor(hour.slot, HOUR);
            let known = all.entry((group, start)).or_default();
            known.present =
                known.present.iter().chain(record.present.within(Interval::new(start, start + HOUR))).collect();
            known.reporting += Millis::from(hour.reporting);
        }
        for row in
            record.holdings.iter().filter(|holding| holding.run.is_some()).flat_map(|holding| holding.hours.times())
        {
            all.entry((group, time::floor(row.slot, HOUR))).or_default().has_runs = true;
        }
    }
    all
}

/// The time for which a last sample stays valid can differ a little between two readings of the same samples.
fn is_less(a: Millis, b: Millis) -> bool {
    a * 10 < b * 9
}

impl SpliceContext<'_> {
    /// The corrected hours of a GPU's node that the new reading is for.
    fn corrected(&self, card: &Card) -> IntervalSet {
        let judged = whole_hours(self.judged_now);
        let own =
            self.corrections.iter().filter(|one| one.node == card.node && clusters_agree(&one.cluster, &card.cluster));
        own.filter_map(|one| one.time.intersect(judged)).collect()
    }

    /// `lacks_context` says that the new chunk lacks data next to this hour that the old chunk had.
    fn choose(&self, card: &Card, hour: Millis, old: &HourCoverage, new: &HourCoverage, lacks_context: bool) -> Choice {
        let context_of = |read: Interval| (hour - read.start).min(read.end - hour - HOUR).min(self.margin);
        let old_context = self.read_before.iter().map(context_of).max().unwrap_or(Millis::MIN);
        let (old_present, new_present) = (old.present.length(), new.present.length());
        if old.present.intersection(&new.present).is_empty() {
            return Choice::Both;
        }
        if is_less(new_present, old_present) {
            return Choice::Old;
        }
        if is_less(old_present, new_present) {
            return Choice::New;
        }
        if is_less(new.reporting, old.reporting) || old.has_runs && !self.has_roster {
            return Choice::OldKnowsMore;
        }
        let has_more_samples = is_less(old.reporting, new.reporting);
        let has_enough_context = !lacks_context && context_of(self.read_now) >= old_context;
        if has_more_samples || has_enough_context || self.corrected(card).contains(hour) {
            Choice::New
        } else {
            Choice::Old
        }
    }
}

/// An hour's rows cannot be cut. So where stored time and new data overlap inside one hour and neither has all of it,
/// the new data starts where the stored time ends, or ends where it starts.
pub fn abutting(bounds: Interval, data: Interval, stored: &IntervalSet) -> Interval {
    let same_hour = |a, b| time::floor(a, HOUR) == time::floor(b, HOUR);
    let earlier =
        stored.iter().find(|old| old.start < data.start && data.contains(old.end) && same_hour(old.end, data.start));
    let later = stored.iter().find(|old| {
        old.end > data.end && old.start > data.start && old.start < data.end && same_hour(old.start - 1, data.end)
    });
    Interval::new(earlier.map_or(bounds.start, |old| old.end), later.map_or(bounds.end, |old| old.start))
}
