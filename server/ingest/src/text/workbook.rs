//! A workbook's sheet as delimited text, so that titles, headers and types are found as in any other file.

use std::fmt::Write;
use std::io::{Cursor, Read};

use bytes::Bytes;
use calamine::{Data, Range, Reader, SheetType, SheetVisible};
use chrono::NaiveTime;
use refmap_schemas::find_name;

use crate::typed::decode;
use crate::{Error, Result, SourceFile};

/// Also returns a note, if the sheet was one of several.
pub(super) fn read_sheet(file: &SourceFile, wanted: Option<&str>) -> Result<(Bytes, Option<String>)> {
    let mut bytes = Vec::new();
    let mut reader = file.open()?.reader(0);
    reader.read_to_end(&mut bytes).map_err(|error| file.unreadable(error))?;
    reader.check_unchanged()?;
    let mut workbook = decode(file, || {
        calamine::open_workbook_auto_from_rs(Cursor::new(&bytes[..]))
            .map_err(|_| "it is no workbook that can be opened\nhint: unpack a zip archive, and remove any password")
    })?;
    let mut sheets = workbook.sheets_metadata().to_vec();
    match wanted {
        Some(name) => {
            let found = find_name("sheet", name, sheets.iter().map(|sheet| sheet.name.as_str()));
            sheets = vec![sheets.swap_remove(found.map_err(|error| Error::UnknownColumn { setting: "sheet", error })?)];
        }
        None => sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible),
    }
    let read = |sheet: &calamine::Sheet| decode(file, || workbook.worksheet_range(&sheet.name));
    let mut filled: Vec<_> = sheets.iter().zip(sheets.iter().map(read).collect::<Result<Vec<_>>>()?).collect();
    filled.retain(|(_, cells)| !cells.is_empty());
    let names = |sheets: &[(&calamine::Sheet, _)]| {
        sheets.iter().map(|(sheet, _)| format!("`{}`", sheet.name)).collect::<Vec<_>>().join(", ")
    };
    // Notes have one column. Which of several tables is meant, only the user knows.
    let (tables, notes): (Vec<_>, Vec<_>) = filled.into_iter().partition(|(_, cells)| cells.width() > 1);
    let (candidates, others) = if tables.is_empty() { (notes, tables) } else { (tables, notes) };
    match &candidates[..] {
        [] => Ok((Bytes::new(), None)),
        [(sheet, cells)] => {
            let note = format!("read the sheet `{}`, and not {}; `sheet` chooses", sheet.name, names(&others));
            Ok((to_text(cells).into(), (!others.is_empty()).then_some(note)))
        }
        _ => {
            Err(file
                .unreadable(format!("it has the sheets {}\nhint: name one with `sheet` (--sheet)", names(&candidates))))
        }
    }
}

fn to_text(cells: &Range<Data>) -> String {
    // Lines keep the numbers of their rows.
    let mut text = "\n".repeat(cells.start().map_or(0, |(row, _)| row as usize));
    for row in cells.rows() {
        for (column, cell) in row.iter().enumerate() {
            text.extend((column > 0).then_some(','));
            write_cell(cell, &mut text).expect("a string takes any text");
        }
        text.push('\n');
    }
    text
}

fn write_cell(cell: &Data, text: &mut String) -> std::fmt::Result {
    match cell {
        Data::String(value) => write!(text, "\"{}\"", value.replace('"', "\"\"")),
        Data::DateTime(serial) => {
            match serial.as_datetime().filter(|_| serial.is_datetime() || serial.as_f64() < 1.0) {
                Some(at) if serial.as_f64() < 1.0 => write!(text, "{}", at.time()),
                Some(at) if at.time() == NaiveTime::MIN => write!(text, "{}", at.date()),
                Some(at) => write!(text, "{at}"),
                None => {
                    let seconds = (serial.as_f64() * 86_400.0).round() as i64;
                    write!(text, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
                }
            }
        }
        // Past this, a float prints digits that the cell never had.
        Data::Float(number) if number.abs() > (1u64 << 53) as f64 => {
            write!(text, "{}", format!("{number:e}").replace('e', "e+"))
        }
        other => write!(text, "{other}"),
    }
}
