//! A run of lookups and expressions, compiled to one function from a batch to batches.
//!
//! Every value is a numbered slot: an event column, the row ids that a probe found, a gathered column or a
//! computed one. A column of a table is gathered just before its first use, and each slot is freed after its last.

mod builder;
mod counts;
mod step;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};

pub(crate) use self::builder::{Builder, Slot};
pub(crate) use self::counts::Counts;
use refmap_store::Error as StoreError;

use self::counts::Stage;
pub use self::counts::{StageKind, StageReport};
use self::step::{Frame, Op, Step};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Program {
    /// The columns of the events that it reads, and the slot that each fills.
    inputs: Vec<(usize, Slot)>,
    steps: Vec<Step>,
    outputs: Vec<Slot>,
    slot_count: usize,
    schema: SchemaRef,
    stages: Vec<Stage>,
}

impl Program {
    /// The program that changes nothing.
    pub(crate) fn identity(schema: SchemaRef) -> Self {
        let outputs: Vec<Slot> = (0..schema.fields().len()).map(Slot).collect();
        let inputs = outputs.iter().copied().enumerate().collect();
        Self { inputs, steps: Vec::new(), slot_count: outputs.len(), outputs, schema, stages: Vec::new() }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The columns that [`Self::run`] wants, as positions in the events' schema.
    pub(crate) fn input_columns(&self) -> Vec<usize> {
        self.inputs.iter().map(|(column, _)| *column).collect()
    }

    /// The input columns that some stage depends on, and does not merely pass through.
    pub(crate) fn needed_columns(&self) -> impl Iterator<Item = usize> {
        let is_needed = |slot: &Slot| self.steps.iter().any(|step| step.inputs.contains(slot));
        self.inputs.iter().filter(move |(_, slot)| is_needed(slot)).map(|(column, _)| *column)
    }

    /// Where in the output this input column appears unchanged.
    pub(crate) fn passes_through(&self, column: usize) -> Option<usize> {
        let (_, slot) = self.inputs.iter().find(|(input, _)| *input == column)?;
        self.outputs.iter().position(|output| output == slot)
    }

    /// The same program, with one more input column that it carries to the end of its output.
    pub(crate) fn carrying(&self, field: FieldRef) -> Self {
        let (mut program, slot) = (self.clone(), Slot(self.slot_count));
        program.slot_count += 1;
        program.inputs.push((usize::MAX, slot));
        program.outputs.push(slot);
        program.schema = Arc::new(Schema::new([&self.schema.fields()[..], &[field]].concat()));
        program
    }

    /// The same program, giving the text of small tables as dictionaries.
    /// That copies no text, and spares a Parquet writer from hashing each value.
    pub(crate) fn with_dictionaries(&self) -> Result<Self> {
        let mut program = self.clone();
        let mut fields = self.schema.fields().to_vec();
        for step in &mut program.steps {
            let is_read = self.steps.iter().any(|other| other.inputs.contains(&step.output));
            if !is_read && let Some(data_type) = step.op.share_text()? {
                for (field, _) in fields.iter_mut().zip(&self.outputs).filter(|(_, slot)| **slot == step.output) {
                    *field = Arc::new(field.as_ref().clone().with_data_type(data_type.clone()));
                }
            }
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), ..program })
    }

    /// Enriches a batch of [`Self::input_columns`].
    ///
    /// A batch whose output is too large is halved until it is not. Any other failure is narrowed down to its row
    /// in the same way, which [`Error::Row`] then gives.
    pub(crate) fn run(
        &self,
        batch: &RecordBatch,
        counts: &mut Counts,
        emit: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut ranges = vec![(0, batch.num_rows())];
        while let Some((start, rows)) = ranges.pop() {
            let mut attempt = Counts::default();
            match self.run_whole(&batch.slice(start, rows), &mut attempt) {
                Ok(result) => {
                    counts.add(&attempt);
                    if result.num_rows() > 0 {
                        emit(result)?;
                    }
                }
                Err(error) if rows > 1 && matches!(error.root(), Error::Store(StoreError::GatherTooLarge { .. })) => {
                    ranges.extend([(start + rows / 2, rows - rows / 2), (start, rows / 2)]);
                }
                Err(error) => return Err(self.locate(error, batch, start, rows)),
            }
        }
        Ok(())
    }

    fn locate(&self, error: Error, batch: &RecordBatch, start: usize, rows: usize) -> Error {
        if rows == 1 {
            return Error::Row { row: start, source: Box::new(error) };
        }
        let fails = |(start, rows)| {
            Some((self.run_whole(&batch.slice(start, rows), &mut Counts::default()).err()?, start, rows))
        };
        let half = [(start, rows / 2), (start + rows / 2, rows - rows / 2)].into_iter().find_map(fails);
        half.map_or(error, |(error, start, rows)| self.locate(error, batch, start, rows))
    }

    fn run_whole(&self, batch: &RecordBatch, counts: &mut Counts) -> Result<RecordBatch> {
        let mut frame = Frame { slots: vec![None; self.slot_count], rows: batch.num_rows() };
        for ((_, slot), column) in self.inputs.iter().zip(batch.columns()) {
            frame.slots[slot.0] = Some(column.clone());
        }
        for step in &self.steps {
            if frame.rows == 0 {
                break;
            }
            step.run(&mut frame, counts).map_err(|error| error.context(self.stages[step.stage].name(step.stage)))?;
        }
        (counts.rows_in, counts.rows_out) = (batch.num_rows() as u64, frame.rows as u64);
        if frame.rows == 0 {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let columns: Vec<ArrayRef> = self.outputs.iter().map(|&slot| frame.get(slot).clone()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(frame.rows)).with_match_field_names(false);
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }

    pub(crate) fn report(&self, counts: &Counts) -> Vec<StageReport> {
        self.stages.iter().enumerate().filter_map(|(position, stage)| stage.report(position, counts)).collect()
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lookups = self.steps.iter().filter(|step| matches!(step.op, Op::Probe(_))).count();
        write!(f, "FusedLookupExec: {lookups} lookups, {} columns out", self.outputs.len())?;
        self.stages
            .iter()
            .enumerate()
            .try_for_each(|(position, stage)| write!(f, "\n  {:>3}. {}", position + 1, stage.detail))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
