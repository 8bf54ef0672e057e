//! What every lever after the first two looks at.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Amount, View};
use gputhrift_model::finding::{Finding, HOURS_PER_MONTH};
use gputhrift_model::prices::Owned;
use gputhrift_model::settings::Settings;
use gputhrift_model::site::{Facility, Site};
use gputhrift_model::time::{self, HOUR, Interval, IntervalSet, Millis};
use gputhrift_model::words::{grouped, quantity};

use crate::combine::{Claim, Source};
use crate::work::Work;

pub struct Scene<'a> {
    pub view: &'a View<'a>,
    pub settings: &'a Settings,
    pub site: &'a Site,
    pub works: Vec<Work<'a>>,
    pub window: Interval,
    /// The time in which the fleet had any card.
    pub length: Millis,
    /// One for each UTC hour of the window.
    pub hours: Vec<Hour>,
    /// Such as `2026-04`.
    pub months: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Hour {
    /// Local, from Monday 00:00.
    pub of_week: usize,
    /// An index into the months.
    pub month: usize,
    facility: Option<Facility>,
}

impl<'a> Scene<'a> {
    pub fn new(
        view: &'a View<'a>,
        settings: &'a Settings,
        site: &'a Site,
        mut works: Vec<Work<'a>>,
        idle: &[Finding],
    ) -> Self {
        let window = view.ledger.window.unwrap_or_default();

        let reclaimed: BTreeSet<&str> = idle.iter().map(|finding| finding.subject.as_str()).collect();
        for work in &mut works {
            work.is_reclaimed =
                work.runs.iter().any(|run| reclaimed.contains(run.allocation.subject.as_str()));
        }
        let mut months: Vec<String> = Vec::new();
        let hour = |start: Millis| {
            let local = time::zoned(start.max(window.start), view.zone);
            let month = local.strftime("%Y-%m").to_string();
            let facility = site.facility.get(&month).copied();
            months.extend((months.last() != Some(&month)).then_some(month));
            Hour {
                of_week: local.weekday().to_monday_zero_offset() as usize * 24 + local.hour() as usize,
                month: months.len() - 1,
                facility,
            }
        };
        let hours = (time::floor(window.start, HOUR)..window.end).step_by(HOUR as usize).map(hour).collect();
        let present: IntervalSet =
            view.ledger.cards.iter().flat_map(|record| record.present.iter()).collect();
        Self { view, settings, site, works, window, length: present.length(), hours, months }
    }

    pub fn each(&self) -> impl Iterator<Item = (usize, &Work<'a>)> {
        self.works.iter().enumerate()
    }

    /// The works that `key` keeps, by what it gives.
    pub fn grouped<'s, K: Ord>(&'s self, key: impl Fn(&'s Work<'a>) -> Option<K>) -> BTreeMap<K, Vec<usize>> {
        let mut groups: BTreeMap<K, Vec<usize>> = BTreeMap::new();
        self.each()
            .filter_map(|(number, work)| Some((key(work)?, number)))
            .for_each(|(key, number)| groups.entry(key).or_default().push(number));
        groups
    }

    pub fn used(&self, works: &[usize]) -> Amount {
        works.iter().map(|&work| self.works[work].used()).sum()
    }

    /// Whether the view has whole cards, and so what stands free on them.
    pub fn has_whole_cards(&self) -> bool {
        self.view.cards().all(|(_, record)| self.view.filter.keeps_whole(record))
    }

    /// Of what stands free, a report on some owners counts on only their part, so that such reports add up.
    pub fn part_of_the_free(&self) -> f64 {
        let all = self
            .view
            .ledger
            .allocations
            .iter()
            .flat_map(|allocation| &allocation.holdings)
            .map(|&id| self.view.tally_of(id).allocated().hours());
        if self.has_whole_cards() { 1.0 } else { self.view.total().allocated().hours() / all.sum::<f64>() }
    }

    pub fn monthly(&self, seen: f64) -> f64 {
        seen * HOURS_PER_MONTH / time::hours(self.length.max(1))
    }

    pub fn scaling(&self) -> String {
        format!("× 730 h ÷ {} h", quantity(time::hours(self.length)))
    }

    pub fn money(&self, amount: f64) -> String {
        format!("{} {}", grouped(amount, if amount.abs() < 100.0 { 2 } else { 0 }), self.view.prices.currency)
    }

    /// An index into the hours.
    #[inline]
    pub fn position(&self, at: Millis) -> usize {
        (((at - time::floor(self.window.start, HOUR)) / HOUR).max(0) as usize)
            .min(self.hours.len().saturating_sub(1))
    }

    pub fn terms_of(&self, work: &Work) -> Option<Owned> {
        let (id, holding) = work.holdings().next()?;
        self.view.owned(self.view.hour_at(id.card, holding.hours.first()?.slot).1)
    }

    /// The PUE and the tariff in one of the hours. The site's tables outrank the price's own.
    #[inline]
    pub fn power_terms(&self, owned: &Owned, position: usize) -> (f64, f64) {
        let Hour { of_week, facility, .. } = self.hours[position];
        let tariff = self
            .site
            .tariff
            .as_ref()
            .map(|week| week[of_week])
            .or(facility.and_then(|month| month.tariff_per_kwh));
        (facility.map_or(owned.pue, |month| month.pue), tariff.unwrap_or(owned.tariff_per_kwh))
    }

    pub fn claim_on(&self, finding: Finding, allocations: &[usize]) -> Claim {
        let allocations: BTreeSet<&usize> = allocations.iter().collect();
        let works =
            self.each().filter(|(_, work)| work.runs.iter().any(|run| allocations.contains(&run.number)));
        let finding = Finding { monthly_saving_alone: finding.monthly_saving, ..finding };
        Claim { finding, works: works.map(|(number, _)| number).collect(), source: Source::Hours }
    }

    /// A month of a work: the most that the idle lever may claim, and the rest.
    pub fn monthly_cost(&self, work: &Work) -> (f64, f64) {
        let measured = time::hours(self.view.ledger.measured.length().max(1));
        let idle =
            if work.is_reclaimed { work.wasted().money.amount() * HOURS_PER_MONTH / measured } else { 0.0 };
        (idle, (self.monthly(work.tally().allocated().money.amount()) - idle).max(0.0))
    }

    pub fn monthly_bill(&self) -> f64 {
        let held: f64 =
            self.works.iter().map(|work| self.monthly_cost(work)).map(|(idle, rest)| idle + rest).sum();
        held + self.monthly(self.view.total().unallocated.money.amount())
    }
}
