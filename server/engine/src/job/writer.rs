//! Writes one file for each input, and commits each as soon as it is whole.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use refmap_ingest::{Source, SourceFile, map_in_parallel};
use refmap_schemas::report::JobReport;

use super::names::rejects_name;
use super::place::{Place, Staged};
use super::record::{Part, parts_name, to_json};
use crate::output::{Chunk, Encoding, Sink, bad_rows_as_json, json_lines};
use crate::program::Counts;
use crate::{Error, Format, Output, Result};

const BUFFER_BYTES: usize = 1 << 20;

/// Syncs and uploads wait on the disk or the network, and not on a core.
const COMMIT_THREADS: usize = 8;

/// Whole parts that may wait to be committed. Each holds a file open.
const WAITING_PARTS: usize = 64;

/// How long a part waits for others to be committed with.
const LINGER: Duration = Duration::from_millis(50);

type Finished = (Part, Vec<Staged>);

pub(super) struct Writer<'a> {
    pub place: &'a Place,
    pub source: &'a Source,
    pub format: Format,
    pub encoding: &'a Encoding,
    pub run: u64,
    pub snapshot: String,
}

/// An output that is being written.
pub(super) struct Open {
    sink: Sink<'static>,
    output: Staged,
    rejects: Option<Staged>,
}

/// Hands parts to the thread that commits them.
pub(super) struct Committer<'a> {
    writer: &'a Writer<'a>,
    queue: SyncSender<Finished>,
    files: Vec<&'a SourceFile>,
    since: Instant,
}

impl Writer<'_> {
    /// Whatever `produce` completes is committed, even if it then fails.
    pub fn commit_while<T>(&self, produce: impl FnOnce(&mut Committer<'_>) -> Result<T>) -> Result<T> {
        let (queue, finished) = sync_channel(WAITING_PARTS);
        std::thread::scope(|scope| {
            let (place, run) = (self.place, self.run);
            let committing =
                std::thread::Builder::new().spawn_scoped(scope, move || commit_all(place, run, finished))?;
            let produced = produce(&mut Committer {
                writer: self,
                queue,
                files: self.source.files().collect(),
                since: Instant::now(),
            });
            committing.join().expect("committing does not panic").and(produced)
        })
    }

    pub fn open(&self, name: &str) -> Result<Open> {
        let output = self.place.stage(name)?;
        let bytes = BufWriter::with_capacity(BUFFER_BYTES, output.file.try_clone()?);
        Ok(Open {
            sink: Sink::new(Output::Encoded(self.format, Box::new(bytes)), self.encoding)?,
            output,
            rejects: None,
        })
    }
}

/// Takes several parts at once, so that many small files share one record and one wait.
fn commit_all(place: &Place, run: u64, finished: Receiver<Finished>) -> Result<()> {
    while let Ok(first) = finished.recv() {
        let deadline = Instant::now() + LINGER;
        let later =
            std::iter::from_fn(|| finished.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok());
        let (parts, files): (Vec<Part>, Vec<_>) = [first].into_iter().chain(later.take(WAITING_PARTS)).unzip();
        let files: Vec<Staged> = files.into_iter().flatten().collect();
        map_in_parallel(&files, COMMIT_THREADS, |file| place.make_durable(file))?;
        place.write(&parts_name(run), to_json(&parts), false)?;
        map_in_parallel(files, COMMIT_THREADS, |file| place.install(file))?;
    }
    Ok(())
}

impl Open {
    pub fn append(&mut self, chunk: Chunk) -> Result<()> {
        self.sink.append(chunk)
    }

    /// Stores the events that these counts rejected.
    pub fn reject(&mut self, place: &Place, counts: &Counts) -> Result<()> {
        counts.rejects.iter().try_for_each(|batch| self.add_rejects(place, &json_lines(batch)?))
    }

    fn add_rejects(&mut self, place: &Place, lines: &[u8]) -> Result<()> {
        if !lines.is_empty() {
            let rejects = self.rejects.take().map_or_else(|| place.stage(&rejects_name(&self.output.name)), Ok)?;
            self.rejects.insert(rejects).file.write_all(lines)?;
        }
        Ok(())
    }
}

impl Committer<'_> {
    /// Completes an output of these inputs. Also returns how many of their rows could not be read.
    pub fn close(&self, mut open: Open, inputs: &[usize]) -> Result<(Vec<Staged>, u64)> {
        let bad_rows: Vec<_> = inputs.iter().flat_map(|&file| self.writer.source.bad_rows(file)).collect();
        open.add_rejects(self.writer.place, &bad_rows_as_json(&bad_rows))?;
        open.sink.finish()?;
        Ok(([open.output].into_iter().chain(open.rejects).collect(), bad_rows.len() as u64))
    }

    /// Records that these inputs became these files.
    pub fn commit(&mut self, inputs: &[usize], files: Vec<Staged>, report: JobReport) -> Result<()> {
        let size = |file: &Staged| Ok((file.name.clone(), file.file.metadata()?.len()));
        let outputs = files.iter().map(size).collect::<Result<BTreeMap<_, _>>>()?;
        let inputs: BTreeMap<_, _> =
            inputs.iter().map(|&file| (self.files[file].location(), self.files[file].stamp.clone())).collect();
        let seconds = std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64();
        let report = JobReport { inputs: inputs.len(), snapshot: self.writer.snapshot.clone(), seconds, ..report };
        // If committing has failed, that is the error that is reported.
        self.queue.send((Part { run: self.writer.run, inputs, outputs, report }, files)).map_err(|_| Error::Interrupted)
    }
}
