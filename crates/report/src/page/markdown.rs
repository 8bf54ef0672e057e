//! Draws a page as GitHub-flavoured Markdown.

use gputhrift_model::words::{markdown as escaped, printable};

use super::{Block, Page, Table};

impl Page {
    pub fn markdown(&self) -> String {
        let blocks = self.0.iter().map(|block| match block {
            Block::Title(text) => format!("# {}\n", escaped(text)),
            Block::Heading(text) => format!("## {}\n", escaped(text)),
            Block::Lead(text) => format!("**{}**\n", escaped(text)),
            Block::Paragraph(text) | Block::Aside(text) => format!("{}\n", escaped(text)),
            Block::Bullets(items) => items.iter().map(|item| format!("- {}\n", escaped(item))).collect(),
            Block::Table(table) | Block::Chart(_, table) => grid(&table.with_drawn_bars()),
            Block::Tiles(tiles) => super::tile_lines(tiles).map(|line| format!("- **{}**\n", escaped(&line))).collect(),
            Block::Notice(text) => format!("> {}\n", escaped(text)),
            Block::Days(_) => String::new(),
            Block::Picture { title, picture } => {
                format!("{}\n\n    {}\n", escaped(title), printable(picture))
            }
            Block::Entry { title, lines, command } => {
                let lines: String =
                    lines.iter().map(|(label, text)| format!("- **{label}:** {}\n", escaped(text))).collect();
                format!("### {}\n\n{lines}{}", escaped(title), command.as_deref().map(fenced).unwrap_or_default())
            }
        });
        blocks.filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

fn grid(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let plain = |row: &Vec<String>| line(row.iter().map(|cell| escaped(cell)).collect());
    let bold = |cell: &String| if cell.is_empty() { String::new() } else { format!("**{}**", escaped(cell)) };
    let rule =
        (0..table.titles.len()).map(|column| if table.figures.contains(&column) { "--:" } else { "---" }.to_owned());
    let total = table.total.iter().map(|row| line(row.iter().map(bold).collect()));
    [plain(&table.titles), line(rule.collect())].into_iter().chain(table.rows.iter().map(plain)).chain(total).collect()
}

/// A command is one line that starts with a program's name, so it cannot close the fence.
fn fenced(command: &str) -> String {
    format!("\n```sh\n{}\n```\n", printable(command))
}
