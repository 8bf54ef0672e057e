//! A table that sorts and exports through its links.

use std::cmp::Ordering;

use gputhrift_model::words::{grouped, printable};
use gputhrift_report::csv_tables::{number, table, text};
use maud::{Markup, html};

use crate::context::RequestContext;

const ROWS: usize = 50;
/// Longer text may wrap, so that it cannot push other columns out of view.
const LONGEST_LINE: usize = 22;

#[derive(Default)]
pub struct Cell {
    text: String,
    is_figure: bool,
    /// The number that a figure is sorted and exported as. `None` if it is unknown.
    value: Option<f64>,
    link: Option<String>,
    /// Shown in place of the text.
    drawing: Option<Markup>,
    wraps: bool,
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn figure(text: String, value: Option<f64>) -> Self {
        Self { is_figure: true, value, ..Self::text(text) }
    }

    pub fn to(self, link: String) -> Self {
        Self { link: Some(link), ..self }
    }

    pub fn drawn(self, drawing: Markup) -> Self {
        Self { drawing: Some(drawing), ..self }
    }

    /// For a drawing that may be much longer than the text.
    pub fn wrapping(self) -> Self {
        Self { wraps: true, ..self }
    }

    /// On a phone each row is a block, and `title` is shown beside the cell.
    pub fn show(&self, title: &str) -> Markup {
        let text = printable(&self.text);
        let wraps = self.wraps || !self.is_figure && text.len() > LONGEST_LINE;
        html! {
            td data-title=(title) .figure[self.is_figure].long[wraps] {
                @match (&self.drawing, &self.link) {
                    (Some(drawing), _) => (drawing),
                    (None, Some(link)) => a href=(link) { (text) },
                    (None, None) => (text),
                }
            }
        }
    }
}

pub struct Grid<'a> {
    /// The table's name in the URL.
    pub id: &'a str,
    /// A column without a title holds a control, and neither sorts nor exports.
    pub titles: Vec<&'a str>,
    pub rows: Vec<Vec<Cell>>,
    pub total: Vec<Cell>,
}

impl<'a> Grid<'a> {
    pub fn new(id: &'a str, titles: &[&'a str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        Self { id, titles: titles.to_vec(), rows: rows.into_iter().collect(), total: Vec::new() }
    }

    fn sort(&mut self, context: &RequestContext) -> Option<(usize, bool)> {
        let (column, is_down) = order(context, self.id).filter(|&(column, _)| column < self.titles.len())?;
        self.rows.sort_by(|a, b| compare(&a[column], &b[column], is_down));
        Some((column, is_down))
    }

    fn csv(&self) -> String {
        let row = |cells: &Vec<Cell>| {
            let titled = cells.iter().zip(&self.titles).filter(|(_, title)| !title.is_empty());
            titled.map(|(cell, _)| if cell.is_figure { number(cell.value, 4) } else { text(&cell.text) }).collect()
        };
        table(self.titles.iter().filter(|title| !title.is_empty()), self.rows.iter().map(row))
    }

    fn is_figure(&self, column: usize) -> bool {
        self.rows.first().is_some_and(|row| row[column].is_figure)
    }

    fn table(&self, shown: usize, heading: impl Fn(usize, &str) -> Markup) -> Markup {
        let row = |cells: &[Cell]| {
            html! { tr { @for (cell, title) in cells.iter().zip(&self.titles) { (cell.show(title)) } } }
        };
        let label = format!("Table by {}", self.titles[0].to_lowercase());
        let id = Some(self.id).filter(|id| !id.is_empty());
        html! {
            div.table.rows[self.titles.len() > 2] id=[id] tabindex="0" role="group" aria-label=(label) {
                table {
                    thead { tr { @for (column, title) in self.titles.iter().enumerate() {
                        @if title.is_empty() { td {} } @else { (heading(column, title)) }
                    } } }
                    tbody { @for cells in self.rows.iter().take(shown) { (row(cells)) } }
                    @if !self.total.is_empty() { tfoot { (row(&self.total)) } }
                }
            }
        }
    }

    /// All rows, without sorting or export.
    pub fn plain(&self) -> Markup {
        self.table(usize::MAX, |column, title| html! { th.figure[self.is_figure(column)] scope="col" { (title) } })
    }

    pub fn show(mut self, context: &RequestContext) -> Markup {
        let sorted = self.sort(context);
        if context.get("export") == Some(self.id) {
            let by = context.get("by").map(|by| format!(" by {by}")).unwrap_or_default();
            context.export.replace(Some((format!("{}{by}", self.id), self.csv())));
        }
        let shown = if context.get("all") == Some(self.id) { self.rows.len() } else { ROWS };
        let heading = |column, title: &str| sortable(context, self.id, (column, title, self.is_figure(column)), sorted);
        html! {
            (self.table(shown, heading))
            p.under {
                @if self.rows.len() > shown {
                    a href={ (context.link_here(&[("all", self.id)])) "#" (self.id) } {
                        "Show all " (grouped(self.rows.len() as f64, 0)) " rows"
                    }
                }
                a href=(context.link_here(&[("export", self.id)])) download { "Download CSV" }
            }
        }
    }
}

/// The column by which the request sorts a table, and whether the order is descending.
pub fn order(context: &RequestContext, id: &str) -> Option<(usize, bool)> {
    let (column, direction) = context.get("sort")?.strip_prefix(id)?.strip_prefix('.')?.split_once('.')?;
    Some((column.parse().ok()?, direction == "down"))
}

/// Unknown values always come last.
pub fn compare(a: &Cell, b: &Cell, is_down: bool) -> Ordering {
    let order = match (a.value, b.value) {
        (Some(a), Some(b)) => a.total_cmp(&b),
        (None, None) => a.text.to_lowercase().cmp(&b.text.to_lowercase()),
        (a, b) => return b.is_some().cmp(&a.is_some()),
    };
    if is_down { order.reverse() } else { order }
}

/// A column's heading, which is a link that sorts by it. Figures are sorted largest first.
pub fn sortable(
    context: &RequestContext,
    id: &str,
    (column, title, is_figure): (usize, &str, bool),
    sorted: Option<(usize, bool)>,
) -> Markup {
    let is_down = sorted.filter(|&(own, _)| own == column).map(|(_, is_down)| is_down);
    let next = if is_down.map_or(is_figure, |is_down| !is_down) { "down" } else { "up" };
    let link = context.link_here(&[("sort", &format!("{id}.{column}.{next}"))]);
    let order = is_down.map(|is_down| if is_down { "descending" } else { "ascending" });
    html! { th.figure[is_figure] scope="col" aria-sort=[order] { a href={ (link) "#" (id) } { (title) } } }
}
