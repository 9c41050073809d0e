//! Events, and running a program over them on every core while keeping their order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use refmap_ingest::{BATCH_ROWS, Source, in_order};

use crate::output::{Chunk, Encoding};
use crate::program::Counts;
use crate::{Error, Program, Progress, Result};

/// Less work than this does not repay starting a thread.
const MIN_TASK_ROWS: usize = 2048;

#[derive(Clone)]
pub(crate) enum Events {
    Files { source: Arc<Source>, progress: Arc<dyn Progress> },
    Memory { schema: SchemaRef, batches: Arc<[RecordBatch]> },
}

enum Message {
    Chunk { file: usize, chunk: Chunk },
    Done { bytes: u64, counts: Counts },
}

impl Events {
    pub fn schema(&self) -> &SchemaRef {
        match self {
            Self::Files { source, .. } => source.schema(),
            Self::Memory { schema, .. } => schema,
        }
    }

    /// Whether the column's type is only a guess from text, so that it could be read as text instead.
    pub fn is_guessed(&self, column: usize) -> bool {
        matches!(self, Self::Files { source, .. } if source.is_guessed(column))
    }

    pub fn describe(&self, columns: &[usize]) -> String {
        let names: Vec<&str> = columns.iter().map(|&column| self.schema().field(column).name().as_str()).collect();
        let origin = match self {
            Self::Files { source, .. } => format!("{} file(s)", source.files().len()),
            Self::Memory { .. } => "memory".into(),
        };
        format!("EventScan: {origin}, columns=[{}]", names.join(", "))
    }

    /// Reads `columns`, enriches and encodes them in parallel, and hands over each chunk with its file's number.
    /// The counts come a piece at a time, so they hold even if the consumer stops early.
    pub fn run(
        &self,
        columns: &[usize],
        program: &Program,
        encoding: &Encoding,
        threads: usize,
        consume: &mut dyn FnMut(usize, Chunk) -> Result<()>,
        count: &mut dyn FnMut(&Counts) -> Result<()>,
    ) -> Result<()> {
        let receive = |message| match message {
            Message::Chunk { file, chunk } => consume(file, chunk),
            Message::Done { bytes, counts } => {
                count(&counts)?;
                if let Self::Files { progress, .. } = self { progress.advance(bytes, counts.rows_in) } else { Ok(()) }
            }
        };
        match self {
            Self::Files { source, progress } => {
                let work = |piece: refmap_ingest::Piece<'_>, emit: &mut dyn FnMut(Message) -> Result<()>| {
                    let mut task = Task::new(program, encoding, piece.file, emit);
                    piece.read(columns, |batch| progress.advance(0, 0).and_then(|()| task.enrich(&batch))).map_err(
                        |error| match error {
                            Error::Row { row, source } => source.context(piece.place(row)),
                            other => other,
                        },
                    )?;
                    task.finish(piece.bytes)
                };
                in_order(source.pieces().map(|piece| Ok(piece?)), threads, encoding.chunks_per_piece(), work, receive)
            }
            Self::Memory { batches, .. } => {
                let work = |(rows_before, batch): (usize, RecordBatch), emit: &mut dyn FnMut(Message) -> Result<()>| {
                    let mut task = Task::new(program, encoding, 0, emit);
                    task.rows_before = rows_before;
                    task.enrich(&batch.project(columns)?)?;
                    task.finish(0)
                };
                let (tasks, rows) = even_slices(batches, threads);
                in_order(tasks.into_iter().map(Ok), threads.min(rows / MIN_TASK_ROWS), 2, work, receive)
            }
        }
    }
}

/// Slices of at most a batch's size, each with the rows before it, and the rows in all.
fn even_slices(batches: &[RecordBatch], threads: usize) -> (Vec<(usize, RecordBatch)>, usize) {
    let total: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let most = total.div_ceil(threads.max(1)).clamp(MIN_TASK_ROWS, BATCH_ROWS);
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
    encoder: crate::output::Encoder<'a>,
    file: usize,
    emit: &'a mut dyn FnMut(Message) -> Result<()>,
    counts: Counts,
    rows_before: usize,
}

impl<'a> Task<'a> {
    fn new(
        program: &'a Program,
        encoding: &'a Encoding,
        file: usize,
        emit: &'a mut dyn FnMut(Message) -> Result<()>,
    ) -> Self {
        Self { program, encoder: encoding.encoder(), file, emit, counts: Counts::default(), rows_before: 0 }
    }

    fn enrich(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut encode = |result| match self.encoder.write(result)? {
            Some(chunk) => (self.emit)(Message::Chunk { file: self.file, chunk }),
            None => Ok(()),
        };
        self.program.run(batch, &mut self.counts, &mut encode).map_err(|error| match error {
            Error::Row { row, source } => Error::Row { row: self.rows_before + row, source },
            other => other,
        })?;
        self.rows_before += batch.num_rows();
        Ok(())
    }

    fn finish(mut self, bytes: u64) -> Result<()> {
        if let Some(chunk) = self.encoder.flush()? {
            (self.emit)(Message::Chunk { file: self.file, chunk })?;
        }
        (self.emit)(Message::Done { bytes, counts: self.counts })
    }
}
