//! Results on stdout.

use std::fs::File;
use std::io::{BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;

use anyhow::{Result, bail};
use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use comfy_table::{CellAlignment, Table, presets};
use refmap_engine::Output;

use crate::args::Format;
use crate::terminal::{count, printable};

/// The rows shown when a result lands on a terminal with no format asked for.
const PREVIEW_ROWS: usize = 100;

pub fn file_format(format: Format) -> Option<refmap_engine::Format> {
    match format {
        Format::Table => None,
        Format::Csv => Some(refmap_engine::Format::Csv),
        Format::Jsonl => Some(refmap_engine::Format::JsonLines),
        Format::Parquet => Some(refmap_engine::Format::Parquet),
        Format::Arrow => Some(refmap_engine::Format::ArrowFile),
    }
}

/// Gives `produce` an output that leads to stdout. `before_table` runs once it is done, if there is a table to show.
pub fn to_stdout<T>(
    format: Option<Format>,
    before_table: impl FnOnce(),
    produce: impl FnOnce(Output<'_>) -> refmap_engine::Result<T>,
) -> Result<T> {
    let stdout = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    let chosen = format.unwrap_or(if stdout.is_terminal() { Format::Table } else { Format::Csv });
    if let Some(mut encoded) = file_format(chosen) {
        if stdout.is_terminal() && matches!(chosen, Format::Parquet | Format::Arrow) {
            bail!("{} is binary, and would garble the terminal\nhint: redirect it to a file", encoded.extension());
        }
        // Readers of a pipe cannot seek to a footer.
        if chosen == Format::Arrow && !stdout.metadata()?.is_file() {
            encoded = refmap_engine::Format::ArrowStream;
        }
        return Ok(produce(Output::Encoded(encoded, Box::new(BufWriter::new(stdout))))?);
    }
    let limit = if format.is_none() { PREVIEW_ROWS } else { usize::MAX };
    let (mut shown, mut rows) = (Vec::new(), 0);
    let produced = produce(Output::Batches(Box::new(|batch: RecordBatch| {
        if rows < limit {
            shown.push(batch.slice(0, batch.num_rows().min(limit - rows)));
        }
        rows += batch.num_rows();
        Ok(())
    })))?;
    before_table();
    line(&render(&shown)?)?;
    if rows > limit {
        line(&format!("... and {} (--format csv shows all)", count((rows - limit) as u64, "more row")))?;
    }
    Ok(produced)
}

pub fn line(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", printable(text))?)
}

/// A table with these headings. Columns of numbers align right.
pub fn table<'a>(headings: impl IntoIterator<Item = (&'a str, bool)>) -> Table {
    let (names, is_numeric): (Vec<_>, Vec<_>) = headings.into_iter().unzip();
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED).set_header(names.into_iter().map(printable));
    for (column, _) in table.column_iter_mut().zip(is_numeric).filter(|(_, is_numeric)| *is_numeric) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

fn render(batches: &[RecordBatch]) -> Result<String> {
    let fields = batches.first().into_iter().flat_map(|batch| batch.schema_ref().fields());
    let mut table = table(fields.map(|field| (field.name().as_str(), field.data_type().is_numeric())));
    let options = FormatOptions::default().with_display_error(true);
    for batch in batches {
        let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            table.add_row(columns.iter().map(|column| printable(&column.value(row).to_string())));
        }
    }
    Ok(table.to_string())
}
