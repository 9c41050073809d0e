//! The keys that were added, removed and changed between two versions of a table.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use refmap_ingest::BATCH_ROWS;
use refmap_store::{Table, describe_type};

use crate::identity::{Identity, hash_rows, scan};
use crate::{Error, Output, Result};

#[derive(Debug, Default)]
pub struct Diff {
    pub added: usize,
    pub removed: usize,
    pub changed: usize,
    /// Columns that were added, removed or given another type.
    pub notes: Vec<String>,
}

/// A column of both versions: where it is in the old and the new, and the type to compare it in.
type Shared = ([usize; 2], DataType);

/// Writes a row for each key that differs: `_change`, the key, and which `_columns` changed.
/// Without a key, each row is its own.
pub fn diff(old: &Table, new: &Table, output: Output<'_>) -> Result<Diff> {
    let (mut shared, mut notes): (Vec<Shared>, _) = (Vec::new(), Vec::new());
    for (column, field) in new.schema().fields().iter().enumerate() {
        let Ok(before) = old.column_position(field.name()) else {
            notes.push(format!("the column `{}` was added", field.name()));
            continue;
        };
        let (from, to) = (old.schema().field(before).data_type(), field.data_type());
        notes.extend(
            (from != to)
                .then(|| format!("`{}` changed from {} to {}", field.name(), describe_type(from), describe_type(to))),
        );
        let common = refmap_ingest::common_type(from, to).unwrap_or(DataType::Utf8);
        shared.push(([before, column], common));
    }
    let lost = old.schema().fields().iter().filter(|field| new.column_position(field.name()).is_err());
    notes.extend(lost.map(|field| format!("the column `{}` was removed", field.name())));
    let is_key = |([_, column], _): &Shared| new.definition().is_none() || new.indexed_columns().contains(column);
    let (key, values): (Vec<Shared>, Vec<Shared>) = shared.into_iter().partition(is_key);
    if key.len() < new.indexed_columns().len() {
        return Err(Error::Invalid("the old version lacks a column of the new one's key".into()));
    }

    let versions = [old, new];
    let [before, after] = [0, 1].map(|side| digests(versions[side], side, &key, &values));
    let (before, after) = (before?, after?);
    let (mut removed, mut added, mut changed) = (Vec::new(), Vec::new(), Vec::new());
    let mut earlier = before.iter().peekable();
    for now in &after {
        removed.extend(std::iter::from_fn(|| earlier.next_if(|then| then.key < now.key)).map(|then| [then.row, 0]));
        match earlier.next_if(|then| then.key == now.key) {
            Some(then) => changed.extend((then.values != now.values).then_some([then.row, now.row])),
            None => added.push([0, now.row]),
        }
    }
    removed.extend(earlier.map(|then| [then.row, 0]));

    let text = |name| Field::new(name, DataType::Utf8, true);
    let key_fields = key
        .iter()
        .map(|([_, column], data_type)| Field::new(new.schema().field(*column).name(), data_type.clone(), true));
    let schema = Arc::new(Schema::new(
        [text("_change")].into_iter().chain(key_fields).chain([text("_columns")]).collect::<Vec<_>>(),
    ));
    let gather = |([before, after], data_type): &Shared, side: usize, rows: &[[u32; 2]]| -> Result<ArrayRef> {
        let rows = UInt32Array::from_iter_values(rows.iter().map(|rows| rows[side]));
        Ok(cast(&versions[side].gather([*before, *after][side], &rows)?, data_type)?)
    };
    let describe = |(change, rows): (&str, &[[u32; 2]])| {
        let mut names = vec![Vec::new(); rows.len()];
        for column in values.iter().filter(|_| change == "changed") {
            let [before, after] = [0, 1].map(|side| hash_rows(&[gather(column, side, rows)?], rows.len()));
            let differing =
                before?.into_iter().zip(after?).zip(&mut names).filter(|((before, after), _)| before != after);
            differing.for_each(|(_, names)| names.push(new.schema().field(column.0[1]).name().as_str()));
        }
        let names: StringArray = names.iter().map(|names| (!names.is_empty()).then(|| names.join(", "))).collect();
        let mut columns: Vec<ArrayRef> = vec![Arc::new(StringArray::new_repeated(change, rows.len())), Arc::new(names)];
        let keys = key.iter().map(|column| gather(column, usize::from(change != "removed"), rows));
        columns.splice(1..1, keys.collect::<Result<Vec<_>>>()?);
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    };
    [&mut added, &mut removed, &mut changed].into_iter().for_each(|rows| rows.sort_unstable());
    let changes = [("added", &added), ("removed", &removed), ("changed", &changed)];
    let batches =
        changes.into_iter().flat_map(|(change, rows)| rows.chunks(BATCH_ROWS / 8).map(move |rows| (change, rows)));
    output.write_all(&schema, batches.map(describe))?;
    Ok(Diff { added: added.len(), removed: removed.len(), changed: changed.len(), notes })
}

/// One key, the first row that has it, and the sum of the hashes of all its rows' other columns.
struct Digest {
    key: u128,
    values: u64,
    row: u32,
}

/// In the order of their keys.
fn digests(table: &Table, side: usize, key: &[Shared], values: &[Shared]) -> Result<Vec<Digest>> {
    let identity =
        |columns: &[Shared]| Identity::new(columns.iter().map(|(at, kind)| (at[side], kind.clone())).collect(), &[]);
    let (key, values, mut digests) = (identity(key), identity(values), Vec::with_capacity(table.num_rows()));
    scan(table, |batch| {
        let rows = key.hash(&batch)?.into_iter().zip(values.hash(&batch)?).zip(digests.len() as u32..);
        // Never zero, so that a repeated row counts.
        digests.extend(rows.map(|((key, values), row)| Digest { key, values: values as u64 | 1, row }));
        Ok(())
    })?;
    digests.sort_unstable_by_key(|digest| (digest.key, digest.row));
    digests.dedup_by(|later, first| {
        first.values = first.values.wrapping_add(if later.key == first.key { later.values } else { 0 });
        later.key == first.key
    });
    Ok(digests)
}
