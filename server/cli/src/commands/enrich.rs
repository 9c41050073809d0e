use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use indicatif::HumanCount;
use refmap_engine::{Destination, Job, JobReport, Pipeline, StageKind, StageReport};
use refmap_store::Snapshot;

use super::load::load;
use super::{Context, misuse};
use crate::args::{self, Enrich, Format};
use crate::print;
use crate::terminal::{count, rate};

const MAX_SUBJECT_CHARS: usize = 48;

struct Prepared {
    pipeline: Pipeline,
    snapshot: Snapshot,
    inputs: Vec<PathBuf>,
}

impl Prepared {
    fn new(context: &Context, arguments: args::Job) -> Result<Self> {
        let args::Job { pipeline, events, declared, reading } = arguments;
        let pipeline = Pipeline::open(pipeline, &declared.settings)?.with_read_settings(reading.into());
        let (snapshot, _) = load(context, pipeline.tables()?, false, declared.replace)?;
        Ok(Self { pipeline, snapshot, inputs: events })
    }

    fn job(&self, context: &Context) -> Job<'_> {
        let Self { pipeline, snapshot, inputs } = self;
        Job { pipeline, snapshot, inputs, threads: context.threads, progress: context.terminal.clone() }
    }
}

pub fn explain(context: &Context, arguments: args::Job) -> Result<()> {
    let plan = Prepared::new(context, arguments)?.job(context).explain()?;
    context.terminal.clear();
    print::line(plan.trim_end())
}

pub fn run(context: &Context, arguments: Enrich) -> Result<()> {
    let Enrich { job, out, format, overwrite } = arguments;
    let to_folder = |path| match print::file_format(format.unwrap_or(Format::Parquet)) {
        Some(format) => Ok(Destination::Folder { path, format, overwrite }),
        None => Err(misuse("enrich", "--format table is for the terminal, and cannot go with --out")),
    };
    let folder = out.clone().map(to_folder).transpose()?;
    let prepared = Prepared::new(context, job)?;
    let (job, start) = (prepared.job(context), Instant::now());
    let report = match folder {
        Some(folder) => job.run(folder)?,
        None => print::to_stdout(format, || context.terminal.clear(), |output| job.run(Destination::Stream(output)))?,
    };
    let seconds = start.elapsed().as_secs_f64();
    context.terminal.clear();

    let (events, files) = (count(report.rows_in, "event"), count(report.inputs as u64, "file"));
    context.terminal.inform(&format!(
        "Enriched {events} from {files} in {seconds:.2}s ({})",
        rate(report.rows_in as f64 / seconds)
    ));
    stage_lines(&report).iter().for_each(|line| context.terminal.inform(line));
    let place = out.map_or(String::new(), |out| {
        format!(" to {} in {}", count(report.outputs.len() as u64, "file"), out.display())
    });
    context.terminal.inform(&format!("Wrote {}{place}", count(report.rows_out, "row")));
    for stage in
        report.stages.iter().filter(|stage| stage.kind == StageKind::Lookup && stage.rows > 0 && stage.passed == 0)
    {
        context.terminal.warn(&format!("warning: stage {} (lookup {}) matched no rows", stage.number, stage.subject));
    }
    Ok(())
}

fn stage_lines(report: &JobReport) -> Vec<String> {
    let subject = |stage: &StageReport| -> String {
        stage.subject.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MAX_SUBJECT_CHARS).collect()
    };
    let width = report.stages.iter().map(|stage| subject(stage).chars().count()).max().unwrap_or(0);
    let line = |stage: &StageReport| {
        // Rounded down, so that 100% means every row.
        let share = (1000.0 * stage.passed as f64 / stage.rows.max(1) as f64).floor() / 10.0;
        let outcome = if stage.kind == StageKind::Lookup { "matched" } else { "kept   " };
        let (number, verb, subject) = (stage.number, stage.kind.verb(), subject(stage));
        format!(
            "{number:>4}. {verb} {subject:<width$}  {share:>5.1}% {outcome}  {} of {}",
            HumanCount(stage.passed),
            HumanCount(stage.rows)
        )
    };
    report.stages.iter().map(line).collect()
}
