//! A page for people, apart from how it is drawn. All of its text is plain; each rendering escapes it.

mod markdown;
mod text;

#[derive(Default)]
pub struct Page(Vec<Block>);

pub enum Block {
    Title(String),
    Heading(String),
    /// The sentence that the page is for.
    Lead(String),
    Paragraph(String),
    Aside(String),
    Bullets(Vec<String>),
    Table(Table),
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

pub struct Table {
    pub titles: Vec<String>,
    /// The columns of figures, which are set flush right. The others hold text.
    pub figures: std::ops::Range<usize>,
    pub rows: Vec<Vec<String>>,
    pub total: Option<Vec<String>>,
}

impl Page {
    /// As text, or else as Markdown.
    pub fn render(&self, format: crate::Format) -> String {
        if let crate::Format::Text { width } = format { self.text(width) } else { self.markdown() }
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
}

impl Table {
    pub fn new(titles: &[&str], figures: std::ops::Range<usize>) -> Self {
        Self {
            titles: titles.iter().map(|&title| title.to_owned()).collect(),
            figures,
            rows: Vec::new(),
            total: None,
        }
    }
}

pub fn capitalised(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}
