//! Running a program one step at a time, so that many batches can all take a step while its table is in memory.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use refmap_store::Extent;

use super::step::{Frame, Op, Step};
use super::{Counts, Emit, Program};
use crate::Result;

/// What a computed value of no fixed width is taken to need.
const USUAL_VALUE_BYTES: usize = 24;

/// A batch partway through a program.
pub(crate) struct Partial {
    frame: Frame,
    next_step: usize,
}

impl Partial {
    pub fn bytes(&self) -> usize {
        let own = |values: &Arc<dyn Array>| match arrow::array::AsArray::as_any_dictionary_opt(values) {
            Some(shared) => shared.keys().get_buffer_memory_size(),
            None => refmap_store::array_bytes(values),
        };
        self.frame.slots.iter().flatten().map(own).sum()
    }
}

impl Step {
    fn reads(&self) -> Vec<Extent> {
        match &self.op {
            Op::Probe(table) => table.index_extents(),
            Op::Follow(link) => link.extents(),
            Op::Gather(table, column) | Op::GatherLists(table, column) => vec![table.column_extent(*column)],
            Op::GatherRow(table) => table.all_columns().into_iter().map(|at| table.column_extent(at)).collect(),
            _ => Vec::new(),
        }
    }
}

impl Program {
    /// For each step, the parts of the store that it reads.
    pub(crate) fn reads(&self) -> Vec<Vec<Extent>> {
        self.steps.iter().map(Step::reads).collect()
    }

    /// An estimate of the most that one row takes at any step, given what it takes on the way in.
    pub(crate) fn row_bytes(&self, input_bytes: usize) -> usize {
        let mut sizes = vec![0; self.slot_count];
        self.inputs.iter().for_each(|(_, slot)| sizes[slot.0] = input_bytes.div_ceil(self.inputs.len()));
        let (mut live, mut most) = (sizes.iter().sum::<usize>(), input_bytes);
        for step in &self.steps {
            sizes[step.output.0] = match &step.op {
                Op::Evaluate(expression, schema) => expression
                    .data_type(schema)
                    .ok()
                    .and_then(|result| result.primitive_width())
                    .unwrap_or(USUAL_VALUE_BYTES),
                Op::Probe(_) | Op::Follow(_) | Op::Share(_) | Op::Count(_) => size_of::<u32>(),
                Op::Gather(table, _) | Op::GatherLists(table, _) | Op::GatherRow(table) => {
                    (step.reads().iter().map(Extent::bytes).sum::<u64>() as usize).div_ceil(table.num_rows().max(1))
                }
                _ => 0,
            };
            live += sizes[step.output.0];
            most = most.max(live);
            live -= step.releases.iter().map(|slot| sizes[slot.0]).sum::<usize>();
        }
        most.max(1)
    }

    pub(crate) fn begin(&self, batch: &RecordBatch, counts: &mut Counts) -> Partial {
        counts.rows_in += batch.num_rows() as u64;
        Partial { frame: self.frame(batch), next_step: 0 }
    }

    /// Takes this step, if the batch is at it. One that fails, or multiplies the rows, is left for [`Self::finish`].
    pub(crate) fn advance(&self, partial: &mut Partial, position: usize, counts: &mut Counts) {
        let step = &self.steps[position];
        let is_due = partial.next_step == position && partial.frame.rows > 0 && !matches!(step.op, Op::FanOut(_));
        partial.next_step += usize::from(is_due && step.run(&mut partial.frame, counts).is_ok());
    }

    pub(crate) fn finish(&self, partial: Partial, counts: &mut Counts, emit: Emit<'_>) -> Result<()> {
        self.run_from(partial.next_step, partial.frame, counts, emit)
    }
}
