//! A file job: event files in, and one enriched file for each, or one stream, out.

mod execute;
mod explain;
mod folder;
mod ledger;
mod names;
mod page;
mod place;
mod record;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::FieldRef;
use refmap_ingest::{Hints, Source, SourceFile, find_files};
use refmap_schemas::report::JobReport;
use refmap_store::{Snapshot, Store};

use self::execute::Planned;
pub use self::folder::{Folder, Shard};
use self::ledger::{Ledger, Work};
pub use self::page::report_page;
use self::place::Place;
use self::record::{Record, Run, describe_tables};
use self::writer::Writer;
use crate::events::Events;
use crate::output::Encoding;
use crate::reading::with_best_reading;
use crate::widening::{survey, with_widening};
use crate::{Budget, Diagnosis, Error, Output, Pipeline, Progress, Result, check_match_rates};

pub struct Job<'a> {
    pub pipeline: &'a Pipeline,
    pub snapshot: &'a Snapshot,
    /// Paths, folders, globs and URLs, or `-` for standard input.
    pub inputs: &'a [PathBuf],
    pub budget: Budget,
    pub diagnosis: Diagnosis,
    pub progress: Arc<dyn Progress>,
}

pub struct Outcome {
    /// What this job did.
    pub report: JobReport,
    /// How many inputs had results already.
    pub done_earlier: usize,
    /// All that the folder holds. None while other shards have yet to finish.
    pub folder: Option<JobReport>,
}

/// The tables of the job that was left unfinished in this folder, if this store has them.
/// With those in hand, nothing need be loaded.
pub fn unfinished_snapshot(store: &Store, pipeline: &Pipeline, folder: &Path) -> Result<Option<Snapshot>> {
    let run = Record::open_run(&Place::new(store, folder)?)?.filter(|run| run.pipeline == digest(pipeline));
    Ok(run.and_then(|run| run.pin(store, None).ok()))
}

fn digest(pipeline: &Pipeline) -> String {
    format!("{:016x}", pipeline.digest())
}

impl Job<'_> {
    pub fn stream(&self, output: Output<'_>) -> Result<JobReport> {
        // What has been streamed cannot be redone, so the types are settled first.
        let (start, mut source) = (Instant::now(), self.open_source()?);
        if source.is_sampled() {
            source = survey(&source, self.budget.threads(), &*self.progress)?;
        }
        let planned = self.plan(self.snapshot, &Arc::new(source), None)?;
        let report = self.write_stream(&planned, output)?;
        planned.source.notices().iter().for_each(|notice| self.progress.notice(notice));
        if let left_out @ 1.. = report.rows_rejected + report.rows_unreadable {
            self.progress
                .notice(&format!("{left_out} row(s) were rejected; only a job with an output folder keeps those"));
        }
        check_match_rates(&report.stages).map(|()| self.label(report, self.snapshot, start))
    }

    /// Enriches the inputs that have no results in the folder yet. One that cannot be read is listed in the report,
    /// and stops no other.
    pub fn run(&self, folder: &Folder) -> Result<Outcome> {
        let files = find_files(self.snapshot.store(), self.inputs, Some(&folder.path))?;
        let mut needs_survey = false;
        loop {
            if let Some(outcome) = self.attempt(folder, &files, &mut needs_survey)? {
                return Ok(outcome);
            }
        }
    }

    /// None if the folder's record has changed, so that what is left to do must be decided again.
    fn attempt(&self, folder: &Folder, files: &[SourceFile], needs_survey: &mut bool) -> Result<Option<Outcome>> {
        let (start, store) = (Instant::now(), self.snapshot.store());
        let mut ledger = Ledger::open(store, folder, digest(self.pipeline), files, &*self.progress)?;
        let snapshot = match ledger.open_run() {
            None => self.snapshot.narrow(|name| self.pipeline.mentions(name.as_str())),
            Some(run) => run.pin(store, Some(self.snapshot)).map_err(|_| {
                let hint = "hint: pull them from the store that began it, or start again with --overwrite";
                ledger.place.refuse(format!(
                    "its unfinished job reads the tables of snapshot {}, which this store lacks\n{hint}",
                    run.snapshot
                ))
            })?,
        };
        let (Work { files, pending, earlier, needs_survey: was_surveyed }, done_earlier) =
            (ledger.work(files)?, ledger.done());
        if ledger.used_other_tables(&snapshot) {
            self.progress
                .notice("the tables have changed since the earlier results were made; --overwrite does those again");
        }
        let mut report = JobReport::default();
        if !pending.is_empty() {
            let hints = Hints { earlier, is_lenient: true, ..Hints::default() };
            let mut source = Source::open(files, self.pipeline.read_settings(), hints, self.budget.threads())?;
            if source.is_sampled() && (was_surveyed || *needs_survey) {
                source = survey(&source, self.budget.threads(), &*self.progress)?;
            }
            let enriched = self.enrich(folder, &mut ledger, &snapshot, source, &pending);
            // Running again would meet the same error, so the tables need not wait for that.
            if enriched.as_ref().is_err_and(Error::is_lasting) && folder.shard.is_none() && ledger.has_begun {
                ledger.end()?;
            }
            match enriched? {
                Enriched::Done(done) => report = *done,
                Enriched::Again { is_widened } => {
                    *needs_survey = is_widened;
                    return Ok(None);
                }
            }
        }
        let report = self.label(report, &snapshot, start);
        Ok(Some(Outcome { folder: ledger.conclude(&report)?, report, done_earlier }))
    }

    /// Guessed types that prove too narrow give another attempt, since results of the narrow ones may be committed.
    fn enrich(
        &self,
        folder: &Folder,
        ledger: &mut Ledger<'_>,
        snapshot: &Snapshot,
        source: Source,
        pending: &[(usize, String)],
    ) -> Result<Enriched> {
        let chosen: Vec<usize> = pending.iter().map(|(file, _)| *file).collect();
        let planned = with_widening(source, self.budget.threads(), &*self.progress, |source| {
            self.plan(snapshot, source, Some(&chosen))
        })?;
        let Planned { source, plan, .. } = &planned;
        if folder.shard.is_some() && !plan.is_row_by_row() {
            return Err(Error::Invalid(
                "this query works on all its inputs at once, so it cannot be split into shards".into(),
            ));
        }
        let encoding = Encoding::new(Some(folder.format), plan.schema())?;
        let describe = |field: &FieldRef| (field.name().clone(), field.data_type().to_string());
        let run = Run {
            number: 0,
            pipeline: digest(self.pipeline),
            format: folder.format.extension().into(),
            snapshot: snapshot.manifest().snapshot,
            tables: describe_tables(snapshot),
            events: plan.read_columns().into_iter().map(|column| describe(&source.schema().fields()[column])).collect(),
            output: plan.schema().fields().iter().map(describe).collect(),
            is_surveyed: !source.is_sampled(),
            is_row_by_row: plan.is_row_by_row(),
            shards: folder.shard.map(|shard| (shard.count, source.files().map(SourceFile::location).collect())),
        };
        let Some(run) = ledger.begin(run)? else { return Ok(Enriched::Again { is_widened: !source.is_sampled() }) };
        let snapshot = snapshot.manifest().snapshot.to_string();
        let writer = Writer { place: &ledger.place, source, format: folder.format, encoding: &encoding, run, snapshot };
        let written = self.write_files(&planned, &writer, pending);
        let is_too_narrow = |error: &Error| source.is_sampled() && error.may_be_cured_by_survey(source);
        if written.as_ref().map_or_else(is_too_narrow, |(_, failures)| failures.values().any(is_too_narrow)) {
            return Ok(Enriched::Again { is_widened: true });
        }
        let (mut report, failures) = written?;
        source.notices().iter().for_each(|notice| self.progress.notice(notice));
        let files: Vec<&SourceFile> = source.files().collect();
        report.failed = failures.iter().map(|(&file, error)| (files[file].location(), error.to_string())).collect();
        match failures.into_values().next() {
            Some(only) if files.len() == 1 && ledger.done() == 0 => Err(only),
            _ => Ok(Enriched::Done(Box::new(report))),
        }
    }

    fn label(&self, report: JobReport, snapshot: &Snapshot, start: Instant) -> JobReport {
        let (pipeline, snapshot) =
            (self.pipeline.path().display().to_string(), snapshot.manifest().snapshot.to_string());
        JobReport { pipeline, snapshot, seconds: start.elapsed().as_secs_f64(), ..report }
    }

    fn open_source(&self) -> Result<Source> {
        let files = find_files(self.snapshot.store(), self.inputs, None)?;
        Ok(Source::open(files, self.pipeline.read_settings(), Hints::default(), self.budget.threads())?)
    }

    /// Plans the job for all the source's files, or for the chosen ones.
    fn plan(&self, snapshot: &Snapshot, source: &Arc<Source>, chosen: Option<&[usize]>) -> Result<Planned> {
        let events = |source: &Arc<Source>| {
            chosen.into_iter().fold(Events::of_files(source, self.budget, &self.progress), Events::only)
        };
        let plan = |source: &Arc<Source>| self.pipeline.plan(snapshot, &events(source), self.budget);
        let (source, plan) = with_best_reading(source, &|column| self.pipeline.names(column), &plan)?;
        if let Some(lacking) = plan.needed_columns().into_iter().find(|&column| source.require_column(column).is_err())
        {
            return self.plan(snapshot, &Arc::new(source.failing_files_without(lacking)?), chosen);
        }
        Ok(Planned { events: events(&source), source, plan })
    }
}

enum Enriched {
    Done(Box<JobReport>),
    Again { is_widened: bool },
}
