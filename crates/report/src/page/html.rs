//! Draws a page as one HTML file, which runs no script and loads nothing.

use gputhrift_model::words::printable;

use super::{Block, Page, Table};

const STYLE: &str = include_str!("page.css");

fn element(name: &str, class: &str, text: &str) -> String {
    let class = if class.is_empty() { String::new() } else { format!(" class=\"{class}\"") };
    format!("<{name}{class}>{}</{name}>", quick_xml::escape::escape(printable(text)))
}

impl Page {
    pub fn html(&self) -> String {
        let title =
            self.0.iter().find_map(|block| if let Block::Title(text) = block { Some(text.as_str()) } else { None });
        let blocks: Vec<String> = self.0.iter().map(block).collect();
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <meta name=\"viewport\" content=\"width=device-width, \
             initial-scale=1\">\n{}\n<style>\n{STYLE}</style>\n</head>\n<body>\n{}\n</body>\n</html>\n",
            element("title", "", title.unwrap_or_default()),
            blocks.join("\n")
        )
    }
}

/// What a rendered file shows, for a page that has its own head and styles.
pub fn body_of(file: &str) -> &str {
    file.split_once("<body>").and_then(|(_, rest)| rest.rsplit_once("</body>")).map_or("", |(body, _)| body)
}

fn block(block: &Block) -> String {
    match block {
        Block::Title(text) => element("h1", "", text),
        Block::Heading(text) => element("h2", "", text),
        Block::Lead(text) => element("p", "lead", text),
        Block::Paragraph(text) => element("p", "", text),
        Block::Aside(text) => element("p", "aside", text),
        Block::Bullets(items) => {
            format!("<ul>{}</ul>", items.iter().map(|item| element("li", "", item)).collect::<String>())
        }
        Block::Table(table) => grid(table),
        Block::Chart(chart, table) => format!("<div class=\"charted\">{}{}</div>", chart.svg(), grid(table)),
        Block::Break => "<hr>".to_owned(),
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

fn grid(table: &Table) -> String {
    let line = |name: &str, row: &[String], bar: Option<&std::ops::Range<f64>>| {
        let cells = row
            .iter()
            .enumerate()
            .map(|(column, cell)| element(name, if table.figures.contains(&column) { "figure" } else { "" }, cell));
        let drawn = bar.filter(|bar| bar.end > bar.start).map(|bar| {
            let [from, to] = [bar.start, bar.end].map(|edge| edge.clamp(0.0, 1.0) * 100.0);
            format!("<i style=\"margin-left:{from:.1}%;width:{:.1}%\"></i>", to - from)
        });
        let chart = (!table.bars.is_empty())
            .then(|| format!("<td class=\"bar\" aria-hidden=\"true\">{}</td>", drawn.unwrap_or_default()));
        format!("<tr>{}</tr>\n", cells.chain(chart).collect::<String>())
    };
    let rows: String =
        table.rows.iter().enumerate().map(|(number, row)| line("td", row, table.bars.get(number))).collect();
    let total = table
        .total
        .as_ref()
        .map(|row| format!("<tbody class=\"total\">{}</tbody>", line("td", row, None)))
        .unwrap_or_default();
    format!(
        "<div class=\"table\"><table><thead>{}</thead><tbody>\n{rows}</tbody>{total}</table></div>",
        line("th", &table.titles, None)
    )
}
