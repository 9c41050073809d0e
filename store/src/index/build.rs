//! Builds all the parts of one index.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use refmap_schemas::{Duplicates, FileEntry, IndexKind, IndexSpec};

use super::equality::{MAX_KEY_PARTS, Tuning, build_key_index};
use super::members::write_members;
use super::ordered::{build_order_index, check_order_types};
use super::repeats::Repeats;
use super::{KEY_FILE, MEMBERS_FILE, ORDER_FILE, column_positions};
use crate::{Error, Result, check_key_type};

/// The files of an index, not yet synced.
pub(crate) struct Built {
    pub files: BTreeMap<String, (FileEntry, fs_err::File)>,
    /// The rows that a lookup can give, if its rule for duplicates hides some.
    pub kept: Option<BooleanBuffer>,
}

/// Checks a definition against a table's columns, and spells its names as they do.
pub(crate) fn resolve_index(definition: &IndexSpec, schema: &Schema) -> Result<IndexSpec> {
    let empty = definition.is_empty().then_some("an index needs `key`, `asof`, `range`, `cidr` or `prefix`");
    if let Some(problem) = definition.problem().or(empty) {
        return Err(Error::Setting(problem.into()));
    }
    let columns = column_positions(definition, schema)?;
    let mut seen = HashSet::new();
    if let Some(&column) = columns.iter().find(|&&column| !seen.insert(column) || seen.len() > MAX_KEY_PARTS) {
        let problem = format!("an index names up to {MAX_KEY_PARTS} columns, each once");
        return Err(Error::UnusableKey { column: schema.field(column).name().clone(), problem });
    }
    let (key, ordered) = columns.split_at(definition.key.len());
    key.iter().try_for_each(|&column| check_key_type(schema.field(column)))?;
    ordered.iter().try_for_each(|&column| check_order_types(definition.kind(), schema.field(column)))?;
    let mut resolved = definition.clone();
    resolved.columns_mut().zip(columns).for_each(|(name, column)| name.clone_from(schema.field(column).name()));
    Ok(resolved)
}

/// `number` tells its files from those of the table's other indexes.
pub(crate) fn build_index(
    directory: &Path,
    number: usize,
    table: &RecordBatch,
    definition: &IndexSpec,
    tuning: &Tuning,
) -> Result<Built> {
    let columns = column_positions(definition, table.schema_ref())?;
    let key = &columns[..definition.key.len()];
    let mut files = BTreeMap::new();
    let mut write = |extension: &str, build: &mut dyn FnMut(&Path) -> Result<_>| {
        let name = format!("{number}.{extension}");
        build(&directory.join(&name)).map(|file| drop(files.insert(name, file)))
    };
    let mut index_key = |repeats: &mut Repeats<'_>| {
        let mut build =
            |path: &Path| build_key_index(path, table, key, &definition.normalize, tuning, &mut |r| repeats.settle(r));
        if key.is_empty() { Ok(()) } else { write(KEY_FILE, &mut build) }
    };
    let rule = definition.tie_rule();
    let mut repeats = Repeats::new(directory, table, rule)?;
    if definition.kind() == IndexKind::Equality {
        index_key(&mut repeats)?;
    } else {
        let mut groups = Repeats::new(directory, table, Duplicates::First)?;
        index_key(&mut groups)?;
        let leaders = groups.finish(key)?;
        write(ORDER_FILE, &mut |path| {
            build_order_index(directory, path, table, definition, &columns, leaders.as_deref(), &mut repeats)
        })?;
    }
    let leaders = repeats.finish(&columns)?;
    if rule == Duplicates::All {
        write(MEMBERS_FILE, &mut |path| write_members(directory, path, table.num_rows(), leaders.as_deref()))?;
    }
    let kept = leaders
        .filter(|_| rule != Duplicates::All)
        .map(|leaders| BooleanBuffer::collect_bool(leaders.len(), |row| leaders[row] as usize == row));
    Ok(Built { files, kept })
}
