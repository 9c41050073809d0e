//! Ends a run, and reports on all that the folder holds.

use std::collections::HashSet;

use refmap_schemas::report::{FileReport, JobReport};

use super::{Ledger, REPORT, SUCCESS};
use crate::job::names::REJECTS;
use crate::job::record::{Part, Record, end_name};
use crate::{Result, check_match_rates};

impl Ledger<'_> {
    /// Ends the open run and lets go of its tables, so that a later job starts from the current ones.
    pub fn end(&self) -> Result<()> {
        if let Some(run) = Record::open_run(&self.place)? {
            self.place.sync(&["", REJECTS])?;
            self.place.write(&end_name(run.number), Vec::new(), false)?;
        }
        Ok(self.store.release(&self.place.location())?)
    }

    /// Writes the report and `_SUCCESS`, unless other shards have yet to finish. `own` is what this job did.
    /// Returns the report of the whole folder.
    pub fn conclude(&self, own: &JobReport) -> Result<Option<JobReport>> {
        let record = Record::read(&self.place)?;
        let done: HashSet<&String> = record.parts.iter().flat_map(|part| part.inputs.keys()).collect();
        let shards = record.open().and_then(|run| run.shards.as_ref()).filter(|_| self.folder.shard.is_some());
        let awaited: Vec<&String> =
            shards.map_or_else(|| self.stamps.keys().collect(), |(_, divided)| divided.iter().collect());
        if self.folder.shard.is_some() && !awaited.iter().all(|input| done.contains(input)) {
            // Nothing in object storage could tell this store, later, that the run has ended.
            self.place.path_of("").map_or_else(|| self.store.release(&self.place.location()), |_| Ok(()))?;
            return Ok(None);
        }
        let recent = || record.parts.iter().filter(|part| part.run > record.last_ended);
        if let Err(error) = check_match_rates(&self.summarize(recent(), own).stages) {
            recent().flat_map(|part| part.outputs.keys()).try_for_each(|name| self.place.remove(name))?;
            return self.end().and(Err(error));
        }
        let report = self.summarize(record.parts.iter(), own);
        if own.inputs > 0 || !own.failed.is_empty() || !record.present.contains_key(SUCCESS) || record.open().is_some()
        {
            self.place.write(REPORT, serde_json::to_vec_pretty(&report).map_err(std::io::Error::other)?, false)?;
            self.end()?;
            if own.failed.is_empty() {
                self.place.write(SUCCESS, Vec::new(), false)?;
            }
        }
        Ok(Some(report))
    }

    fn summarize<'p>(&self, parts: impl Iterator<Item = &'p Part>, own: &JobReport) -> JobReport {
        let mut report =
            JobReport { pipeline: own.pipeline.clone(), failed: own.failed.clone(), ..JobReport::default() };
        for Part { inputs, outputs, report: part, .. } in parts {
            report.add(part);
            report.snapshot.clone_from(&part.snapshot);
            report.outputs.extend(
                outputs.keys().filter(|name| !name.starts_with(REJECTS)).map(|name| self.folder.path.join(name)),
            );
            report.files.push(FileReport {
                inputs: inputs.keys().cloned().collect(),
                outputs: outputs.keys().cloned().collect(),
                snapshot: part.snapshot.clone(),
                rows_in: part.rows_in,
                rows_out: part.rows_out,
            });
        }
        for (stage, own) in report.stages.iter_mut().zip(&own.stages) {
            (stage.causes, stage.missed_keys) = (own.causes.clone(), own.missed_keys.clone());
        }
        report
    }
}
