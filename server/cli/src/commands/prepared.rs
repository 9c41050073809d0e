//! A pipeline, and how to get its tables: what `enrich`, `explain` and `--watch` share.

use std::path::PathBuf;

use anyhow::{Result, bail};
use refmap_engine::{Diagnosis, Folder, Job, Outcome, Pipeline, unfinished_snapshot};
use refmap_schemas::report::JobReport;
use refmap_store::Snapshot;
use uuid::Uuid;

use super::Context;
use super::load::load;
use super::summary::summarize;
use crate::args::{self};
use crate::terminal::count;

pub struct Prepared<'a> {
    pub context: &'a Context,
    pipeline: Pipeline,
    snapshot: Option<Uuid>,
    replace: bool,
    diagnosis: Diagnosis,
}

impl<'a> Prepared<'a> {
    /// Also returns the inputs.
    pub fn new(context: &'a Context, arguments: args::Job, diagnosis: Diagnosis) -> Result<(Self, Vec<PathBuf>)> {
        let args::Job { pipeline, events, snapshot, declared, reading } = arguments;
        let pipeline = Pipeline::open(pipeline, &declared.settings)?.with_read_settings(reading.into());
        Ok((Self { context, pipeline, snapshot, replace: declared.replace, diagnosis }, events))
    }

    /// A job that is taken up again loads nothing.
    pub fn tables(&self, folder: Option<&Folder>) -> Result<Snapshot> {
        let (store, folder) = (&self.context.store, folder.filter(|folder| !folder.overwrite));
        let unfinished =
            folder.map(|folder| unfinished_snapshot(store, &self.pipeline, &folder.path)).transpose()?.flatten();
        Ok(match (unfinished, self.snapshot) {
            (Some(unfinished), Some(id)) if unfinished.manifest().snapshot != id => {
                bail!(
                    "the folder has an unfinished job on another snapshot\nhint: finish it without --snapshot, or pass --overwrite"
                )
            }
            (Some(unfinished), _) => unfinished,
            (None, Some(id)) => store.snapshot_at(id, |name| self.pipeline.mentions(name.as_str()))?,
            (None, None) => load(self.context, self.pipeline.tables()?, false, self.replace)?.0,
        })
    }

    pub fn job<'b>(&'b self, snapshot: &'b Snapshot, inputs: &'b [PathBuf]) -> Job<'b> {
        let Self { context, pipeline, diagnosis, .. } = self;
        Job { pipeline, snapshot, inputs, budget: context.budget, diagnosis: *diagnosis, progress: context.progress() }
    }

    /// Says what was done, and returns the report of the whole folder if there is one yet.
    pub fn write_folder(&self, snapshot: &Snapshot, inputs: &[PathBuf], folder: &Folder) -> Result<JobReport> {
        let terminal = &self.context.terminal;
        let Outcome { report, done_earlier, folder: whole } = self.job(snapshot, inputs).run(folder)?;
        terminal.clear();
        if done_earlier > 0 {
            let again = if report.inputs == 0 { "; --overwrite does them again" } else { "" };
            terminal.inform(&format!("Kept the earlier results of {}{again}", count(done_earlier as u64, "file")));
        }
        if report.inputs > 0 {
            summarize(terminal, &report, Some(&folder.path));
        }
        report.failed.values().for_each(|error| terminal.warn(&format!("error: {error}")));
        if whole.is_none() && report.failed.is_empty() {
            terminal.inform("Other shards have yet to finish");
        }
        Ok(whole.unwrap_or(report))
    }
}
