//! Puts a new reading of some time into an earlier one. For each card and hour, the one that knows more stands.

use std::collections::{BTreeMap, HashMap};

use gputhrift_model::time::{self, END_OF_TIME, HOUR, Interval, IntervalSet, Millis};

use super::{CardIndex, Excerpt};
use crate::rows::CardRecord;

/// What the two readings could see, beyond what their records show.
pub struct Standing<'a> {
    pub read_before: &'a IntervalSet,
    pub read_now: Interval,
    /// The part of that which the new reading is for.
    pub judged_now: Interval,
    /// When earlier readings had samples, and the new one has none.
    pub lost: IntervalSet,
    /// Samples further than this from an hour cannot change it.
    pub margin: Millis,
    /// The new reading had a scheduler's records.
    pub has_roster: bool,
}

/// Of some cards in one UTC hour.
#[derive(Default)]
struct Knowledge {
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

impl Excerpt {
    /// Also returns the hours in which something new was passed over because it knew less.
    pub fn splice(mut self, mut new: Self, standing: &Standing) -> (Self, IntervalSet) {
        // A run whose card is unknown may be booked on another card each time, so a node is replaced whole.
        let index = CardIndex::of(&new.cards);
        let by_uuid: HashMap<&str, &CardRecord> = new
            .cards
            .iter()
            .map(|record| (record.card.uuid.as_str(), record))
            .filter(|(uuid, _)| !uuid.is_empty())
            .collect();
        let group = |record: &CardRecord| {
            let card = &by_uuid.get(record.card.uuid.as_str()).unwrap_or(&record).card;
            if standing.has_roster && !card.node.is_empty() {
                index.first_on_its_node(card)
            } else {
                index.alike(card).next()
            }
        };
        let groups = [&self, &new].map(|excerpt| excerpt.cards.iter().map(group).collect::<Vec<_>>());
        let (before, now) = (knowledge(&self.cards, &groups[0]), knowledge(&new.cards, &groups[1]));
        // Without a roster, a card that falls silent seems to have gone.
        let has_vanished = |key: (usize, Millis)| {
            let [old, new] = [&before, &now].map(|all| {
                all.get(&key)
                    .map_or(0, |known| known.present.within(standing.judged_now).map(Interval::length).sum())
            });
            !standing.has_roster && is_less(new, old)
        };
        let contested = now.iter().filter_map(|(&(group, hour), now)| {
            let is_blinkered = [hour - HOUR, hour + HOUR]
                .into_iter()
                .any(|beside| has_vanished((group, beside)))
                || now.reporting > 0 && standing.lost.overlaps(Interval::new(hour - HOUR, hour + 2 * HOUR));
            Some(((group, hour), standing.choose(hour, before.get(&(group, hour))?, now, is_blinkered)))
        });
        let choices: BTreeMap<(usize, Millis), Choice> = contested.collect();
        let hour = |start: Millis| Interval::new(start, start + HOUR);
        let give_way = |excerpt: &mut Self, groups: &[Option<usize>], loses: &[Choice]| {
            let mut groups = groups.iter();
            excerpt.cards.retain_mut(|record| {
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
}

fn knowledge(records: &[CardRecord], groups: &[Option<usize>]) -> BTreeMap<(usize, Millis), Knowledge> {
    let mut all: BTreeMap<(usize, Millis), Knowledge> = BTreeMap::new();
    for (record, group) in records.iter().zip(groups).filter_map(|(record, group)| Some((record, (*group)?)))
    {
        for hour in &record.hours {
            let start = time::floor(hour.slot, HOUR);
            let known = all.entry((group, start)).or_default();
            known.present = known
                .present
                .iter()
                .chain(record.present.within(Interval::new(start, start + HOUR)))
                .collect();
            known.reporting += Millis::from(hour.reporting);
        }
        for row in
            record.holdings.iter().filter(|holding| holding.run.is_some()).flat_map(|holding| &holding.hours)
        {
            all.entry((group, time::floor(row.slot, HOUR))).or_default().has_runs = true;
        }
    }
    all
}

/// How long a last sample stands can differ a little between two readings of the same samples.
fn is_less(a: Millis, b: Millis) -> bool {
    a * 10 < b * 9
}

impl Standing<'_> {
    /// The new reading `is_blinkered` if it lacks something beside the hour that the old one had.
    fn choose(&self, hour: Millis, old: &Knowledge, new: &Knowledge, is_blinkered: bool) -> Choice {
        let context = |read: Interval| (hour - read.start).min(read.end - hour - HOUR).min(self.margin);
        let old_context = self.read_before.iter().map(context).max().unwrap_or(Millis::MIN);
        match () {
            () if old.present.intersection(&new.present).is_empty() => Choice::Both,
            () if is_less(new.present.length(), old.present.length()) => Choice::Old,
            () if is_less(old.present.length(), new.present.length()) => Choice::New,
            () if is_less(new.reporting, old.reporting) || old.has_runs && !self.has_roster => {
                Choice::OldKnowsMore
            }
            () if is_less(old.reporting, new.reporting) => Choice::New,
            () if !is_blinkered && context(self.read_now) >= old_context => Choice::New,
            () => Choice::Old,
        }
    }
}
