//! CSV and JSON Lines. Each column is turned into text on its own, and the rows are then copied together.

mod cells;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::Schema;

use self::cells::{Cells, Syntax};
use crate::Result;

pub(super) fn csv_header(schema: &Schema) -> Result<Vec<u8>> {
    let name = |name: &String| (name.clone(), Arc::new(StringArray::from_iter_values([name])) as ArrayRef);
    csv_rows(&RecordBatch::try_from_iter(schema.fields().iter().map(|field| name(field.name())))?)
}

/// Nested values are written as JSON.
pub(super) fn csv_rows(batch: &RecordBatch) -> Result<Vec<u8>> {
    // An empty line would be no row.
    let empty = if batch.num_columns() == 1 { "\"\"" } else { "" };
    join(batch, Syntax::Csv, |column| if column == 0 { "" } else { "," }.into(), empty, "\n")
}

pub(crate) fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let name = |column: usize| serde_json::Value::from(batch.schema_ref().field(column).name().as_str());
    join(
        batch,
        Syntax::Json,
        |column| format!("{}{}:", if column == 0 { '{' } else { ',' }, name(column)),
        "null",
        "}\n",
    )
}

pub(crate) fn bad_rows_as_json(rows: &[refmap_ingest::BadRow]) -> Vec<u8> {
    let line = |row| serde_json::to_string(row).expect("a bad row is only text") + "\n";
    rows.iter().map(line).collect::<String>().into()
}

/// Most values are copied as one block of this size, which needs no call, and the excess is then cut off.
const BLOCK: usize = 32;

#[inline(always)]
fn append(text: &mut Vec<u8>, source: &[u8], length: usize) {
    match source.first_chunk::<BLOCK>() {
        Some(block) if length <= BLOCK => {
            let end = text.len() + length;
            text.extend_from_slice(block);
            text.truncate(end);
        }
        _ => text.extend_from_slice(&source[..length]),
    }
}

/// Text that is the same in every row, with room to be copied as a block.
struct Constant(Vec<u8>, usize);

impl Constant {
    fn new(text: String) -> Self {
        Self([text.as_bytes(), &[0; BLOCK]].concat(), text.len())
    }
}

fn join(
    batch: &RecordBatch,
    syntax: Syntax,
    before: impl Fn(usize) -> String,
    null: &str,
    end: &str,
) -> Result<Vec<u8>> {
    let (mut columns, mut bytes) = (Vec::new(), BLOCK + end.len() * batch.num_rows());
    for (column, (field, values)) in batch.schema_ref().fields().iter().zip(batch.columns()).enumerate() {
        let cells = Cells::new(field, values, syntax)?;
        let opening = Constant::new(before(column) + if cells.needs_quotes { "\"" } else { "" });
        let absent = Constant::new(before(column) + null);
        bytes += cells.bytes() + batch.num_rows() * (opening.1 + 1) + absent.1 * values.logical_null_count();
        columns.push((cells, opening, absent));
    }
    let mut text = Vec::with_capacity(bytes);
    for row in 0..batch.num_rows() {
        for (cells, opening, absent) in &columns {
            match cells.get(row) {
                Some((source, length)) if length > 0 || cells.needs_quotes => {
                    append(&mut text, &opening.0, opening.1);
                    append(&mut text, source, length);
                    if cells.needs_quotes {
                        text.push(b'"');
                    }
                }
                _ => append(&mut text, &absent.0, absent.1),
            }
        }
        text.extend_from_slice(end.as_bytes());
    }
    Ok(text)
}
