//! Reads one column of a row group, some rows at a time.

use std::rc::Rc;
use std::sync::Arc;

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::RowGroupReader;
use parquet::record::Field;
use parquet::record::reader::{ReaderIter, TreeBuilder};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, SchemaDescriptor, Type, TypePtr};

use super::runs::{Runs, cut_off};
use super::spelling::{Clock, spelled};
use super::values::Values;

pub const BATCH_ROWS: usize = 2_048;

/// A column's cells in some rows.
pub struct Cells {
    pub values: Rc<Values>,
    /// By row, the index of its value.
    pub indices: Vec<u32>,
}

/// It only moves forward.
pub struct ColumnCursor {
    source: Source,
    next_row: usize,
    /// The rows that are left in this page.
    left: usize,
}

enum Source {
    Flat(Box<Pages>),
    /// A map, list or struct, which becomes JSON.
    Nested(ReaderIter),
}

struct Pages {
    column: ColumnDescPtr,
    reader: Box<dyn PageReader>,
    dictionary: Option<(Page, Rc<Values>)>,
    current: Option<Decoder>,
}

enum Decoder {
    Indexed { dictionary: Rc<Values>, is_filled: Option<Runs>, indices: Runs },
    Other(Box<ColumnReader>),
}

impl ColumnCursor {
    /// `leaf` is its position among the file's leaves, unless it is nested.
    pub fn new(group: &dyn RowGroupReader, column: &TypePtr, leaf: Option<usize>) -> Result<Self> {
        let Some(leaf) = leaf else {
            let alone = Type::group_type_builder("row").with_fields(vec![column.clone()]).build()?;
            let rows = TreeBuilder::new().as_iter(Arc::new(SchemaDescriptor::new(Arc::new(alone))), group)?;
            return Ok(Self { source: Source::Nested(rows), next_row: 0, left: group.metadata().num_rows() as usize });
        };
        let pages = Pages {
            column: group.metadata().column(leaf).column_descr_ptr(),
            reader: group.get_column_page_reader(leaf)?,
            dictionary: None,
            current: None,
        };
        Ok(Self { source: Source::Flat(Box::new(pages)), next_row: 0, left: 0 })
    }

    /// Moves on to a row, and returns how many rows can be read from there at once.
    pub fn seek(&mut self, row: usize) -> Result<usize> {
        while self.next_row + self.left <= row {
            let Source::Flat(pages) = &mut self.source else { return Err(cut_off()) };
            self.next_row += self.left;
            self.next_row += pages.skip(row - self.next_row)?;
            self.left = pages.open_next()?;
        }
        while self.next_row < row {
            self.read((row - self.next_row).min(BATCH_ROWS))?;
        }
        Ok(self.left)
    }

    pub fn read(&mut self, count: usize) -> Result<Cells> {
        self.next_row += count;
        self.left -= count;
        match &mut self.source {
            Source::Flat(pages) => pages.read(count),
            Source::Nested(rows) => {
                let mut fields = Vec::new();
                for _ in 0..count {
                    let row = rows.next().ok_or_else(cut_off)??;
                    let (_, field) = row.get_column_iter().next().ok_or_else(cut_off)?;
                    fields.push(Field::Str(spelled(field, None)));
                }
                Ok(Cells { values: Rc::new(Values::new(fields, None)), indices: (0..count as u32).collect() })
            }
        }
    }
}

impl Pages {
    /// Skips whole pages of up to `most` rows together, without decompressing them. Returns their rows.
    fn skip(&mut self, most: usize) -> Result<usize> {
        let mut skipped = 0;
        while skipped < most {
            match self.reader.peek_next_page()? {
                Some(PageMetadata { is_dict: false, num_levels: Some(rows), .. }) if rows <= most - skipped => {
                    self.reader.skip_next_page()?;
                    skipped += rows;
                }
                _ => break,
            }
        }
        Ok(skipped)
    }

    /// Returns the page's rows. A dictionary has none.
    fn open_next(&mut self) -> Result<usize> {
        let page = self.reader.get_next_page()?.ok_or_else(cut_off)?;
        if page.is_dictionary_page() {
            self.dictionary = Some((page.clone(), self.decode_dictionary(&page)?));
            return Ok(0);
        }
        let rows = page.num_values() as usize;
        let is_indexed = matches!(page.encoding(), Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
        let dictionary = self.dictionary.as_ref().filter(|_| is_indexed);
        self.current = Some(match dictionary.zip(self.split_levels(&page)) {
            Some(((_, values), (levels, body))) => {
                let (&width, indices) = body.split_first().unwrap_or((&0, &[]));
                let is_filled = levels.map(|levels| Runs::new(levels, 1)).transpose()?;
                Decoder::Indexed { dictionary: values.clone(), is_filled, indices: Runs::new(indices, width)? }
            }
            None => {
                let pages = dictionary.map(|(page, _)| page.clone()).into_iter().chain([page.clone()]);
                Decoder::Other(Box::new(reader_of(self.column.clone(), pages.collect())))
            }
        });
        Ok(rows)
    }

    /// A page's definition levels, if its column may have nulls, and its values. `None` for an unusual layout.
    fn split_levels<'p>(&self, page: &'p Page) -> Option<(Option<&'p [u8]>, &'p [u8])> {
        let may_be_null = self.column.max_def_level() > 0;
        let (levels, body) = match page {
            Page::DataPage { buf, .. } if !may_be_null => (&[][..], &buf[..]),
            Page::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                let (&length, rest) = buf.split_first_chunk()?;
                rest.split_at_checked(u32::from_le_bytes(length) as usize)?
            }
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                buf.get(*rep_levels_byte_len as usize..)?.split_at_checked(*def_levels_byte_len as usize)?
            }
            _ => return None,
        };
        Some((may_be_null.then_some(levels), body))
    }

    /// A dictionary is laid out as a plain page without nulls.
    fn decode_dictionary(&self, page: &Page) -> Result<Rc<Values>> {
        let count = page.num_values() as usize;
        if count > page.buffer().len() {
            return Err(cut_off());
        }
        let column = Arc::new(ColumnDescriptor::new(self.column.self_type_ptr(), 0, 0, self.column.path().clone()));
        let page_of_values = Page::DataPage {
            buf: page.buffer().clone(),
            num_values: page.num_values(),
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let plain = PlainValues { column: &column, count, merges_repeats: false };
        Ok(plain.read(&mut reader_of(column.clone(), vec![page_of_values]))?.values)
    }

    fn read(&mut self, count: usize) -> Result<Cells> {
        match self.current.as_mut().ok_or_else(cut_off)? {
            Decoder::Other(reader) => PlainValues { column: &self.column, count, merges_repeats: true }.read(reader),
            Decoder::Indexed { dictionary, is_filled, indices } => {
                let is_filled = is_filled.as_mut().map(|levels| levels.read(count)).transpose()?.unwrap_or_default();
                let nulls = is_filled.iter().filter(|&&level| level == 0).count();
                let mut indices = indices.read(count - nulls)?;
                let null = dictionary.null();
                if indices.iter().fold(false, |found, &index| found | (index >= null)) {
                    return Err(ParquetError::General("an index is past the end of its dictionary".to_owned()));
                }
                if nulls > 0 {
                    indices = with_nulls(indices, is_filled.iter().map(|&level| level > 0), null);
                }
                Ok(Cells { values: dictionary.clone(), indices })
            }
        }
    }
}

fn with_nulls(indices: Vec<u32>, is_filled: impl Iterator<Item = bool>, null: u32) -> Vec<u32> {
    let mut indices = indices.into_iter();
    is_filled.map(|is_filled| if is_filled { indices.next().unwrap_or(null) } else { null }).collect()
}

/// Rows whose values the parquet crate decodes one by one.
struct PlainValues<'a> {
    column: &'a ColumnDescPtr,
    count: usize,
    /// Rows in time order repeat a time for every GPU, and rows in the order of GPUs repeat their names.
    merges_repeats: bool,
}

impl PlainValues<'_> {
    fn read(self, reader: &mut ColumnReader) -> Result<Cells> {
        use ColumnReader::*;
        let column = self.column;
        // Floats can be equal and still differ in their sign.
        let unmerged = Self { merges_repeats: false, ..self };
        match reader {
            BoolColumnReader(reader) => self.convert(reader, |value| Ok(Field::Bool(value))),
            Int32ColumnReader(reader) => self.convert(reader, |value| Ok(Field::convert_int32(column, value))),
            Int64ColumnReader(reader) => self.convert(reader, |value| Ok(Field::convert_int64(column, value))),
            Int96ColumnReader(reader) => self.convert(reader, |value| Ok(Field::convert_int96(column, value))),
            FloatColumnReader(reader) => unmerged.convert(reader, |value| Ok(Field::Float(value))),
            DoubleColumnReader(reader) => unmerged.convert(reader, |value| Ok(Field::Double(value))),
            ByteArrayColumnReader(reader) => self.convert(reader, |value| Field::convert_byte_array(column, value)),
            FixedLenByteArrayColumnReader(reader) => {
                self.convert(reader, |value| Field::convert_byte_array(column, value.into()))
            }
        }
    }

    fn convert<T: DataType>(
        self,
        reader: &mut ColumnReaderImpl<T>,
        as_field: impl Fn(T::T) -> Result<Field>,
    ) -> Result<Cells> {
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        if reader.read_records(self.count, Some(&mut levels), None, &mut values)?.0 < self.count {
            return Err(cut_off());
        }
        let mut fields = Vec::with_capacity(values.len() + 1);
        let mut indices = Vec::with_capacity(values.len());
        let mut values = values.into_iter().peekable();
        while let Some(value) = values.next() {
            indices.push(fields.len() as u32);
            while self.merges_repeats && values.next_if_eq(&value).is_some() {
                indices.push(fields.len() as u32);
            }
            fields.push(as_field(value)?);
        }
        let values = Values::new(fields, Clock::of(self.column.self_type()));
        if indices.len() < self.count {
            indices = with_nulls(indices, levels.iter().map(|&level| level > 0), values.null());
        }
        Ok(Cells { values: Rc::new(values), indices })
    }
}

fn reader_of(column: ColumnDescPtr, pages: Vec<Page>) -> ColumnReader {
    get_column_reader(column, Box::new(PageList(pages.into_iter())))
}

/// Hands pages that were already read to the parquet crate's decoders, which only ask for the next one.
struct PageList(std::vec::IntoIter<Page>);

impl Iterator for PageList {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(Ok)
    }
}

impl PageReader for PageList {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.next())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.0.as_slice().first().map(|page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.next();
        Ok(())
    }
}
