//! What is done about the rows that a lookup does not match: counting and blaming them, rejecting them, or failing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{FilterBuilder, take};
use arrow::datatypes::{SchemaRef, UInt32Type};
use arrow::util::display::array_value_to_string;
use refmap_store::{ForeignKey, Table, null_in_any};

use super::counts::Tally;
use crate::function::true_bits;
use crate::{Error, Result};

/// The most missed probes that one batch adds to a sample.
const SAMPLE_ROWS: usize = 512;

/// Counts the outcome of a lookup. Its inputs are the row ids, the probe's parts, the blame of each earlier lookup
/// that feeds them and, last, which rows took part, if not all did.
#[derive(Clone)]
pub(super) struct Count {
    pub number: u32,
    pub parts: usize,
    /// If set, row ids of its table stand for the parts, which are then gathered only for a sample.
    pub foreign_key: Option<ForeignKey>,
    pub is_conditional: bool,
}

impl Count {
    /// If asked, returns the blame: for each miss the number of the first stage that caused it, and else zero.
    pub fn run(&self, inputs: &[ArrayRef], tally: &mut Tally, samples: bool, blames: bool) -> Result<Option<ArrayRef>> {
        let (found, rows) = (&inputs[0], inputs[0].len());
        let (parts, rest) = inputs[1..].split_at(self.parts);
        let (earlier, condition) = rest.split_at(rest.len() - usize::from(self.is_conditional));
        let mut blame = vec![0; if blames { rows } else { 0 }];
        tally.counts.matched += (rows - found.null_count()) as u64;
        if let Some(hits) = found.nulls() {
            let mut missed = !hits.inner();
            if let Some(taking_part) = condition.first().map(true_bits) {
                tally.counts.skipped += (rows - taking_part.count_set_bits()) as u64;
                missed = &missed & &taking_part;
            }
            if let Some(known) = self.null_keys(parts)? {
                self.count_null_keys(&(&missed & &!known.inner()), earlier, &mut blame, tally);
                missed = &missed & known.inner();
            }
            if blames {
                missed.set_indices().for_each(|row| blame[row] = self.number);
            }
            if samples && missed.count_set_bits() > 0 {
                let stride = missed.count_set_bits().div_ceil(SAMPLE_ROWS);
                let picked = UInt32Array::from_iter_values(missed.set_indices_u32().step_by(stride));
                tally.samples.push(self.keys_at(parts, &picked)?);
            }
        }
        Ok(blames.then(|| Arc::new(UInt32Array::from(blame)) as _))
    }

    fn null_keys(&self, parts: &[ArrayRef]) -> Result<Option<NullBuffer>> {
        Ok(self
            .foreign_key
            .as_ref()
            .map_or_else(|| Ok(null_in_any(parts)), |key| key.nulls(parts[0].as_primitive()))?)
    }

    fn keys_at(&self, parts: &[ArrayRef], picked: &UInt32Array) -> Result<Vec<ArrayRef>> {
        let taken = parts.iter().map(|part| take(part, picked, None)).collect::<Result<Vec<_>, _>>()?;
        Ok(if let Some(key) = &self.foreign_key { key.gather(taken[0].as_primitive())? } else { taken })
    }

    fn count_null_keys(&self, null_keys: &BooleanBuffer, earlier: &[ArrayRef], blame: &mut [u32], tally: &mut Tally) {
        let earlier: Vec<&[u32]> =
            earlier.iter().map(|blame| &blame.as_primitive::<UInt32Type>().values()[..]).collect();
        // By the stage to blame, where zero stands for none. The wrap sorts that last, without a branch.
        let mut counts = vec![0; self.number as usize + 1];
        for row in null_keys.set_indices() {
            let stage =
                earlier.iter().fold(u32::MAX, |first, blame| first.min(blame[row].wrapping_sub(1))).wrapping_add(1);
            counts[stage as usize] += 1;
            blame.get_mut(row).into_iter().for_each(|blame| *blame = if stage == 0 { self.number } else { stage });
        }
        tally.counts.null_keys += counts[0];
        for (stage, rows) in (0..).zip(counts).skip(1).filter(|(_, rows)| *rows > 0) {
            *tally.missed_earlier.entry(stage).or_default() += rows;
        }
    }
}

/// A value for a message.
pub(crate) fn show(values: &ArrayRef, row: usize) -> Result<String> {
    Ok(match array_value_to_string(values, row)? {
        _ if values.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "null".into(),
        text if refmap_store::plain_type(values.data_type()).is_string() => format!("{text:?}"),
        text => text,
    })
}

pub(super) fn fail_on_miss(table: &Table, is_missed: &ArrayRef, parts: &[ArrayRef]) -> Result<()> {
    let Some(row) = true_bits(is_missed).set_indices().next() else { return Ok(()) };
    let shown =
        table.probe_names().into_iter().zip(parts).map(|(name, part)| Ok(format!("{name} = {}", show(part, row)?)));
    let probe = shown.collect::<Result<Vec<_>>>()?.join(", ");
    Err(Error::Unmatched(format!("no row of `{}` matches {probe}, and `on_miss` is \"fail\"", table.address())))
}

/// Sets missed events aside. Its inputs are which rows missed, the probe's parts, and the events' own columns.
#[derive(Clone)]
pub(super) struct Reject {
    pub stage: String,
    pub parts: usize,
    /// The events' columns, and then the stage and the reason.
    pub schema: SchemaRef,
}

impl Reject {
    pub fn run(&self, inputs: &[ArrayRef]) -> Result<Option<RecordBatch>> {
        let missed = BooleanArray::from(true_bits(&inputs[0]));
        if !missed.has_true() {
            return Ok(None);
        }
        let (parts, events) = inputs[1..].split_at(self.parts);
        let (known, filter) = (null_in_any(parts), FilterBuilder::new(&missed).optimize().build());
        let reason = |row| if known.as_ref().is_some_and(|known| known.is_null(row)) { "null key" } else { "no match" };
        let mut columns = events.iter().map(|column| filter.filter(column)).collect::<Result<Vec<_>, _>>()?;
        columns.push(Arc::new(StringArray::new_repeated(&self.stage, filter.count())));
        columns.push(Arc::new(StringArray::from_iter_values(
            missed.values().set_indices().map(reason).collect::<Vec<_>>(),
        )));
        Ok(Some(RecordBatch::try_new(self.schema.clone(), columns)?))
    }
}
