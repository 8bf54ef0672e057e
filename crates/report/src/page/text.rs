//! Draws a page for a terminal.

use std::borrow::Cow;
use std::cmp::Reverse;

use anstyle::{AnsiColor, Style};
use gputhrift_model::words::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Block, Page, Table};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const HEADING: Style = AnsiColor::Cyan.on_default().bold();
const COMMAND: Style = AnsiColor::Green.on_default();
const INDENT: &str = "  ";
/// A column of text gets no narrower than this, even if the table then overflows.
const NARROWEST_TEXT: usize = 24;

impl Page {
    pub fn text(&self, width: usize) -> String {
        let mut out = Canvas { text: String::new(), width };
        let mut follows_title = true;
        for block in self.0.iter().filter(|block| !matches!(block, Block::Days(_))) {
            if !follows_title || matches!(block, Block::Heading(_)) {
                out.text.push('\n');
            }
            follows_title = matches!(block, Block::Title(_) | Block::Heading(_) | Block::Lead(_));
            match block {
                Block::Title(text) => out.wrapped(text, "", "", BOLD),
                Block::Heading(text) => out.wrapped(text, "", "", HEADING),
                Block::Lead(text) | Block::Notice(text) => out.wrapped(text, INDENT, INDENT, BOLD),
                Block::Paragraph(text) => out.wrapped(text, INDENT, INDENT, Style::new()),
                Block::Aside(text) => out.wrapped(text, INDENT, INDENT, DIM),
                Block::Bullets(items) => items.iter().for_each(|item| out.wrapped(item, "  - ", "    ", Style::new())),
                Block::Table(table) | Block::Chart(_, table) => out.table(&table.with_drawn_bars()),
                Block::Tiles(tiles) => {
                    super::tile_lines(tiles).for_each(|line| out.wrapped(&line, INDENT, INDENT, BOLD))
                }
                Block::Days(_) => {}
                Block::Picture { title, picture } => {
                    out.wrapped(title, INDENT, INDENT, Style::new());
                    out.line(&format!("{INDENT}{}", printable(picture)), COMMAND);
                }
                Block::Entry { title, lines, command } => {
                    out.wrapped(title, INDENT, INDENT, BOLD);
                    let widest = lines.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
                    let margin = " ".repeat(widest + 6);
                    for (label, text) in lines {
                        out.wrapped(text, &format!("    {label:widest$}  "), &margin, Style::new());
                    }
                    // Never wrapped, so that it can be pasted.
                    if let Some(command) = command {
                        out.line(&format!("{margin}{}", printable(command)), COMMAND);
                    }
                }
            }
        }
        out.text
    }
}

struct Canvas {
    text: String,
    width: usize,
}

impl Canvas {
    fn line(&mut self, line: &str, style: Style) {
        self.text += &format!("{style}{}{style:#}\n", line.trim_end());
    }

    fn wrapped(&mut self, text: &str, first: &str, rest: &str, style: Style) {
        let options = wrapping(self.width).initial_indent(first).subsequent_indent(rest);
        for line in textwrap::wrap(&printable(text), options).iter() {
            self.line(line, style);
        }
    }

    fn table(&mut self, table: &Table) {
        let styled = [(&table.titles, DIM)].into_iter().chain(table.rows.iter().map(|row| (row, Style::new())));
        let styled = styled.chain(table.total.iter().map(|row| (row, BOLD)));
        let mut rows: Vec<(Vec<String>, Style)> =
            styled.map(|(row, style)| (row.iter().map(|cell| printable(cell)).collect(), style)).collect();
        for column in table.figures.clone() {
            // A star hangs in the margin, so that digits stay in line.
            if rows.iter().any(|(row, _)| row[column].ends_with('*')) {
                for (row, _) in rows.iter_mut().filter(|(row, _)| !row[column].ends_with('*')) {
                    row[column].push(' ');
                }
            }
        }
        let widest = |column: usize| rows.iter().map(|(row, _)| row[column].width()).max().unwrap_or(0);
        let mut widths: Vec<usize> = (0..table.titles.len()).map(widest).collect();
        let last = widths.len() - 1;
        let mut of_text: Vec<usize> = (0..=last).filter(|column| !table.figures.contains(column)).collect();
        of_text.sort_by_key(|&column| Reverse(widths[column]));
        for column in of_text {
            let excess = (widths.iter().sum::<usize>() + INDENT.len() * widths.len()).saturating_sub(self.width);
            widths[column] = widths[column].saturating_sub(excess).max(NARROWEST_TEXT).min(widths[column]);
        }
        for (row, style) in &rows {
            let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| lines_of(cell, width)).collect();
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let parts = cells.iter().zip(&widths).enumerate().map(|(column, (lines, &width))| {
                    let part = lines.get(line).map_or("", AsRef::as_ref);
                    let part = if column == last { part.to_owned() } else { shortened(part, width) };
                    let padding = " ".repeat(width.saturating_sub(part.width()));
                    if table.figures.contains(&column) {
                        format!("{INDENT}{padding}{part}")
                    } else {
                        format!("{INDENT}{part}{padding}")
                    }
                });
                self.line(&parts.collect::<String>(), *style);
            }
        }
    }
}

/// Breaks lines only at spaces, so that names and flags stay whole.
fn wrapping(width: usize) -> textwrap::Options<'static> {
    textwrap::Options::new(width).break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation)
}

fn lines_of(cell: &str, width: usize) -> Vec<Cow<'_, str>> {
    if cell.width() <= width { vec![cell.into()] } else { textwrap::wrap(cell, wrapping(width)) }
}

/// Cuts out the middle, since generated names differ at their ends.
fn shortened(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let fitting = |characters: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        characters
            .take_while(|character| room.checked_sub(character.width().unwrap_or(0)).map(|left| room = left).is_some())
            .collect()
    };
    let (head, tail) = (fitting(&mut text.chars(), width / 2), fitting(&mut text.chars().rev(), (width - 1) / 2));
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}
