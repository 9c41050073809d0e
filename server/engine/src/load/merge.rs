//! A new version of a table from the current one and a small file of changes.

use std::collections::{HashMap, HashSet};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::DataType;
use refmap_ingest::{Hints, Source, conform_column, find_files};
use refmap_schemas::{ReadSettings, find_name};
use refmap_store::{Store, Table, TableWriter, null_in_any};

use super::checks::{check_against, check_declared};
use super::{LoadOptions, TableRequest};
use crate::identity::{Identity, scan};
use crate::{Error, Progress, Result};

/// A row of changes in which this is true removes its key.
const DELETE_COLUMN: &str = "_delete";

#[derive(Debug, Default)]
pub struct Merged {
    pub added: u64,
    pub replaced: u64,
    pub deleted: u64,
    pub rows: u64,
}

/// Each row of the request's source replaces those that have its key or, if `deletes_all`, only removes them.
/// The result lasts until the table's own source changes.
pub fn merge(
    store: &Store,
    request: &TableRequest,
    deletes_all: bool,
    options: LoadOptions,
    progress: &dyn Progress,
) -> Result<Merged> {
    let name = store.table(request.name.as_str())?.name().clone();
    let _lock = store.lock_tables([&name])?;
    let table = store.table(name.as_str())?;
    table.definition().ok_or_else(|| refmap_store::Error::NoKey(name.clone()))?;
    let identity = Identity::of(&table);
    let changes = read_changes(store, &table, &request.spec.source, &request.spec.reading, deletes_all)?;

    // For each key, whether it is only removed, and whether the table has it.
    let mut keys: HashMap<u128, (bool, bool)> = HashMap::new();
    for (rows, is_deleted) in &changes {
        for (key, is_deleted) in identity.hash(rows)?.into_iter().zip(is_deleted.values()) {
            if keys.insert(key, (is_deleted, false)).is_some_and(|(earlier, _)| earlier != is_deleted) {
                return Err(Error::Refused(
                    "the changes both remove and set one key\nhint: keep one of the two rows".into(),
                ));
            }
        }
    }
    let mut writer = TableWriter::new(store, name.clone(), table.schema(), &table.entry().origin.definition)?;
    progress.begin("merging", table.num_rows() as u64);
    scan(&table, |batch| {
        let is_kept = |key| Some(keys.get_mut(&key).map(|(_, is_present)| *is_present = true).is_none());
        writer.append(&filter_record_batch(&batch, &identity.hash(&batch)?.into_iter().map(is_kept).collect())?)?;
        progress.advance(batch.num_rows() as u64, batch.num_rows() as u64)
    })?;
    for (rows, is_deleted) in &changes {
        writer.append(&filter_record_batch(rows, &arrow::compute::not(is_deleted)?)?)?;
    }
    let sealed = writer.seal(table.entry().origin.clone()).map_err(|error| match error {
        refmap_store::Error::Unindexable { problem, hint, .. } => {
            Error::Refused(format!("once merged, {problem}\nhint: {hint}"))
        }
        other => other.into(),
    })?;
    check_declared(store, &name, &sealed, options.budget)?;
    if !options.force {
        check_against(store, &name, table.entry(), &sealed)?;
    }
    let count = |wanted: (bool, bool)| keys.values().filter(|&&key| key == wanted).count() as u64;
    let (added, replaced, deleted) = (count((false, false)), count((false, true)), count((true, true)));
    let merged = Merged { added, replaced, deleted, rows: sealed.entry().rows };
    store.publish(vec![sealed]).map(|_| merged).map_err(Into::into)
}

/// Batches in the table's own types, each with which of its rows are removals.
fn read_changes(
    store: &Store,
    table: &Table,
    patterns: &[String],
    settings: &ReadSettings,
    deletes_all: bool,
) -> Result<Vec<(RecordBatch, BooleanArray)>> {
    let fields = table.schema().fields();
    let is_exact = |data_type: &DataType| data_type.is_string() || data_type.is_decimal();
    let text = fields.iter().filter(|field| is_exact(field.data_type())).map(|field| field.name().clone()).collect();
    let hints = Hints { text, ..Hints::default() };
    let source =
        Source::open(find_files(store, patterns, None)?, settings, hints, 1)?.survey_all(1, |_| Ok::<_, Error>(()))?;
    let names: Vec<&str> = source.schema().fields().iter().map(|field| field.name().as_str()).collect();
    let find = |name: &str| find_name("column", name, names.iter().copied()).ok();
    let (flag, positions): (_, Vec<_>) = (find(DELETE_COLUMN), fields.iter().map(|field| find(field.name())).collect());
    let known: HashSet<usize> = positions.iter().flatten().copied().chain(flag).collect();
    let mismatch =
        |problem: String| Err(Error::Refused(format!("{problem}\nhint: changes have the columns of the table")));
    if let Some(extra) = (0..names.len()).find(|column| !known.contains(column) && !deletes_all) {
        return mismatch(format!("`{}` has no column `{}`", table.name(), names[extra]));
    }
    let is_needed = |column: &usize| !deletes_all || table.indexed_columns().contains(column);
    if let Some(missing) = (0..fields.len()).filter(is_needed).find(|&column| positions[column].is_none()) {
        return mismatch(format!("the changes have no column `{}`", fields[missing].name()));
    }
    known.iter().try_for_each(|&column| source.require_column(column))?;

    let mut changes = Vec::new();
    for piece in source.pieces() {
        let (piece, mut rows_before) = (piece?, 0);
        piece.read(&Vec::from_iter(0..names.len()), |batch| {
            let (rows, place) = (batch.num_rows(), |row| piece.place(rows_before + row));
            let conform = |position: Option<usize>, to: &DataType| match position {
                Some(position) => conform_column(batch.column(position), names[position], to, None, &place),
                None => Ok(arrow::array::new_null_array(to, rows)),
            };
            let columns = positions.iter().zip(fields).map(|(&position, field)| conform(position, field.data_type()));
            let columns = columns.collect::<Result<Vec<ArrayRef>, _>>()?;
            let key: Vec<ArrayRef> = table.key_columns().iter().map(|&column| columns[column].clone()).collect();
            if let Some(row) = null_in_any(&key).and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
                return Err(Error::Refused(format!("{}: the key is null, so the row changes no other", place(row))));
            }
            let flags = conform(flag, &DataType::Boolean)?;
            let is_deleted = flags.as_boolean().iter().map(|flag| Some(deletes_all || flag == Some(true))).collect();
            let nullable = fields.iter().zip(columns).map(|(field, column)| (field.name(), column, true));
            changes.push((RecordBatch::try_from_iter_with_nullable(nullable)?, is_deleted));
            rows_before += rows;
            Ok(())
        })?;
    }
    Ok(changes)
}
