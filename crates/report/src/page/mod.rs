//! A page for people, apart from how it is drawn. All of its text is plain; each rendering escapes it.

mod chart;
mod day_chart;
pub mod html;
mod markdown;
mod text;

pub use self::chart::{Chart, Point};
pub use self::day_chart::{Day, DayChart, Series};

#[derive(Default)]
pub struct Page(Vec<Block>);

pub enum Block {
    Title(String),
    Heading(String),
    /// The sentence that the page is for.
    Lead(String),
    Paragraph(String),
    Aside(String),
    /// Something that changes how the whole page must be read.
    Notice(String),
    Bullets(Vec<String>),
    Table(Table),
    /// Only HTML draws it, and the other forms show its table.
    Chart(Chart, Table),
    /// Side by side. Only HTML has them.
    Days(Vec<DayChart>),
    /// Headline figures, each with its name and a note.
    Tiles(Vec<(&'static str, String, String)>),
    /// One line of the program's own drawing, which is never wrapped.
    Picture {
        title: String,
        picture: String,
    },
    /// A titled entry with labelled lines, and perhaps a command to paste.
    Entry {
        title: String,
        lines: Vec<(&'static str, String)>,
        command: Option<String>,
    },
}

#[derive(Clone)]
pub struct Table {
    pub titles: Vec<String>,
    /// The columns of figures, which are set flush right. The others hold text.
    pub figures: std::ops::Range<usize>,
    pub rows: Vec<Vec<String>>,
    pub total: Option<Vec<String>>,
    /// A chart beside the rows: where each one's bar lies, from 0 to 1.
    pub bars: Vec<std::ops::Range<f64>>,
}

impl Page {
    /// As text or HTML, or else as Markdown.
    pub fn render(&self, format: crate::format::Format) -> String {
        match format {
            crate::format::Format::Text { width } => self.text(width),
            crate::format::Format::Html => self.html(),
            _ => self.markdown(),
        }
    }

    pub fn add(&mut self, block: Block) {
        self.0.push(block);
    }

    pub fn heading(&mut self, text: impl Into<String>) {
        self.add(Block::Heading(text.into()));
    }

    pub fn paragraph(&mut self, text: impl Into<String>) {
        self.add(Block::Paragraph(text.into()));
    }

    pub fn aside(&mut self, text: impl Into<String>) {
        self.add(Block::Aside(text.into()));
    }

    /// An aside of which nothing is left is removed.
    pub fn rewrite_asides(&mut self, rewrite: fn(&str) -> String) {
        self.0.retain_mut(|block| {
            let Block::Aside(text) = block else { return true };
            *text = rewrite(text);
            !text.is_empty()
        });
    }
}

impl Table {
    pub fn new(titles: &[&str], figures: std::ops::Range<usize>) -> Self {
        Self {
            titles: titles.iter().map(|&title| title.to_owned()).collect(),
            figures,
            rows: Vec::new(),
            total: None,
            bars: Vec::new(),
        }
    }

    pub fn without_column(mut self, title: &str) -> Self {
        let Some(column) = self.titles.iter().position(|own| own == title) else { return self };
        for row in [&mut self.titles].into_iter().chain(&mut self.rows).chain(&mut self.total) {
            row.remove(column);
        }
        let moved = |edge: usize| edge - usize::from(column < edge);
        Self { figures: moved(self.figures.start)..moved(self.figures.end), ..self }
    }

    /// With its chart as a last column of text.
    fn with_drawn_bars(&self) -> Self {
        const WIDTH: f64 = 20.0;
        let mut table = self.clone();
        if !self.bars.is_empty() {
            for row in [&mut table.titles].into_iter().chain(&mut table.total) {
                row.push(String::new());
            }
            for (row, bar) in table.rows.iter_mut().zip(&self.bars) {
                let [from, to] = [bar.start, bar.end].map(|edge| (edge.clamp(0.0, 1.0) * WIDTH).round() as usize);
                row.push("·".repeat(from) + &"█".repeat(to.saturating_sub(from)));
            }
        }
        table
    }
}

pub fn capitalized(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}

fn tile_lines(tiles: &[(&str, String, String)]) -> impl Iterator<Item = String> {
    tiles.iter().map(|(name, figure, note)| format!("{name}: {figure} ({note})"))
}
