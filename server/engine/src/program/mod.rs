//! A run of lookups and expressions, compiled to one function from a batch to batches.
//!
//! Every value is a numbered slot: an event column, the row ids that a probe found, a gathered column or a
//! computed one. A column of a table is gathered just before its first use, and each slot is freed after its last.

mod builder;
mod counts;
mod diagnose;
mod misses;
mod partial;
mod step;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use refmap_ingest::BATCH_ROWS;
use refmap_schemas::report::StageReport;
use refmap_store::{Error as StoreError, allowing_dictionaries};

pub(crate) use self::builder::{Builder, Slot};
use self::counts::Stage;
pub use self::counts::check_match_rates;
pub(crate) use self::counts::{Counts, summarize};
pub use self::diagnose::Diagnosis;
pub(crate) use self::misses::show;
pub(crate) use self::partial::Partial;
use self::step::{Frame, Op, Step};
use crate::{Error, Result};

type Emit<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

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

    /// The rows of a batch in memory. A short program takes more, or handing batches over would outweigh its work.
    pub(crate) fn batch_rows(&self) -> usize {
        BATCH_ROWS * (64 / self.steps.len().max(1)).clamp(1, 8)
    }

    pub(crate) fn fans_out(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.op, Op::FanOut(_)))
    }

    /// The columns that [`Self::run`] wants, as positions in the events' schema.
    pub(crate) fn input_columns(&self) -> Vec<usize> {
        self.inputs.iter().map(|(column, _)| *column).collect()
    }

    /// The input columns that some stage depends on, and does not merely pass through.
    pub(crate) fn needed_columns(&self) -> impl Iterator<Item = usize> {
        let depends_on = |step: &Step, slot| step.inputs.contains(slot) && !matches!(step.op, Op::Reject(_));
        let is_needed = move |slot| self.steps.iter().any(|step| depends_on(step, slot));
        self.inputs.iter().filter(move |(_, slot)| is_needed(slot)).map(|(column, _)| *column)
    }

    /// Which of [`Self::input_columns`] may come as dictionaries, so that each distinct value is probed only once.
    pub(crate) fn encodable_inputs(&self, outputs_may_be_encoded: bool) -> impl Iterator<Item = bool> {
        let allows = |step: &Step, slot| match step.op {
            // It limits its batches by the bytes of their text.
            Op::FanOut(_) => false,
            Op::Probe(_) => step.inputs.len() == 1 || !step.inputs.contains(slot),
            Op::Count(_) => true,
            _ => !step.inputs.contains(slot),
        };
        self.inputs.iter().map(move |(_, slot)| {
            (outputs_may_be_encoded || !self.outputs.contains(slot)) && self.steps.iter().all(|step| allows(step, slot))
        })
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

    /// Enriches a batch of [`Self::input_columns`]. A failure is narrowed down to its row, which [`Error::Row`] gives.
    pub(crate) fn run(&self, batch: &RecordBatch, counts: &mut Counts, emit: Emit<'_>) -> Result<()> {
        let mut is_consumer_at_fault = false;
        let mut emit = |result| emit(result).inspect_err(|_| is_consumer_at_fault = true);
        counts.rows_in += batch.num_rows() as u64;
        let outcome = self.run_from(0, self.frame(batch), counts, &mut emit);
        outcome
            .map_err(|error| if is_consumer_at_fault { error } else { self.locate(error, batch, 0, batch.num_rows()) })
    }

    fn locate(&self, error: Error, batch: &RecordBatch, start: usize, rows: usize) -> Error {
        if rows == 1 {
            return Error::Row { row: start, source: Box::new(error) };
        }
        let fails = |(start, rows)| {
            let frame = self.frame(&batch.slice(start, rows));
            Some((self.run_from(0, frame, &mut Counts::default(), &mut |_| Ok(())).err()?, start, rows))
        };
        let half = [(start, rows / 2), (start + rows / 2, rows - rows / 2)].into_iter().find_map(fails);
        half.map_or(error, |(error, start, rows)| self.locate(error, batch, start, rows))
    }

    fn frame(&self, batch: &RecordBatch) -> Frame {
        let mut frame = Frame { slots: vec![None; self.slot_count], rows: batch.num_rows() };
        for ((_, slot), column) in self.inputs.iter().zip(batch.columns()) {
            frame.slots[slot.0] = Some(column.clone());
        }
        frame
    }

    /// Runs the steps from `first` on. Rows that would gather too much go on in two halves.
    fn run_from(&self, first: usize, mut frame: Frame, counts: &mut Counts, emit: Emit<'_>) -> Result<()> {
        for (position, step) in self.steps.iter().enumerate().skip(first) {
            let rows = frame.rows;
            let outcome = match &step.op {
                _ if rows == 0 => break,
                Op::FanOut(table) => {
                    let mut go_on = |frame, counts: &mut Counts| self.run_from(position + 1, frame, counts, emit);
                    return step.fan_out(table, frame, counts, &mut go_on);
                }
                _ => step.run(&mut frame, counts),
            };
            match outcome {
                Err(error) if rows > 1 && matches!(error.root(), Error::Store(StoreError::GatherTooLarge { .. })) => {
                    return [(0, rows / 2), (rows / 2, rows - rows / 2)].into_iter().try_for_each(|(start, rows)| {
                        self.run_from(position, frame.map(rows, |values| Ok(values.slice(start, rows)))?, counts, emit)
                    });
                }
                outcome => outcome.map_err(|error| error.context(self.stages[step.stage].name()))?,
            }
        }
        if frame.rows == 0 {
            return Ok(());
        }
        counts.rows_out += frame.rows as u64;
        let columns: Vec<ArrayRef> = self.outputs.iter().map(|&slot| frame.get(slot).clone()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(frame.rows)).with_match_field_names(false);
        emit(RecordBatch::try_new_with_options(allowing_dictionaries(&self.schema, &columns), columns, &options)?)
    }

    pub(crate) fn report(&self, counts: &Counts, diagnosis: Option<Diagnosis>) -> Vec<StageReport> {
        self.stages.iter().enumerate().map(|(position, stage)| stage.report(position, counts, diagnosis)).collect()
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lookups = self.steps.iter().filter(|step| matches!(step.op, Op::Probe(_) | Op::Follow(_))).count();
        write!(f, "FusedLookupExec: {lookups} lookups, {} columns out", self.outputs.len())?;
        self.stages.iter().try_for_each(|stage| write!(f, "\n  {:>3}. {}", stage.number, stage.detail))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
