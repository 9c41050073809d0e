//! The steps of a program.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{FilterBuilder, cast, take};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use refmap_ingest::BATCH_ROWS;
use refmap_store::{Found, Link, Pairs, Table, repeatable_rows};

use super::misses::{Count, Reject, fail_on_miss, show};
use super::{Counts, Slot};
use crate::Result;
use crate::function::gather_row;

/// Up to this many rows, a column is handed on as a dictionary. Past it, few values repeat within a row group.
const DICTIONARY_ROWS: usize = 1 << 16;

/// The live values of one batch.
pub(super) struct Frame {
    pub slots: Vec<Option<ArrayRef>>,
    pub rows: usize,
}

impl Frame {
    pub fn get(&self, slot: Slot) -> &ArrayRef {
        self.slots[slot.0].as_ref().expect("a slot is filled before its first use, and freed after its last")
    }

    /// The frame of some other rows, each live value being mapped to them.
    pub fn map(&self, rows: usize, to_rows: impl Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<Self> {
        let slots = self.slots.iter().map(|slot| slot.as_ref().map(&to_rows).transpose());
        Ok(Self { slots: slots.collect::<Result<_>>()?, rows })
    }
}

#[derive(Clone)]
pub(super) struct Step {
    pub op: Op,
    pub stage: usize,
    /// Whether it is the first of its stage, and so counts the rows that reach it.
    pub is_first: bool,
    pub inputs: Vec<Slot>,
    pub output: Slot,
    /// The slots that nothing after this step reads.
    pub releases: Vec<Slot>,
}

#[derive(Clone)]
pub(super) enum Op {
    /// The parts of a key to row ids.
    Probe(Arc<Table>),
    /// Row ids of one table to those of the next.
    Follow(Arc<Link>),
    /// Row ids to the values of a column.
    Gather(Arc<Table>, usize),
    /// Row ids to a list of the column's value in each match.
    GatherLists(Arc<Table>, usize),
    /// Row ids to a struct of every column.
    GatherRow(Arc<Table>),
    /// Repeats each row for each of its matches, whose ids it gives.
    FanOut(Arc<Table>),
    /// Row ids to a dictionary array, given the whole column as one.
    Share(ArrayRef),
    Evaluate(Arc<dyn PhysicalExpr>, SchemaRef),
    Count(Count),
    /// Its inputs are which rows missed, and the probe's parts.
    FailOnMiss(Arc<Table>),
    Reject(Reject),
    /// Keeps the rows where the input is true, in every live slot.
    Filter {
        are_others_rejected: bool,
    },
    /// Adds its input's value to the trace, under this name.
    Show(String),
}

impl Op {
    /// Turns a gather of a small text column into a dictionary, and returns the new type.
    pub fn share_text(&mut self) -> Result<Option<DataType>> {
        let Self::Gather(table, column) = self else { return Ok(None) };
        if !(1..=DICTIONARY_ROWS).contains(&table.num_rows())
            || table.schema().field(*column).data_type() != &DataType::Utf8
        {
            return Ok(None);
        }
        match table.gather(*column, &UInt32Array::from_iter_values(0..table.num_rows() as u32)) {
            Err(refmap_store::Error::GatherTooLarge { .. }) => Ok(None),
            values => {
                let data_type = DataType::Dictionary(DataType::UInt32.into(), DataType::Utf8.into());
                *self = Self::Share(cast(&values?, &data_type)?);
                Ok(Some(data_type))
            }
        }
    }
}

impl Step {
    /// A step that fails leaves the frame as it was.
    pub fn run(&self, frame: &mut Frame, counts: &mut Counts) -> Result<()> {
        let inputs: Vec<ArrayRef> = self.inputs.iter().map(|&slot| frame.get(slot).clone()).collect();
        let (rows, start, is_sampling) = (frame.rows, Instant::now(), counts.is_sampling);
        let tally = counts.stage(self.stage);
        let mut counted = |found: Found| {
            tally.counts.invalid_keys += found.invalid.len() as u64;
            Some(Arc::new(found.rows) as ArrayRef)
        };
        frame.slots[self.output.0] = match &self.op {
            Op::Probe(table) => counted(table.find(&inputs)?),
            Op::Follow(link) => counted(link.follow(inputs[0].as_primitive())?),
            Op::Gather(table, column) => Some(table.gather(*column, inputs[0].as_primitive())?),
            Op::GatherLists(table, column) => Some(table.gather_lists(*column, inputs[0].as_primitive())?),
            Op::GatherRow(table) => Some(gather_row(table, inputs[0].as_primitive())?),
            Op::Share(column) => Some(take(column, &inputs[0], None)?),
            Op::Evaluate(expression, schema) => {
                let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
                let batch = RecordBatch::try_new_with_options(schema.clone(), inputs.clone(), &options)?;
                Some(expression.evaluate(&batch)?.into_array(rows)?)
            }
            Op::Count(count) => count.run(&inputs, tally, is_sampling, !self.releases.contains(&self.output))?,
            Op::FailOnMiss(table) => fail_on_miss(table, &inputs[0], &inputs[1..]).map(|()| None)?,
            Op::Reject(reject) => {
                counts.rejects.extend(reject.run(&inputs)?);
                None
            }
            Op::Show(name) => {
                let values = (0..rows).map(|row| show(&inputs[0], row)).collect::<Result<Vec<_>>>()?;
                tally.trace.push(format!("{name} = {}", values.join(" | ")));
                None
            }
            Op::Filter { .. } | Op::FanOut(_) => None,
        };
        self.releases.iter().for_each(|slot| frame.slots[slot.0] = None);
        let counts = &mut counts.stage(self.stage).counts;
        if let Op::Filter { are_others_rejected } = self.op {
            let filter = FilterBuilder::new(inputs[0].as_boolean()).optimize().build();
            *frame = frame.map(filter.count(), |values| Ok(filter.filter(values)?))?;
            *if are_others_rejected { &mut counts.rejected } else { &mut counts.dropped } += (rows - frame.rows) as u64;
        }
        counts.rows += if self.is_first { rows as u64 } else { 0 };
        counts.seconds += start.elapsed().as_secs_f64();
        Ok(())
    }

    /// Hands `next` the frames of a fan-out, none of them larger than a batch. A miss keeps its one row.
    pub fn fan_out(
        &self,
        table: &Table,
        mut frame: Frame,
        counts: &mut Counts,
        next: &mut dyn FnMut(Frame, &mut Counts) -> Result<()>,
    ) -> Result<()> {
        let found = frame.get(self.inputs[0]).clone();
        let rows = frame.rows;
        self.run(&mut frame, counts)?;
        let mut began = Instant::now();
        let max_rows = BATCH_ROWS.max(rows).min(repeatable_rows(frame.slots.iter().flatten()));
        let parts = table.pairs(found.as_primitive(), max_rows)?;
        let mut total = 0;
        for Pairs { probes, rows: matches } in parts {
            total += probes.len();
            let mut repeated = frame.map(probes.len(), |values| Ok(take(values, &probes, None)?))?;
            repeated.slots[self.output.0] = Some(Arc::new(matches));
            counts.stage(self.stage).counts.seconds += began.elapsed().as_secs_f64();
            next(repeated, counts)?;
            began = Instant::now();
        }
        counts.stage(self.stage).counts.added += (total - rows) as u64;
        Ok(())
    }
}
