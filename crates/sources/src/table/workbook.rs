//! Turns each sheet of a workbook into delimited text, row for line.

use std::io::Read;

use calamine::{Data, Reader};

use super::converted::{self, guarded};
use crate::error::{Fault, SourceError};
use crate::files::Input;
use crate::progress::Progress;

pub fn sheets(input: &Input, progress: &dyn Progress) -> Result<Vec<Input>, SourceError> {
    guarded(&input.name, || convert(input, progress))
}

fn convert(input: &Input, progress: &dyn Progress) -> Result<Vec<Input>, SourceError> {
    let mut bytes = Vec::new();
    input.seekable(progress)?.read_to_end(&mut bytes).map_err(SourceError::scratch)?;
    let mut workbook = calamine::open_workbook_auto_from_rs(std::io::Cursor::new(bytes.as_slice())).map_err(|_| {
        let cause =
            "this is a zip or Office file, but no workbook that opens; it may be cut off, encrypted or an \
             archive to unpack";
        SourceError::new(Fault::Unrecognised, &input.name, cause)
    })?;
    let mut sheets = Vec::new();
    for title in workbook.sheet_names() {
        let name = format!("{}, sheet {title}", input.name);
        let range = workbook.worksheet_range(&title).map_err(|error| SourceError::input(&name, error))?;
        let Some((rows_above, _)) = range.start() else { continue };
        sheets.push(Input::spooled(&name, |file| {
            let mut writer = converted::writer(file);
            let blank = vec![String::new()];
            let rows = range.rows().map(|row| row.iter().map(text).collect());
            for row in std::iter::repeat_n(blank, rows_above as usize).chain(rows) {
                writer.write_record(row).map_err(SourceError::scratch)?;
            }
            writer.flush().map_err(SourceError::scratch)
        })?);
    }
    Ok(sheets)
}

fn text(cell: &Data) -> String {
    match cell {
        Data::DateTime(moment) if moment.is_datetime() => {
            let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{milli:03}")
        }
        // So that a line's number stays its row's.
        Data::String(text) => text.replace(['\r', '\n'], " "),
        other => other.to_string(),
    }
}
