//! Opens a run, and clears away the results that it replaces.

use arrow::datatypes::DataType;
use refmap_store::{Hold, describe_type};

use super::{Ledger, REPORT, SUCCESS};
use crate::Result;
use crate::job::names::REJECTS;
use crate::job::record::{Columns, Run, end_name, run_name, to_json};

impl Ledger<'_> {
    /// Opens this run, or goes on with an open one like it, and returns its number. None means that the record has
    /// changed, so that the work must be decided again.
    pub fn begin(&mut self, mut run: Run) -> Result<Option<u64>> {
        let is_shard = self.folder.shard.is_some();
        let is_shared = is_shard && self.open_run().is_some();
        let latest = self.record.latest.as_ref().filter(|_| is_shared || !self.record.parts.is_empty());
        let change = latest.and_then(|latest| describe_change(latest, &run));
        if let Some(change) = change.as_ref().filter(|_| is_shared || self.finished_parts().next().is_some()) {
            return Err(self.place.refuse(change));
        }
        let is_alike = |open: &&Run| describe_change(open, &run).is_none() && (!is_shard || open.shards.is_some());
        let continued = self.open_run().filter(is_alike).map(|open| open.number);
        run.number = continued.unwrap_or(self.record.latest.as_ref().map_or(0, |latest| latest.number) + 1);
        self.hold_tables(&run)?;

        let is_widened = change.is_some();
        self.outdated.extend(self.record.parts.extract_if(.., |_| is_widened));
        match continued {
            Some(_) => self.remove_stale(is_shared)?,
            // Shards race to open the run, and only the one that wins may remove anything.
            None if is_shard => {
                if !self.place.write(&run_name(run.number), to_json(&run), true)? {
                    return Ok(None);
                }
                self.remove_stale(is_shared)?;
            }
            None => {
                self.remove_stale(is_shared)?;
                self.place.write(&run_name(run.number), to_json(&run), false)?;
                if self.record.parts.is_empty() {
                    self.record.own_files.iter().try_for_each(|name| self.place.remove(name))?;
                }
            }
        }
        self.has_begun = true;
        Ok((!is_widened).then_some(run.number))
    }

    /// Keeps the run's versions in the store until it ends, even if this process is killed.
    fn hold_tables(&self, run: &Run) -> Result<()> {
        let witnesses = self.place.path_of(&run_name(run.number)).zip(self.place.path_of(&end_name(run.number)));
        let versions = run.tables.values().map(|(version, _)| *version).collect();
        if self.store.exists() {
            self.store.hold(&Hold { owner: self.place.location(), versions, witnesses })?;
        }
        Ok(())
    }

    /// Old results go before new ones arrive, so that no moment shows a mixture.
    fn remove_stale(&self, is_shared: bool) -> Result<()> {
        let outdated = self.outdated.iter().flat_map(|part| part.outputs.keys());
        // The orphans and outdated parts of a shared run may be another shard's, in the making.
        let stale = outdated.chain(&self.record.orphans).filter(|_| !is_shared);
        let summaries = [SUCCESS, REPORT].into_iter().filter(|name| self.record.present.contains_key(*name));
        let removed: Vec<&str> = summaries.chain(stale.map(String::as_str)).collect();
        if !removed.is_empty() {
            removed.iter().try_for_each(|name| self.place.remove(name))?;
            self.place.sync(&["", REJECTS])?;
        }
        Ok(())
    }
}

/// How a run's schema differs from an earlier one's, if it does.
fn describe_change(earlier: &Run, now: &Run) -> Option<String> {
    let differing = |earlier: &Columns, now: &Columns| {
        let column =
            now.iter().find(|column| !earlier.contains(column)).or(earlier.iter().find(|column| !now.contains(column)));
        column.cloned()
    };
    let (name, data_type) =
        differing(&earlier.events, &now.events).or_else(|| differing(&earlier.output, &now.output))?;
    let show =
        |data_type: &str| data_type.parse::<DataType>().map_or(data_type.into(), |data_type| describe_type(&data_type));
    let again = "and start again, in another folder or with --overwrite";
    Some(
        match earlier
            .events
            .iter()
            .chain(&earlier.output)
            .find(|(other, before)| *other == name && *before != data_type)
        {
            Some((_, before)) => format!(
                "`{name}` is {} in its results so far, and would now be {}\nhint: add `types = {{ {name:?} = {:?} }}` under [events], {again}",
                show(before),
                show(&data_type),
                show(&data_type)
            ),
            None => format!(
                "its results so far and the new ones would differ by the column `{name}`\nhint: list `columns` under [output], {again}"
            ),
        },
    )
}
