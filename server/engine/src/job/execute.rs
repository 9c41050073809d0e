//! Runs a plan into a folder's files, or into one stream.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use refmap_ingest::Source;
use refmap_schemas::report::JobReport;

use super::Job;
use super::writer::{Committer, Open, Writer};
use crate::events::{Events, Message, Receive, Run};
use crate::output::{Encoding, Sink};
use crate::pipeline::Plan;
use crate::program::{Counts, summarize};
use crate::sql::{FILE_SHIFT, Query};
use crate::{Error, Output, Program, Result};

/// Below this, building dictionaries of whole tables would cost more than it saves.
const SMALL_JOB_BYTES: u64 = 1 << 20;

/// A plan, and the events that it is for.
pub(super) struct Planned {
    pub source: Arc<Source>,
    pub events: Events,
    pub plan: Plan,
}

/// The inputs that could not be read, by their positions.
pub(super) type Failures = BTreeMap<usize, Error>;

/// The input that is being enriched.
struct Current {
    file: usize,
    /// None once it has failed.
    open: Option<Open>,
    counts: Counts,
}

impl Job<'_> {
    fn run_program(
        &self,
        planned: &Planned,
        program: &Program,
        encoding: &Encoding,
        receive: Receive<'_>,
    ) -> Result<()> {
        let repays_dictionaries = encoding.takes_dictionaries() && planned.source.bytes() > SMALL_JOB_BYTES;
        let shared = repays_dictionaries.then(|| program.with_dictionaries()).transpose()?;
        let (columns, program) = (&planned.plan.read_columns(), shared.as_ref().unwrap_or(program));
        planned.events.run(&Run { columns, program, encoding, threads: self.budget.threads() }, receive)
    }

    pub(super) fn write_stream(&self, planned: &Planned, output: Output<'_>) -> Result<JobReport> {
        let encoding = Encoding::new(output.format(), planned.plan.schema())?;
        let (mut sink, mut totals) = (Sink::new(output, &encoding)?, Counts::default());
        let report = match &planned.plan {
            Plan::Query(query) => self.run_query(query, &encoding, &mut |_, chunk| sink.append(chunk))?,
            Plan::Program { program, .. } => {
                self.run_program(planned, program, &encoding, &mut |_, message| match message {
                    Message::Chunk(chunk) => sink.append(chunk),
                    Message::Done(counts) => {
                        totals.add(&counts);
                        Ok(())
                    }
                    Message::Failed(error) => Err(error),
                })?;
                summarize(totals.rows_in, totals.rows_out, program.report(&totals, Some(self.diagnosis)))
            }
        };
        let files = planned.source.files().len();
        let rows_unreadable = (0..files).map(|file| planned.source.bad_rows(file).len() as u64).sum();
        sink.finish().map(|()| JobReport { inputs: files, rows_unreadable, ..report })
    }

    /// `pending` has the position of each input, and its output's name.
    pub(super) fn write_files(
        &self,
        planned: &Planned,
        writer: &Writer<'_>,
        pending: &[(usize, String)],
    ) -> Result<(JobReport, Failures)> {
        writer.commit_while(|committer| match &planned.plan {
            Plan::Program { program, .. } => self.write_each_file(planned, program, writer, committer, pending),
            Plan::Query(query) => Ok((self.write_all_files(query, writer, committer, pending)?, Failures::new())),
        })
    }

    fn write_each_file(
        &self,
        planned: &Planned,
        program: &Program,
        writer: &Writer<'_>,
        committer: &mut Committer<'_>,
        pending: &[(usize, String)],
    ) -> Result<(JobReport, Failures)> {
        let (mut totals, mut inputs, mut rows_unreadable) = (Counts::default(), 0, 0);
        let mut complete = |current: Option<Current>| {
            let Some(Current { file, open: Some(open), counts }) = current else { return Ok(()) };
            let (files, unreadable) = committer.close(open, &[file])?;
            totals.add(&counts);
            (inputs, rows_unreadable) = (inputs + 1, rows_unreadable + unreadable);
            let report = summarize(counts.rows_in, counts.rows_out, program.report(&counts, None));
            committer.commit(&[file], files, JobReport { rows_unreadable: unreadable, ..report })
        };
        let (mut current, mut failures, mut names) = (None::<Current>, Failures::new(), pending.iter());
        self.run_program(planned, program, writer.encoding, &mut |file, message| {
            if current.as_ref().is_none_or(|current| current.file != file) {
                complete(current.take())?;
                let (_, name) = names.next().expect("each pending file gives a piece, in order");
                current = Some(Current { file, open: Some(writer.open(name)?), counts: Counts::default() });
            }
            let Some(Current { open: slot @ Some(_), counts, .. }) = &mut current else { return Ok(()) };
            match (message, slot.as_mut().expect("it was just matched")) {
                (Message::Chunk(chunk), open) => open.append(chunk)?,
                (Message::Done(piece), open) => open.reject(writer.place, &piece).map(|()| counts.add(&piece))?,
                (Message::Failed(error), _) => (*slot, _) = (None, failures.insert(file, error)),
            }
            Ok(())
        })?;
        complete(current)?;
        let report = summarize(totals.rows_in, totals.rows_out, program.report(&totals, Some(self.diagnosis)));
        Ok((JobReport { inputs, rows_unreadable, ..report }, failures))
    }

    /// DataFusion's operators keep no counts by file, so all the outputs make one part.
    fn write_all_files(
        &self,
        query: &Query,
        writer: &Writer<'_>,
        committer: &mut Committer<'_>,
        pending: &[(usize, String)],
    ) -> Result<JobReport> {
        let inputs: Vec<usize> = pending.iter().map(|(file, _)| *file).collect();
        let outputs: Vec<(&[usize], String)> = match query.is_row_by_row() {
            true => inputs.chunks(1).zip(pending.iter().map(|(_, name)| name.clone())).collect(),
            false => vec![(&inputs, format!("result.{}", writer.format.extension()))],
        };
        let (mut files, mut rows_unreadable, mut outputs) = (Vec::new(), 0, outputs.iter().peekable());
        let mut current: Option<(Open, &[usize])> = None;
        // An input that is passed over becomes a file with no rows.
        let mut write = |file: usize, chunk: Option<_>| {
            while let Some((inputs, name)) = outputs.next_if(|(inputs, _)| inputs[0] <= file || current.is_none()) {
                if let Some((open, inputs)) = current.replace((writer.open(name)?, inputs)) {
                    let (closed, unreadable) = committer.close(open, inputs)?;
                    files.extend(closed);
                    rows_unreadable += unreadable;
                }
            }
            chunk.zip(current.as_mut()).map_or(Ok(()), |(chunk, (open, _))| open.append(chunk))
        };
        let report = self.run_query(query, writer.encoding, &mut |file, chunk| write(file, Some(chunk)))?;
        write(usize::MAX, None)?;
        let (open, last_inputs) = current.expect("there is an input");
        let (closed, unreadable) = committer.close(open, last_inputs)?;
        files.extend(closed);
        let report = JobReport { inputs: inputs.len(), rows_unreadable: rows_unreadable + unreadable, ..report };
        committer.commit(&inputs, files, report.clone()).map(|()| report)
    }

    fn run_query(
        &self,
        query: &Query,
        encoding: &Encoding,
        write: &mut dyn FnMut(usize, crate::output::Chunk) -> Result<()>,
    ) -> Result<JobReport> {
        query.unindexed_joins().for_each(|reason| self.progress.notice(&reason));
        let (mut encoder, mut output, mut rows_out) = (encoding.encoder(), 0, 0);
        for batch in query.numbered_batches(&*self.progress)? {
            for (file, part) in split_by_file(batch?, query.is_row_by_row()) {
                if file != output {
                    encoder.flush()?.map_or(Ok(()), |chunk| write(output, chunk))?;
                    output = file;
                }
                rows_out += part.num_rows() as u64;
                encoder.write(part)?.map_or(Ok(()), |chunk| write(output, chunk))?;
            }
        }
        encoder.flush()?.map_or(Ok(()), |chunk| write(output, chunk))?;
        Ok(summarize(query.events_read(), rows_out, query.stages(Some(self.diagnosis))))
    }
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
