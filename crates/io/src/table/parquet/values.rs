//! The values of a dictionary or of a part of a page. Each is interpreted once, however many rows have it.

use std::cell::{Cell, OnceCell};

use foldhash::HashMap;
use gputhrift_model::time::{END_OF_TIME, Millis};
use parquet::record::Field;

use super::spelling::{Clock, spelled};
use crate::table::dates::When;
use crate::table::numbers::{self, Short};

pub struct Values {
    /// The last is the null.
    fields: Vec<Field>,
    clock: Option<Clock>,
    /// The length of the longest string.
    pub longest: usize,
    /// Only names and error messages need a number as text.
    texts: OnceCell<Vec<OnceCell<String>>>,
    shorts: OnceCell<Vec<Option<Short>>>,
    times: OnceCell<Vec<Cell<Option<When>>>>,
    ids: OnceCell<Vec<u32>>,
}

/// Numbers each text, so that it keeps its number from one dictionary to the next.
#[derive(Default)]
pub struct TextIds(HashMap<Box<[u8]>, u32>);

impl TextIds {
    fn of(&mut self, text: &[u8]) -> u32 {
        if let Some(&id) = self.0.get(text) {
            return id;
        }
        let id = self.0.len() as u32;
        self.0.insert(text.into(), id);
        id
    }
}

impl Values {
    pub fn new(mut fields: Vec<Field>, clock: Option<Clock>) -> Self {
        let mut longest = 0;
        for field in &mut fields {
            // Spelling the rarer types can panic on a damaged file, so it is done now, while panics are caught.
            let is_usual = matches!(
                field,
                Field::Str(_)
                    | Field::Int(_)
                    | Field::Long(_)
                    | Field::Float(_)
                    | Field::Double(_)
                    | Field::TimestampMillis(_)
                    | Field::TimestampMicros(_)
            );
            if !is_usual {
                *field = Field::Str(spelled(field, clock));
            }
            if let Field::Str(text) = field {
                longest = longest.max(text.len());
            }
        }
        fields.push(Field::Str(String::new()));
        Self {
            fields,
            clock,
            longest,
            texts: OnceCell::new(),
            shorts: OnceCell::new(),
            times: OnceCell::new(),
            ids: OnceCell::new(),
        }
    }

    /// The index that stands for a null. All others are lower.
    pub fn null(&self) -> u32 {
        self.fields.len() as u32 - 1
    }

    #[inline]
    pub fn text(&self, index: usize) -> &[u8] {
        match &self.fields[index] {
            Field::Str(text) => text.as_bytes(),
            _ => self.spelled(index),
        }
    }

    fn spelled(&self, index: usize) -> &[u8] {
        let texts = self.texts.get_or_init(|| vec![OnceCell::new(); self.fields.len()]);
        texts[index].get_or_init(|| spelled(&self.fields[index], self.clock)).as_bytes()
    }

    /// `None` where the text has to be read instead, as for a sign, NaN or a string.
    pub fn number(&self, index: usize) -> Option<f64> {
        let number = match self.fields[index] {
            Field::Int(number) => number.into(),
            Field::Long(number) if self.clock.is_none() => number as f64,
            Field::Double(number) => number,
            _ => return None,
        };
        (number.is_finite() && number.is_sign_positive()).then_some(number)
    }

    /// A timestamp as milliseconds, and whether it is in UTC and not a local time.
    pub fn timestamp(&self, index: usize) -> Option<(Millis, bool)> {
        let clock = self.clock?;
        let (Field::Long(ticks) | Field::TimestampMillis(ticks) | Field::TimestampMicros(ticks)) = self.fields[index]
        else {
            return None;
        };
        Some((clock.millis(ticks), clock.is_utc)).filter(|(millis, _)| (0..END_OF_TIME).contains(millis))
    }

    #[inline(always)]
    pub fn short(&self, index: usize) -> Option<Short> {
        match self.shorts.get() {
            Some(shorts) => shorts[index],
            None => self.find_shorts()[index],
        }
    }

    #[cold]
    fn find_shorts(&self) -> &[Option<Short>] {
        let short = |(index, field): (usize, &Field)| match field {
            Field::Str(text) => numbers::short_text(text.as_bytes()),
            // A decimal of up to six digits survives as a float, so it is what the float is spelled as.
            &Field::Float(number) => Short::nearest(number.into(), 6)
                .filter(|short| short.digits < 1_000_000 && (short.value() as f32).to_bits() == number.to_bits()),
            _ => {
                let number = self.number(index)?;
                Short::nearest(number, 8).filter(|short| short.value() == number)
            }
        };
        self.shorts.get_or_init(|| self.fields.iter().enumerate().map(short).collect())
    }

    /// Where the value is kept once it has been read as a time.
    #[inline(always)]
    pub fn time(&self, index: usize) -> &Cell<Option<When>> {
        &self.times.get_or_init(|| vec![Cell::new(None); self.fields.len()])[index]
    }

    pub fn ids(&self, known: &mut TextIds) -> &[u32] {
        self.ids.get_or_init(|| (0..self.fields.len()).map(|index| known.of(self.text(index))).collect())
    }
}
