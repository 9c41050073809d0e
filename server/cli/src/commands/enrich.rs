use std::path::PathBuf;

use anyhow::{Result, bail};
use refmap_engine::{Diagnosis, Folder, Job, Outcome, Pipeline, report_page, unfinished_snapshot};
use refmap_schemas::report::JobReport;
use refmap_store::Snapshot;
use uuid::Uuid;

use super::load::load;
use super::summary::summarize;
use super::{Context, misuse, watch};
use crate::args::{self, Enrich, Explain, Format};
use crate::print;
use crate::terminal::count;

/// A pipeline, and how to get its tables.
pub struct Prepared<'a> {
    pub context: &'a Context,
    pipeline: Pipeline,
    snapshot: Option<Uuid>,
    replace: bool,
    diagnosis: Diagnosis,
}

impl<'a> Prepared<'a> {
    /// Also returns the inputs.
    fn new(context: &'a Context, arguments: args::Job, diagnosis: Diagnosis) -> Result<(Self, Vec<PathBuf>)> {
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

    fn job<'b>(&'b self, snapshot: &'b Snapshot, inputs: &'b [PathBuf]) -> Job<'b> {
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

pub fn explain(context: &Context, Explain { row, job }: Explain) -> Result<()> {
    let (prepared, inputs) = Prepared::new(context, job, Diagnosis::default())?;
    let snapshot = prepared.tables(None)?;
    let job = prepared.job(&snapshot, &inputs);
    let text = row.map_or_else(|| job.explain(), |condition| job.trace(&condition))?;
    context.terminal.clear();
    print::line(text.trim_end())
}

pub fn run(context: &Context, arguments: Enrich) -> Result<()> {
    let Enrich { job, out, format, overwrite, append, shard, watch, report: page, report_keys } = arguments;
    let to_folder = |path| match print::file_format(format.unwrap_or(Format::Parquet)) {
        Some(format) => Ok(Folder { path, format, overwrite, append, shard }),
        None => Err(misuse("enrich", "--format table is for the terminal, and cannot go with --out")),
    };
    let folder = out.map(to_folder).transpose()?;
    if page.as_ref().is_some_and(|page| !page.extension().is_some_and(|end| end == "html" || end == "htm")) {
        return Err(misuse("enrich", "--report takes the name of a page to write, such as report.html"));
    }
    let (prepared, inputs) =
        Prepared::new(context, job, Diagnosis { is_thorough: page.is_some(), shows_keys: report_keys })?;
    let snapshot = prepared.tables(folder.as_ref())?;
    let report = match folder {
        Some(folder) if watch => return watch::run(&prepared, snapshot, &inputs, folder),
        Some(folder) => prepared.write_folder(&snapshot, &inputs, &folder)?,
        None => {
            let report = print::to_stdout(
                format,
                || context.terminal.clear(),
                |output| prepared.job(&snapshot, &inputs).stream(output),
            )?;
            context.terminal.clear();
            summarize(&context.terminal, &report, None);
            report
        }
    };
    if let Some(page) = page {
        fs_err::write(&page, report_page(&report))?;
        context.terminal.inform(&format!("Wrote the report {}", page.display()));
    }
    if !report.failed.is_empty() {
        bail!(
            "{} could not be read\nhint: once that is mended, the same command does only those",
            count(report.failed.len() as u64, "file")
        );
    }
    Ok(())
}
