//! Events, and running a program over them on every core while keeping their order.

mod slabs;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use refmap_ingest::{Piece, Source, in_order};

use crate::output::{Chunk, Encoder, Encoding};
use crate::program::Counts;
use crate::{Budget, Error, Program, Progress, Result, paging};

/// Less work than this does not repay starting a thread.
const MIN_TASK_ROWS: usize = 2048;

/// What a fan-out can make of one batch in memory before its thread waits.
const BUFFERED_BATCHES: usize = 8;

/// One batch in this many keeps a sample of its misses.
const SAMPLING_PERIOD: usize = 16;

#[derive(Clone)]
pub(crate) enum Events {
    Files(Files),
    Memory { schema: SchemaRef, batches: Arc<[RecordBatch]> },
}

#[derive(Clone)]
pub(crate) struct Files {
    source: Arc<Source>,
    /// The positions of the source's files that are to be read.
    chosen: Arc<[usize]>,
    budget: Budget,
    progress: Arc<dyn Progress>,
}

/// What to do with some events: read these columns, enrich them, and encode the result.
pub(crate) struct Run<'a> {
    pub columns: &'a [usize],
    pub program: &'a Program,
    pub encoding: &'a Encoding,
    pub threads: usize,
}

pub(crate) enum Message {
    Chunk(Chunk),
    /// Ends a piece. Counts come a piece at a time, so they hold even if the receiver stops early.
    Done(Counts),
    /// Ends a piece whose file cannot be read.
    Failed(Error),
}

/// Takes each message with the position of its file.
pub(crate) type Receive<'a> = &'a mut dyn FnMut(usize, Message) -> Result<()>;
type Emit<'a> = &'a mut dyn FnMut((usize, Message)) -> Result<()>;

impl Events {
    pub fn of_files(source: &Arc<Source>, budget: Budget, progress: &Arc<dyn Progress>) -> Self {
        let chosen = (0..source.files().len()).collect();
        Self::Files(Files { source: source.clone(), chosen, budget, progress: progress.clone() })
    }

    /// The same schema, with the rows of only these files.
    pub fn only(self, chosen: &[usize]) -> Self {
        if let Self::Files(files) = self { Self::Files(Files { chosen: chosen.into(), ..files }) } else { self }
    }

    pub fn schema(&self) -> &SchemaRef {
        match self {
            Self::Files(files) => files.source.schema(),
            Self::Memory { schema, .. } => schema,
        }
    }

    /// Whether the column's type is only a guess from text, so that it could be read as text instead.
    pub fn is_guessed(&self, column: usize) -> bool {
        matches!(self, Self::Files(files) if files.source.is_guessed(column))
    }

    /// Whether the column is text only because no row has a value in it.
    pub fn is_blank(&self, column: usize) -> bool {
        matches!(self, Self::Files(files) if files.source.is_blank(column))
    }

    pub fn describe(&self, columns: &[usize]) -> String {
        let names: Vec<&str> = columns.iter().map(|&column| self.schema().field(column).name().as_str()).collect();
        let origin = match self {
            Self::Files(files) => format!("{} file(s)", files.chosen.len()),
            Self::Memory { .. } => "memory".into(),
        };
        format!("EventScan: {origin}, columns=[{}]", names.join(", "))
    }

    pub fn run(&self, run: &Run<'_>, receive: Receive<'_>) -> Result<()> {
        let batches = match self {
            Self::Files(files) => return files.run(run, receive),
            Self::Memory { batches, .. } => batches,
        };
        let work = |(rows_before, batch): (usize, RecordBatch), emit: Emit<'_>| {
            let mut task = Task { rows_before, ..Task::new(run, 0, emit) };
            task.enrich(&batch.project(run.columns)?)?;
            task.finish()
        };
        let (tasks, rows) = even_slices(batches, run.threads, run.program.batch_rows());
        let threads = run.threads.min(rows / MIN_TASK_ROWS);
        in_order(tasks.into_iter().map(Ok), threads, BUFFERED_BATCHES, work, |(file, message)| receive(file, message))
    }
}

/// A piece, or why its file has no more, with the position of that file.
type Cut<'a> = (usize, refmap_ingest::Result<Piece<'a>>);

impl Files {
    fn run(&self, run: &Run<'_>, receive: Receive<'_>) -> Result<()> {
        let events = self.chosen.iter().map(|&file| self.source.estimate_rows(file)).sum();
        let paging = paging::prepare(run.program, events, self.budget, &*self.progress)?;
        let files: Vec<_> = self.source.files().collect();
        self.progress.begin("enriching", self.chosen.iter().map(|&file| files[file].bytes).sum());
        let pieces = self.chosen.iter().flat_map(|&file| self.source.pieces_of(file).map(move |piece| (file, piece)));
        if let Some(paging) = paging {
            return slabs::run(self, run, &paging, pieces, receive);
        }
        let inputs = run.columns.iter().zip(run.program.encodable_inputs(run.encoding.takes_dictionaries()));
        let encodable: Vec<usize> =
            inputs.filter_map(|(&column, is_encodable)| is_encodable.then_some(column)).collect();
        let work = |(file, piece): Cut<'_>, emit: Emit<'_>| {
            let enriched = piece.map_err(Error::from).and_then(|piece| self.enrich(run, &piece, &encodable, emit));
            enriched.or_else(|error| report_failure(file, error, emit))
        };
        in_order(pieces.map(Ok), run.threads, run.encoding.chunks_per_piece(), work, |(file, message)| {
            receive(file, message)
        })
    }

    fn enrich(&self, run: &Run<'_>, piece: &Piece<'_>, encodable: &[usize], emit: Emit<'_>) -> Result<()> {
        let (mut task, mut batches) = (Task::new(run, piece.file, emit), 0);
        let read = piece.read_encoded(run.columns, encodable, |batch| {
            task.counts.is_sampling = batches % SAMPLING_PERIOD == 0;
            batches += 1;
            self.progress.advance(0, batch.num_rows() as u64).and_then(|()| task.enrich(&batch))
        });
        read.map_err(|error| match error {
            Error::Row { row, source } => source.context(piece.place(row)),
            other => other,
        })?;
        task.finish().and_then(|()| self.progress.advance(piece.bytes, 0))
    }
}

/// The receiver decides whether a file that cannot be read stops the others.
fn report_failure(file: usize, error: Error, emit: Emit<'_>) -> Result<()> {
    match &error {
        Error::Ingest(cause) if cause.is_fault_of_file() => emit((file, Message::Failed(error))),
        _ => Err(error),
    }
}

/// Slices of at most `max_rows`, each with the rows before it, and the rows in all.
fn even_slices(batches: &[RecordBatch], threads: usize, max_rows: usize) -> (Vec<(usize, RecordBatch)>, usize) {
    let total: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let most = total.div_ceil(threads.max(1)).clamp(MIN_TASK_ROWS, max_rows);
    let (mut slices, mut rows_before) = (Vec::new(), 0);
    for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
        let rows = batch.num_rows();
        let step = rows.div_ceil(rows.div_ceil(most));
        slices.extend(
            (0..rows).step_by(step).map(|start| (rows_before + start, batch.slice(start, step.min(rows - start)))),
        );
        rows_before += rows;
    }
    (slices, total)
}

/// One thread's work on one piece.
struct Task<'a> {
    program: &'a Program,
    encoder: Encoder<'a>,
    file: usize,
    emit: Emit<'a>,
    counts: Counts,
    rows_before: usize,
}

impl<'a> Task<'a> {
    fn new(run: &'a Run<'_>, file: usize, emit: Emit<'a>) -> Self {
        Self {
            program: run.program,
            encoder: run.encoding.encoder(),
            file,
            emit,
            counts: Counts::default(),
            rows_before: 0,
        }
    }

    /// Encodes whatever `produce` gives.
    fn encode(
        &mut self,
        produce: impl FnOnce(&mut Counts, &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        produce(&mut self.counts, &mut |result| {
            self.encoder.write(result)?.map_or(Ok(()), |chunk| (self.emit)((self.file, Message::Chunk(chunk))))
        })
    }

    fn enrich(&mut self, batch: &RecordBatch) -> Result<()> {
        let program = self.program;
        self.encode(|counts, emit| program.run(batch, counts, emit)).map_err(|error| match error {
            Error::Row { row, source } => Error::Row { row: self.rows_before + row, source },
            other => other,
        })?;
        self.rows_before += batch.num_rows();
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        if let Some(chunk) = self.encoder.flush()? {
            (self.emit)((self.file, Message::Chunk(chunk)))?;
        }
        (self.emit)((self.file, Message::Done(self.counts)))
    }
}
