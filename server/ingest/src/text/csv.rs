//! Blocks of delimited text to batches.

use arrow::array::ArrayRef;
use refmap_schemas::{DecimalMark, ReadSettings};

use super::blocks::{Block, Fault};
use super::column::build_column;
use super::layout::Layout;
use super::records::{Record, Records, Tokenizer};
use super::shape::Shape;
use super::value::Cell;
use super::{Failure, Passed, Wanted, too_narrow};
use crate::error::excerpt;
use crate::{BATCH_ROWS, Result};

const TOTAL_LABELS: [&str; 6] = ["total", "totals", "grand total", "sum", "summe", "gesamt"];

pub(super) struct CsvBlock<'a> {
    block: &'a Block,
    layout: &'a Layout,
    settings: &'a ReadSettings,
    pub tokenizer: Tokenizer<'a>,
    records: Records,
    /// Where the last row so far begins, if it looks like a spreadsheet's total.
    pub total_row: Option<usize>,
}

impl<'a> CsvBlock<'a> {
    pub fn new(block: &'a Block, layout: &'a Layout, settings: &'a ReadSettings) -> Result<Self> {
        let tokenizer = Tokenizer::new(block.text()?.as_bytes(), layout.dialect);
        Ok(Self { block, layout, settings, tokenizer, records: Records::default(), total_row: None })
    }

    /// Moves on to the next batch of rows, and returns where each begins. Empty at the end.
    pub fn advance(&mut self, pass_over: Passed<'_>) -> Result<Vec<usize>> {
        let (required, width) = (self.layout.required, self.layout.names.len());
        while self.tokenizer.read(BATCH_ROWS, &mut self.records) {
            let mut rows = Vec::with_capacity(self.records.all().len());
            for &row in self.records.all() {
                let text = &self.block.bytes[row.start..row.end];
                let is_ragged = row.fields < required
                    || (width..row.fields).any(|extra| !self.records.field(row, extra).trim_ascii().is_empty());
                if self.layout.comments.include(text, is_ragged, width) {
                    continue;
                }
                if !is_ragged {
                    rows.push(row);
                    continue;
                }
                let problem = format!(
                    "the row {:?} has {} fields, but there are {required} columns\n\
                     hint: quote fields that hold a {:?}; or set `delimiter`, `skip` or `max_bad_rows`",
                    excerpt(text.trim_ascii_end()),
                    row.fields,
                    char::from(self.layout.dialect.delimiter)
                );
                pass_over(row.start..row.end, self.block.malformed(Fault(row.start, problem)))?;
            }
            self.records.keep(rows);
            if let Some(&last) = self.records.all().last() {
                let label = self.records.fields(last).map(<[u8]>::trim_ascii).find(|field| !field.is_empty());
                let label = label.map_or(&[][..], |label| label.strip_suffix(b":").unwrap_or(label));
                let is_total = TOTAL_LABELS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(label));
                self.total_row = is_total.then_some(last.start);
                break;
            }
        }
        Ok(self.records.all().iter().map(|row| row.start).collect())
    }

    /// Removes a row of the batch, and returns where it ends.
    pub fn discard(&mut self, row: usize) -> usize {
        let mut rows = self.records.all().to_vec();
        let end = rows.remove(row).end;
        self.records.keep(rows);
        end
    }

    #[inline]
    fn field(&self, row: Record, column: usize) -> &[u8] {
        match self.records.field(row, column) {
            [b' ', b'"', quoted @ .., b'"'] if self.layout.is_spaced => quoted,
            [b' ', rest @ ..] if self.layout.is_spaced => rest,
            field => field,
        }
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = Cell<'_>> {
        let is_continental = self.layout.dialect.delimiter == b';' || self.settings.decimal == Some(DecimalMark::Comma);
        self.records.all().iter().map(move |&row| match self.field(row, column) {
            [] => Cell::Missing,
            field if self.settings.nulls.iter().any(|null| null.as_bytes() == field) => Cell::Missing,
            field if is_continental => Cell::ContinentalField(field),
            field => Cell::Field(field),
        })
    }

    pub fn observe(&self, row_shape: &mut Shape) {
        for (column, name) in self.layout.names.iter().enumerate() {
            let seen = &mut row_shape.fields.entry(name.clone()).or_default().seen;
            seen.observe(self.cells(column), self.settings.date_format.as_deref());
        }
    }

    /// `blank` are the columns that were left out of the schema because they seemed to hold nothing.
    pub fn build(&self, wanted: &[Wanted<'_>], blank: &[usize], starts: &[usize]) -> Result<Vec<ArrayRef>, Failure> {
        let has_text =
            |column| self.cells(column).any(|cell| cell.text().is_some_and(|text| !text.trim_ascii().is_empty()));
        if let Some(&column) = blank.iter().find(|&&column| has_text(column)) {
            return Err(too_narrow(self.block, &self.layout.names[column]).into());
        }
        let build = |column: &Wanted<'_>| {
            let cells: Vec<Cell<'_>> = self.cells(column.position).collect();
            build_column(&cells, column.reading, self.settings.date_format.as_deref())
                .map_err(|unfit| column.explain(unfit, self.block, starts, |row| cells[row].text().unwrap_or_default()))
        };
        wanted.iter().map(build).collect()
    }
}
