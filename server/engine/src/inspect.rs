//! What refmap makes of a source, without loading it.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::util::display::array_value_to_string;
use refmap_ingest::{Hints, Source, find_files};
use refmap_schemas::ReadSettings;
use refmap_store::{Store, check_key_type, describe_type};

use crate::identity::hash_rows;
use crate::widening::survey;
use crate::{Budget, Error, Progress, Result};

/// Keys are sought among about this many cells, from the top.
const MAX_CELLS: usize = 16 << 20;
/// Where no column is a key alone, pairs are tried among this many.
const MAX_PAIRED: usize = 8;
const MAX_PROBLEMS: usize = 10;

pub struct Inspection {
    /// Each file's name and format.
    pub files: Vec<(String, String)>,
    pub rows: u64,
    pub columns: Vec<ColumnSummary>,
    /// Columns that are never null, and together never repeat, in the first `rows_sampled`.
    pub keys: Vec<Vec<String>>,
    pub rows_sampled: usize,
    pub problems: Vec<String>,
}

#[derive(Default)]
pub struct ColumnSummary {
    pub name: String,
    pub data_type: String,
    pub nulls: u64,
    /// In the rows sampled.
    pub distinct: usize,
    pub example: String,
    padded: usize,
    hashes: Vec<u64>,
}

pub fn inspect(
    store: &Store,
    patterns: &[String],
    settings: &ReadSettings,
    budget: Budget,
    progress: &dyn Progress,
) -> Result<Inspection> {
    let settings = ReadSettings { max_bad_rows: settings.max_bad_rows.or(Some(1000)), ..settings.clone() };
    let source = Source::open(find_files(store, patterns, None)?, &settings, Hints::default(), budget.threads())?;
    let mut source = Arc::new(survey(&source, budget.threads(), progress)?);
    let mut problems = Vec::new();
    let (rows, mut columns) = loop {
        match summarize(&source, progress) {
            Err(Error::Ingest(ref error @ refmap_ingest::Error::Ambiguous { ref column, .. })) => {
                source = Arc::new(source.with_other_readings([column.clone()])?);
                problems.push(error.to_string());
            }
            summary => break summary?,
        }
    };
    let bad_rows: Vec<_> = (0..source.files().len()).flat_map(|file| source.bad_rows(file)).collect();
    problems.extend(bad_rows.iter().take(MAX_PROBLEMS).map(|row| row.problem.clone()));
    problems
        .extend(bad_rows.len().checked_sub(MAX_PROBLEMS + 1).map(|more| format!("and {} more bad row(s)", more + 1)));
    let padded = columns.iter().filter(|column| column.padded > 0).take(MAX_PROBLEMS);
    problems
        .extend(padded.map(|column| format!("`{}` has {} value(s) with space at an end", column.name, column.padded)));
    problems.extend(source.notices());

    columns.iter_mut().for_each(|column| column.distinct = count_distinct(column.hashes.clone()));
    let rows_sampled = columns.first().map_or(0, |column| column.hashes.len());
    let fields = source.schema().fields().iter();
    let usable =
        columns.iter().zip(fields).filter(|(column, field)| column.nulls == 0 && check_key_type(field).is_ok());
    let keys = candidate_keys(usable.map(|(column, _)| column).collect(), rows_sampled);
    let files = source.formats().map(|(file, format)| (file.name.to_string(), format)).collect();
    Ok(Inspection { files, rows, columns, keys, rows_sampled, problems })
}

fn summarize(source: &Source, progress: &dyn Progress) -> Result<(u64, Vec<ColumnSummary>)> {
    let describe = |(column, field): (usize, &arrow::datatypes::FieldRef)| {
        let spelling = source.spelling(column).map_or(String::new(), |spelling| format!(" ({spelling})"));
        let data_type = format!("{}{spelling}", describe_type(field.data_type()));
        ColumnSummary { name: field.name().clone(), data_type, ..ColumnSummary::default() }
    };
    let (mut rows, mut columns) = (0, source.schema().fields().iter().enumerate().map(describe).collect::<Vec<_>>());
    let all = Vec::from_iter(0..columns.len());
    progress.begin("reading", source.bytes());
    for piece in source.pieces() {
        let piece = piece?;
        piece.read(&all, |batch| {
            for (summary, values) in columns.iter_mut().zip(batch.columns()) {
                summary.nulls += values.logical_null_count() as u64;
                if let Some(row) =
                    (0..values.len()).find(|&row| values.is_valid(row)).filter(|_| summary.example.is_empty())
                {
                    summary.example = array_value_to_string(values, row).unwrap_or_default();
                }
                let text = values.as_string_opt::<i32>().into_iter().flatten().flatten();
                summary.padded += text.filter(|text| text.trim().len() < text.len()).count();
                if rows as usize * all.len() < MAX_CELLS {
                    let hashes = hash_rows(std::slice::from_ref(values), values.len()).unwrap_or(vec![0; values.len()]);
                    summary.hashes.extend(hashes.into_iter().map(|hash| hash as u64));
                }
            }
            rows += batch.num_rows() as u64;
            progress.advance(0, batch.num_rows() as u64)
        })?;
        progress.advance(piece.bytes, 0)?;
    }
    Ok((rows, columns))
}

fn count_distinct(mut hashes: Vec<u64>) -> usize {
    hashes.sort_unstable();
    hashes.dedup();
    hashes.len()
}

fn candidate_keys(mut usable: Vec<&ColumnSummary>, rows: usize) -> Vec<Vec<String>> {
    let single: Vec<_> =
        usable.iter().filter(|column| column.distinct == rows).map(|column| vec![column.name.clone()]).collect();
    if !single.is_empty() {
        return single;
    }
    usable.truncate(MAX_PAIRED);
    let pairs = (0..usable.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    let is_key = |[one, two]: &[&ColumnSummary; 2]| {
        let joined = || one.hashes.iter().zip(&two.hashes).map(|(one, two)| one ^ two.rotate_left(23)).collect();
        one.distinct.saturating_mul(two.distinct) >= rows && count_distinct(joined()) == rows
    };
    let keys = pairs.map(|(first, second)| [usable[first], usable[second]]).filter(is_key);
    keys.map(|pair| pair.map(|column| column.name.clone()).into()).collect()
}
