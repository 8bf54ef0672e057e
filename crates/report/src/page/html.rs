//! Draws a page as one HTML file, which runs no script and loads nothing.

use gputhrift_model::words::printable;

use super::{Block, DayChart, Page, Table};

const STYLE: &str = include_str!("page.css");

fn element(name: &str, class: &str, text: &str) -> String {
    let class = if class.is_empty() { String::new() } else { format!(" class=\"{class}\"") };
    format!("<{name}{class}>{}</{name}>", escaped(text))
}

fn escaped(text: &str) -> String {
    quick_xml::escape::escape(printable(text)).into_owned()
}

impl Page {
    pub fn html(&self) -> String {
        let title =
            self.0.iter().find_map(|block| if let Block::Title(text) = block { Some(text.as_str()) } else { None });
        let mut heading = title.unwrap_or_default();
        let mut blocks = Vec::new();
        for one in &self.0 {
            if let Block::Heading(text) = one {
                heading = text;
            }
            blocks.push(block(one, heading));
        }
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <meta name=\"viewport\" content=\"width=device-width, \
             initial-scale=1\">\n{}\n<style>\n{STYLE}</style>\n</head>\n\
             <body>\n<main>\n{}\n</main>\n</body>\n</html>\n",
            element("title", "", title.unwrap_or_default()),
            blocks.join("\n")
        )
    }
}

/// What a rendered file shows, for a page that has its own head, styles and `h1`. Each heading is one level lower.
pub fn body_of(file: &str) -> String {
    let body = file.split_once("<main>").and_then(|(_, rest)| rest.rsplit_once("</main>"));
    let mut body = body.map_or("", |(body, _)| body).to_owned();
    // All text is escaped, so only tags match.
    for level in [3, 2, 1] {
        for opening in ["<h", "</h"] {
            body = body.replace(&format!("{opening}{level}>"), &format!("{opening}{}>", level + 1));
        }
    }
    body
}

/// Makes links of the cells in a body's wider tables. `target` gets a cell's title and its text.
pub fn with_links(body: &str, target: impl Fn(&str, &str) -> Option<String>) -> String {
    const START: &str = "<td data-title=\"";
    let linked = |cell: &str| {
        let (title, rest) = cell.split_once('"')?;
        let (attributes, rest) = rest.split_once('>')?;
        let (text, rest) = rest.split_once("</td>")?;
        let link = escaped(&target(title, &quick_xml::escape::unescape(text).ok()?)?);
        Some(format!("{title}\"{attributes}><a href=\"{link}\">{text}</a></td>{rest}"))
    };
    let mut parts = body.split(START);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |all, cell| all + START + linked(cell).as_deref().unwrap_or(cell))
}

/// `heading` names the block's tables for a screen reader.
fn block(block: &Block, heading: &str) -> String {
    match block {
        Block::Title(text) => element("h1", "", text),
        Block::Heading(text) => element("h2", "", text),
        Block::Lead(text) => element("p", "lead", text),
        Block::Paragraph(text) => element("p", "", text),
        Block::Aside(text) => element("p", "aside", text),
        Block::Notice(text) => element("p", "notice", text),
        Block::Days(charts) => {
            format!("<div class=\"figures\">{}</div>", charts.iter().map(figure).collect::<String>())
        }
        Block::Bullets(items) => {
            format!("<ul>{}</ul>", items.iter().map(|item| element("li", "", item)).collect::<String>())
        }
        Block::Table(table) => grid(table, heading),
        Block::Chart(chart, table) => format!("<div class=\"charted\">{}{}</div>", chart.svg(), grid(table, heading)),
        Block::Tiles(tiles) => {
            let tile = |(name, figure, note): &(&str, String, String)| {
                format!(
                    "<div>{}{}{}</div>",
                    element("span", "", name),
                    element("b", "", figure),
                    element("span", "", note)
                )
            };
            format!("<div class=\"tiles\">{}</div>", tiles.iter().map(tile).collect::<String>())
        }
        Block::Picture { title, picture } => element("p", "", title) + &element("pre", "picture", picture),
        Block::Entry { title, lines, command } => {
            let lines: String =
                lines.iter().map(|(label, text)| element("dt", "", label) + &element("dd", "", text)).collect();
            let command = command.as_ref().map(|command| element("pre", "", command)).unwrap_or_default();
            format!("<section>{}<dl>{lines}</dl>{command}</section>", element("h3", "", title))
        }
    }
}

fn figure(chart: &DayChart) -> String {
    format!(
        "<figure>{}{}<div class=\"keys\">{}</div><details><summary>Show the values</summary>{}</details></figure>",
        element("figcaption", "", chart.title),
        chart.svg(),
        chart.legend(),
        grid(&chart.table(), chart.title)
    )
}

/// On a phone, each row of a table with more columns than this is a card, in which every cell has its title.
const MOST_COLUMNS_ON_A_PHONE: usize = 3;
/// A column with longer text may wrap inside a word.
const LONGEST_SHORT_TEXT: usize = 14;

fn grid(table: &Table, name: &str) -> String {
    let is_stacked = table.titles.len() > MOST_COLUMNS_ON_A_PHONE;
    let class_of = |column: usize| match column {
        _ if table.figures.contains(&column) => "figure",
        _ if table.rows.iter().any(|row| row.get(column).is_some_and(|text| text.len() > LONGEST_SHORT_TEXT)) => "long",
        _ => "",
    };
    let classes: Vec<&str> = (0..table.titles.len()).map(class_of).collect();
    let class = |column: usize| classes.get(column).copied().unwrap_or_default();
    let cell = |(column, text): (usize, &String)| {
        let cell = element("td", class(column), text);
        match table.titles.get(column).filter(|_| is_stacked) {
            Some(title) => cell.replacen("<td", &format!("<td data-title=\"{}\"", escaped(title)), 1),
            None => cell,
        }
    };
    let line = |cells: String, bar: Option<&std::ops::Range<f64>>| {
        let drawn = bar.filter(|bar| bar.end > bar.start).map(|bar| {
            let [from, to] = [bar.start, bar.end].map(|edge| edge.clamp(0.0, 1.0) * 100.0);
            format!("<i style=\"margin-left:{from:.1}%;width:{:.1}%\"></i>", to - from)
        });
        let chart = (!table.bars.is_empty())
            .then(|| format!("<td class=\"bar\" aria-hidden=\"true\">{}</td>", drawn.unwrap_or_default()));
        format!("<tr>{cells}{}</tr>\n", chart.unwrap_or_default())
    };
    let row = |cells: &[String], bar| line(cells.iter().enumerate().map(cell).collect(), bar);
    let title =
        |(column, text): (usize, &String)| element(if text.is_empty() { "td" } else { "th" }, class(column), text);
    let titles = line(table.titles.iter().enumerate().map(title).collect(), None);
    let rows: String =
        table.rows.iter().enumerate().map(|(number, cells)| row(cells, table.bars.get(number))).collect();
    let total = table.total.as_ref().map(|cells| format!("<tbody class=\"total\">{}</tbody>", row(cells, None)));
    // It may scroll sideways, so a keyboard must be able to reach it.
    format!(
        "<div class=\"table{}\" tabindex=\"0\" role=\"group\" aria-label=\"{}\">\
         <table><thead>{titles}</thead><tbody>\n{rows}</tbody>{}</table></div>",
        if is_stacked { " rows" } else { "" },
        escaped(name),
        total.unwrap_or_default()
    )
}
