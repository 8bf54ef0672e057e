//! What the first page tells finance: how much can be cut, and what share of the bill that is.

use gputhrift_billing::{Basis, Charge, View};
use gputhrift_levers::Status;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::time::Millis;
use gputhrift_model::units::{Money, Share};
use gputhrift_model::words::{count, percent, quantity};

use crate::document::Report;
use crate::figures::{Figures, starred};
use crate::page::{Block, Page};
use crate::savings_sections::range_and_share;

/// The part of the GPUs' cost that an imported bill gives, among the hours that `counts`. `None` if they cost nothing.
pub(crate) fn billed_share(view: &View, counts: impl Fn(Millis, &Charge) -> bool) -> Option<f64> {
    let (mut billed, mut all) = (Money::ZERO, Money::ZERO);
    let has_bill =
        view.capacity().flat_map(|(card, _)| view.charges_of(card)).flatten().any(|one| one.basis == Basis::Bill);
    for (card, record) in view.capacity() {
        if !has_bill && all > Money::ZERO {
            break;
        }
        for (hour, charge) in view.charged_hours(card) {
            let Some(charge) = charge.filter(|charge| counts(hour.slot, charge)) else { continue };
            let time = if record.is_gpu() { Share::WHOLE.over(hour.present.into()) } else { hour.unallocated };
            all += time * charge.rate;
            if charge.basis == Basis::Bill {
                billed += time * charge.rate;
            }
        }
    }
    (all > Money::ZERO).then(|| billed.amount() / all.amount())
}

pub struct Headline {
    /// How much cash can be cut.
    pub lead: String,
    /// The range, and the capacity. It may be empty.
    pub details: String,
}

impl Report {
    /// `bill` if the whole monthly cost is that of an imported bill, and otherwise `cost`.
    pub fn cost_name(&self) -> &'static str {
        let amounts = self.reconciliation.as_ref().zip(self.savings.bill);
        let is_billed = amounts.is_some_and(|(bill, cost)| (bill.monthly_billed - cost).abs() < 1.0);
        if is_billed && self.fleet.billed_share > Some(0.999) { "bill" } else { "cost" }
    }

    /// A space, and what the cash means for an imported bill that differs from the monthly cost.
    fn cut_of_the_bill(&self, figures: &Figures) -> Option<String> {
        let bill = self.reconciliation.as_ref().filter(|_| self.cost_name() != "bill")?;
        let cash = bill.monthly_cash.expected.filter(|&cash| cash >= 0.5 && cash <= bill.monthly_billed)?;
        Some(format!(
            " The cloud bill for GPUs is {} a month, and would fall by {} ({}).",
            figures.saving(Some(bill.monthly_billed)),
            figures.saving(Some(cash)),
            percent(cash / bill.monthly_billed)
        ))
    }

    /// The monthly cost that savings are a share of, such as `$2,920, with storage and logs`.
    pub(crate) fn monthly_cost(&self, figures: &Figures) -> Option<String> {
        let (monthly, totals) = (self.savings.bill?, &self.fleet.totals);
        let of_gpus = totals.cost.unwrap_or(0.0) * HOURS_PER_MONTH / self.savings.scaled_from_hours;
        let others = if monthly > of_gpus + 0.5 { ", with storage and logs" } else { "" };
        Some(starred(figures.saving(Some(monthly)), totals.indicative_gpu_hours > 0.0) + others)
    }

    /// `None` if there is too little data to say.
    pub fn what_can_be_cut(&self, figures: &Figures) -> Option<Headline> {
        let (savings, name) = (&self.savings, self.cost_name());
        let is_indicative = self.findings.iter().any(|finding| finding.indicative);
        let money = |amount| starred(figures.saving(amount), is_indicative);
        let shows = |amount: Option<f64>| amount >= Some(0.5);
        let mut details = Vec::new();
        let wider = self.findings.iter().filter(|finding| finding.beyond_filter && shows(finding.worth())).count();
        if wider > 0 {
            // A share of the filtered cost would compare a whole with a part.
            let lead = format!(
                "The savings here include {} that also {} work or GPUs outside the filter.",
                count(wider, "finding"),
                if wider == 1 { "covers" } else { "cover" }
            );
            let [cash, capacity] = [savings.cash, savings.capacity].map(|saving| money(saving.expected.or(Some(0.0))));
            let details = format!(
                "In all, the findings would cut {cash} a month, and free capacity worth {capacity} a month. A filter \
                 never changes what a finding is worth."
            );
            return Some(Headline { lead, details });
        }
        let lead = if shows(savings.cash.expected) {
            if money(savings.cash.low) != money(savings.cash.high) {
                details.push(format!("The estimate ranges from {}.", figures.saving_range(savings.cash)));
            }
            let share = savings.cash_share_of_bill.expected.zip(self.monthly_cost(figures));
            let share =
                share.map(|(share, all)| format!(", which is {} of the monthly {name} of {all}", percent(share)));
            let of_the_bill = self.cut_of_the_bill(figures).unwrap_or_default();
            format!("{} a month can be cut{}.{of_the_bill}", money(savings.cash.expected), share.unwrap_or_default())
        } else if self.fleet.totals.cost.is_none() {
            let hours = savings.gpu_hours.expected.filter(|&hours| hours > 0.0)?;
            format!("{} GPU-hours a month can be freed. Their value is unknown without a price.", quantity(hours))
        } else if self.levers.iter().all(|lever| lever.status == Status::NeedsData) {
            return None;
        } else {
            if shows(savings.cash.high) {
                details.push(format!("In the best case, {} a month could be cut.", money(savings.cash.high)));
            }
            details.push(format!("A month is counted as {HOURS_PER_MONTH} hours."));
            let of_what = self.monthly_cost(figures).map(|all| format!(" in the monthly {name} of {all}"));
            format!("No cash saving was found{}.", of_what.unwrap_or_default())
        };
        if shows(savings.capacity.expected) {
            details.push(format!(
                "Capacity worth {} a month can be freed for other work, but would still be paid for ({}).",
                money(savings.capacity.expected),
                range_and_share(savings.capacity, savings.capacity_share_of_bill, name, figures)
            ));
        }
        Some(Headline { lead, details: details.join(" ") })
    }
}

pub(crate) fn lay_out(page: &mut Page, report: &Report, figures: &Figures) {
    let Some(Headline { lead, details }) = report.what_can_be_cut(figures) else { return };
    page.add(Block::Lead(lead));
    if !details.is_empty() {
        page.paragraph(details);
    }
}
