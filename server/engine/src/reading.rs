//! Finds the reading of some text files under which a plan works. `upper(id)` should not fail on the day when every
//! id happens to be digits.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use refmap_ingest::Source;

use crate::{Error, Result};

const MAX_READINGS: usize = 200;

/// Gives a plan, and the guessed columns that it needs read in their other way.
type Planner<'a, T> = &'a dyn Fn(&Arc<Source>) -> Result<(T, BTreeSet<String>)>;

/// Says whether the plan's SQL may name a column.
type IsNamed<'a> = &'a dyn Fn(&str) -> bool;

pub(crate) fn with_best_reading<T>(
    source: &Arc<Source>,
    is_named: IsNamed<'_>,
    plan: Planner<'_, T>,
) -> Result<(Arc<Source>, T)> {
    let other = match plan(source) {
        Ok((planned, text_columns)) if text_columns.is_empty() => return Ok((source.clone(), planned)),
        Ok((_, text_columns)) => Arc::new(source.with_other_readings(text_columns)?),
        Err(error) => reread(source, &error, is_named, plan, &mut (0..MAX_READINGS)).ok_or(error)?,
    };
    with_best_reading(&other, is_named, plan)
}

/// A reading under which planning succeeds, though with the guessed types it gave `error`.
fn reread<T>(
    source: &Source,
    error: &Error,
    is_named: IsNamed<'_>,
    plan: Planner<'_, T>,
    attempts: &mut Range<usize>,
) -> Option<Arc<Source>> {
    let message = error.to_string();
    let wants_text = match error.root() {
        Error::Sql(_) => ["String", "Utf8", "LIKE"].iter().any(|word| message.contains(word)),
        Error::Store(refmap_store::Error::ProbeType { key, .. }) => key == "text",
        _ => false,
    };
    let is_suspect = |&column: &usize| wants_text && is_named(source.schema().field(column).name());
    for other in (0..source.schema().fields().len()).filter(is_suspect).filter_map(|column| {
        let name = source.schema().field(column).name().clone();
        (source.is_guessed(column) || source.is_blank(column)).then(|| source.with_other_readings([name]).ok())?
    }) {
        attempts.next()?;
        let other = Arc::new(other);
        let found = match plan(&other) {
            Ok(_) => Some(other),
            Err(next) if next.to_string() != message => reread(&other, &next, is_named, plan, attempts),
            Err(_) => None,
        };
        if found.is_some() {
            return found;
        }
    }
    None
}
