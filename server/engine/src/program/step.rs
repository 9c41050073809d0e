//! The steps of a program.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{FilterBuilder, cast, take};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use refmap_store::Table;

use super::{Counts, Slot};
use crate::Result;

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
}

#[derive(Clone)]
pub(super) struct Step {
    pub op: Op,
    pub stage: usize,
    pub inputs: Vec<Slot>,
    pub output: Slot,
    /// The slots that nothing after this step reads.
    pub releases: Vec<Slot>,
}

#[derive(Clone)]
pub(super) enum Op {
    /// The parts of a key to row ids.
    Probe(Arc<Table>),
    /// Row ids to the values of a column.
    Gather(Arc<Table>, usize),
    /// Row ids to a dictionary array, given the whole column as one.
    Share(ArrayRef),
    Evaluate(Arc<dyn PhysicalExpr>, SchemaRef),
    /// Counts the row ids that are not null as the stage's matches.
    CountMatches,
    /// Keeps the rows where the input is true, in every live slot.
    Filter {
        is_counted: bool,
    },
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
    pub fn run(&self, frame: &mut Frame, counts: &mut Counts) -> Result<()> {
        let inputs: Vec<ArrayRef> = self.inputs.iter().map(|&slot| frame.get(slot).clone()).collect();
        let rows = frame.rows;
        frame.slots[self.output.0] = match &self.op {
            Op::Probe(table) => Some(Arc::new(table.probe(&inputs)?)),
            Op::Gather(table, column) => Some(table.gather(*column, inputs[0].as_primitive())?),
            Op::Share(column) => Some(take(column, &inputs[0], None)?),
            Op::Evaluate(expression, schema) => {
                let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
                let batch = RecordBatch::try_new_with_options(schema.clone(), inputs.clone(), &options)?;
                Some(expression.evaluate(&batch)?.into_array(rows)?)
            }
            Op::CountMatches => {
                counts.record(self.stage, rows as u64, (rows - inputs[0].null_count()) as u64);
                None
            }
            Op::Filter { .. } => None,
        };
        self.releases.iter().for_each(|slot| frame.slots[slot.0] = None);
        if let Op::Filter { is_counted } = self.op {
            let filter = FilterBuilder::new(inputs[0].as_boolean()).optimize().build();
            for array in frame.slots.iter_mut().flatten() {
                *array = filter.filter(array)?;
            }
            frame.rows = filter.count();
            if is_counted {
                counts.record(self.stage, rows as u64, frame.rows as u64);
            }
        }
        Ok(())
    }
}
