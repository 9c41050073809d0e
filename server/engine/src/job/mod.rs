//! A file job: event files in, and one enriched file for each, or one stream, out.

mod folder;
mod writer;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use refmap_ingest::{Hints, Source};
use refmap_store::{Lease, Snapshot};

use self::folder::{Folder, output_names};
use self::writer::Writer;
use crate::events::Events;
use crate::load::find_inputs;
use crate::output::{Encoding, Sink};
use crate::pipeline::Plan;
use crate::program::Counts;
use crate::sql::{FILE_SHIFT, Query};
use crate::widening::{survey, with_widening};
use crate::{Error, Format, Output, Pipeline, Progress, Result, StageReport};

/// Below this, building dictionaries of whole tables would cost more than it saves.
const SMALL_JOB_BYTES: u64 = 1 << 20;

const MAX_READINGS: usize = 200;

pub enum Destination<'a> {
    Folder {
        path: PathBuf,
        format: Format,
        /// Remove an earlier job's results that this one would not replace.
        overwrite: bool,
    },
    Stream(Output<'a>),
}

pub struct Job<'a> {
    pub pipeline: &'a Pipeline,
    pub snapshot: &'a Snapshot,
    /// Paths, folders and globs, or `-` for standard input.
    pub inputs: &'a [PathBuf],
    pub threads: usize,
    pub progress: Arc<dyn Progress>,
}

#[derive(Debug, Default)]
pub struct JobReport {
    pub inputs: usize,
    pub rows_in: u64,
    pub rows_out: u64,
    pub stages: Vec<StageReport>,
    pub outputs: Vec<PathBuf>,
}

impl Job<'_> {
    pub fn run(&self, destination: Destination<'_>) -> Result<JobReport> {
        match destination {
            Destination::Stream(output) => {
                // What has been streamed cannot be redone, so the types are settled first.
                let (mut source, _scratch) = self.open(None)?;
                if source.is_sampled() {
                    source = survey(&source, self.threads, &*self.progress)?;
                }
                let (source, plan) = self.plan(&Arc::new(source))?;
                let encoding = Encoding::new(output.format(), plan.schema())?;
                let writer = Writer::Stream(Sink::new(output, &encoding)?);
                self.execute(&source, &plan, &encoding, writer)
            }
            Destination::Folder { path, format, overwrite } => {
                let (source, _scratch) = self.open(Some(&path))?;
                with_widening(source, self.threads, &*self.progress, |source| {
                    let (source, plan) = self.plan(source)?;
                    let encoding = Encoding::new(Some(format), plan.schema())?;
                    let outputs = match &plan {
                        Plan::Query(query) if !query.is_row_by_row() => {
                            vec![(format!("result.{}", format.extension()), source.files().collect())]
                        }
                        _ => output_names(source.files(), format)
                            .into_iter()
                            .zip(source.files().map(|file| vec![file]))
                            .collect(),
                    };
                    let writer = Writer::files(Folder::open(&path, outputs, overwrite)?, format, &encoding);
                    self.execute(&source, &plan, &encoding, writer)
                })
            }
        }
    }

    /// Checks the pipeline against the inputs, and describes its plan and its output.
    pub fn explain(&self) -> Result<String> {
        let (source, _scratch) = self.open(None)?;
        with_widening(source, self.threads, &*self.progress, |source| {
            let (source, plan) = self.plan(source)?;
            plan.explain(&self.events(&source))
        })
    }

    fn open(&self, output_folder: Option<&std::path::Path>) -> Result<(Source, Option<Lease>)> {
        let (files, scratch) = find_inputs(self.snapshot.store(), self.inputs, output_folder)?;
        Ok((Source::open(files, self.pipeline.read_settings(), Hints::default(), self.threads)?, scratch))
    }

    fn events(&self, source: &Arc<Source>) -> Events {
        Events::Files { source: source.clone(), progress: self.progress.clone() }
    }

    /// Plans the job, and again if that shows columns which should have been read as text.
    fn plan(&self, source: &Arc<Source>) -> Result<(Arc<Source>, Plan)> {
        let (plan, text_columns) = match self.pipeline.plan(self.snapshot, &self.events(source), self.threads) {
            Err(error) if matches!(error.root(), Error::Sql(_)) => {
                return self
                    .reread(source, &error, &mut (0..MAX_READINGS))
                    .map_or(Err(error), |source| self.plan(&source));
            }
            planned => planned?,
        };
        if !text_columns.is_empty() {
            return self.plan(&Arc::new(source.with_text_columns(text_columns)?));
        }
        plan.needed_columns().into_iter().try_for_each(|column| source.require_column(column))?;
        Ok((source.clone(), plan))
    }

    /// A reading of the events under which the pipeline plans, though with the guessed types it gave `error`.
    /// `upper(id)` should not fail on the day when every id happens to be digits.
    fn reread(&self, source: &Source, error: &Error, attempts: &mut Range<usize>) -> Option<Arc<Source>> {
        let message = error.to_string();
        let wants_text = ["String", "Utf8", "LIKE"].iter().any(|word| message.contains(word));
        let is_suspect = |&column: &usize| wants_text && self.pipeline.names(source.schema().field(column).name());
        for other in (0..source.schema().fields().len())
            .filter(is_suspect)
            .filter_map(|column| source.with_other_reading(column))
        {
            attempts.next()?;
            let other = Arc::new(other);
            let found = match self.pipeline.plan(self.snapshot, &self.events(&other), self.threads) {
                Ok(_) => Some(other),
                Err(next) if next.to_string() != message => self.reread(&other, &next, attempts),
                Err(_) => None,
            };
            if found.is_some() {
                return found;
            }
        }
        None
    }

    fn execute(
        &self,
        source: &Arc<Source>,
        plan: &Plan,
        encoding: &Encoding,
        mut writer: Writer<'_>,
    ) -> Result<JobReport> {
        self.progress.begin("enriching", source.bytes());
        let mut report = match plan {
            Plan::Program { program, columns } => {
                let repays_dictionaries = encoding.takes_dictionaries() && source.bytes() > SMALL_JOB_BYTES;
                let shared = repays_dictionaries.then(|| program.with_dictionaries()).transpose()?;
                let mut append = |file, chunk| writer.append(file, chunk);
                let (running, mut counts) = (shared.as_ref().unwrap_or(program), Counts::default());
                let mut count = |piece: &Counts| {
                    counts.add(piece);
                    Ok(())
                };
                self.events(source).run(columns, running, encoding, self.threads, &mut append, &mut count)?;
                JobReport {
                    rows_in: counts.rows_in,
                    rows_out: counts.rows_out,
                    stages: program.report(&counts),
                    ..JobReport::default()
                }
            }
            Plan::Query(query) => write_query(query, encoding, &mut writer, &*self.progress)?,
        };
        report.inputs = source.files().len();
        report.outputs = writer.finish(self.snapshot.manifest().snapshot.to_string())?;
        source.notices().iter().for_each(|notice| self.progress.notice(notice));
        Ok(report)
    }
}

fn write_query(
    query: &Query,
    encoding: &Encoding,
    writer: &mut Writer<'_>,
    progress: &dyn Progress,
) -> Result<JobReport> {
    query.unindexed_joins().for_each(|reason| progress.notice(&reason));
    let (mut encoder, mut output, mut rows_out) = (encoding.encoder(), 0, 0);
    for batch in query.numbered_batches(progress)? {
        for (file, part) in split_by_file(batch?, query.is_row_by_row()) {
            if file != output {
                encoder.flush()?.map_or(Ok(()), |chunk| writer.append(output, chunk))?;
                output = file;
            }
            rows_out += part.num_rows() as u64;
            encoder.write(part)?.map_or(Ok(()), |chunk| writer.append(output, chunk))?;
        }
    }
    encoder.flush()?.map_or(Ok(()), |chunk| writer.append(output, chunk))?;
    Ok(JobReport { rows_in: query.events_read(), rows_out, stages: query.stages(), ..JobReport::default() })
}

/// The rows of each input file, without the last column, which numbers them.
fn split_by_file(mut batch: RecordBatch, is_numbered: bool) -> Vec<(usize, RecordBatch)> {
    if !is_numbered {
        return vec![(0, batch)];
    }
    let numbers = batch.remove_column(batch.num_columns() - 1);
    let runs =
        numbers.as_primitive::<UInt64Type>().values().chunk_by(|one, next| one >> FILE_SHIFT == next >> FILE_SHIFT);
    let mut start = 0;
    runs.map(|run| {
        start += run.len();
        ((run[0] >> FILE_SHIFT) as usize, batch.slice(start - run.len(), run.len()))
    })
    .collect()
}
