//! A pipeline over frames, over files to files, and over files to a stream.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3_arrow::{PyRecordBatch, PyTable};
use refmap_engine::{Destination, EnrichOptions, Enricher, Error, Format, Job, Output, Progress, default_threads};
use serde_json::json;

use crate::error::Result;
use crate::supervise::{STACK_BYTES, Watch};
use crate::table::to_table;

const BUFFERED_BATCHES: usize = 4;

#[pyclass(frozen, weakref, module = "refmap._native")]
pub struct Pipeline(pub Arc<Enricher>);

fn job<'a>(
    enricher: &'a Enricher,
    inputs: &'a [PathBuf],
    threads: Option<usize>,
    progress: Arc<dyn Progress>,
) -> Job<'a> {
    let threads = threads.unwrap_or_else(default_threads);
    Job { pipeline: enricher.pipeline(), snapshot: enricher.snapshot(), inputs, threads, progress }
}

#[pymethods]
impl Pipeline {
    #[getter]
    fn path(&self) -> &std::path::Path {
        self.0.pipeline().path()
    }

    #[getter]
    fn digest(&self) -> u64 {
        self.0.pipeline().digest()
    }

    #[getter]
    fn versions(&self) -> BTreeMap<String, String> {
        self.0
            .snapshot()
            .manifest()
            .tables
            .iter()
            .map(|(name, entry)| (name.to_string(), entry.version.to_string()))
            .collect()
    }

    fn enrich(&self, py: Python<'_>, events: PyTable, numbers_rows: bool, threads: Option<usize>) -> Result<PyTable> {
        let ((batches, schema), watch) = (events.into_inner(), Watch::default());
        let options =
            EnrichOptions { threads: threads.unwrap_or_else(default_threads), numbers_rows, progress: &watch };
        Ok(to_table(watch.run(py, || Output::collect(|output| self.0.enrich(&schema, &batches, options, output)))?.0)?)
    }

    /// Returns the report as JSON.
    fn run(
        &self,
        inputs: Vec<PathBuf>,
        out: PathBuf,
        format: &str,
        overwrite: bool,
        threads: Option<usize>,
        progress: &Bound<'_, PyAny>,
    ) -> Result<String> {
        let formats = [Format::Parquet, Format::Csv, Format::JsonLines, Format::ArrowFile];
        let unknown = || PyValueError::new_err(format!("{format:?} is not a format: use parquet, csv, jsonl or arrow"));
        let format = formats.into_iter().find(|known| known.extension() == format).ok_or_else(unknown)?;
        let watch = Watch::new(progress)?;
        let work =
            || job(&self.0, &inputs, threads, watch.clone()).run(Destination::Folder { path: out, format, overwrite });
        let report = watch.run(progress.py(), work)?;
        let stages = report
            .stages
            .iter()
            .map(|stage| json!([stage.number, stage.kind.verb(), stage.subject, stage.rows, stage.passed]));
        let outputs: Vec<_> = report.outputs.iter().map(|path| path.to_string_lossy()).collect();
        Ok(json!([report.rows_in, report.rows_out, outputs, stages.collect::<Vec<_>>()]).to_string())
    }

    fn explain(&self, py: Python<'_>, inputs: Vec<PathBuf>) -> Result<String> {
        let watch = Arc::new(Watch::default());
        watch.run(py, || job(&self.0, &inputs, None, watch.clone()).explain())
    }

    fn stream(&self, inputs: Vec<PathBuf>, threads: Option<usize>) -> PyResult<Stream> {
        let (sender, receiver) = sync_channel(BUFFERED_BATCHES);
        let (enricher, watch) = (self.0.clone(), Arc::new(Watch::default()));
        let progress = watch.clone();
        let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let send = |batch| sender.send(Ok(batch)).map_err(|_| Error::Interrupted);
            let work =
                || job(&enricher, &inputs, threads, progress).run(Destination::Stream(Output::Batches(Box::new(send))));
            if let Err(error) = refmap_ingest::catch_panic(work) {
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(Stream {
            batches: Mutex::new(receiver),
            watch,
            worker: Mutex::new(Some(worker)),
            process: std::process::id(),
            is_broken: false.into(),
        })
    }
}

/// Batches as a job makes them. Dropping it stops the job.
#[pyclass(frozen, weakref, module = "refmap._native")]
pub struct Stream {
    batches: Mutex<Receiver<refmap_engine::Result<RecordBatch>>>,
    watch: Arc<Watch>,
    worker: Mutex<Option<JoinHandle<()>>>,
    process: u32,
    /// So that reading on after a failure is not taken for a clean end.
    is_broken: AtomicBool,
}

#[pymethods]
impl Stream {
    fn next(&self, py: Python<'_>) -> Result<Option<PyRecordBatch>> {
        if self.process != std::process::id() {
            return Err(PyValueError::new_err("a stream cannot be read in a fork of the process that opened it").into());
        }
        if self.is_broken.swap(true, Ordering::Relaxed) {
            return Err(PyValueError::new_err("the stream has failed or been closed").into());
        }
        let batch = self.watch.wait(py, &self.batches)?.transpose()?;
        self.is_broken.store(false, Ordering::Relaxed);
        self.watch.warn_of_notices(py)?;
        Ok(batch.map(PyRecordBatch::new))
    }

    /// Waits for the job to stop, since a user's function must not be running when the interpreter exits.
    fn close(&self, py: Python<'_>) {
        self.watch.stop();
        self.is_broken.store(true, Ordering::Relaxed);
        let worker = self.worker.lock().take();
        if self.process != std::process::id() {
            return std::mem::forget(worker);
        }
        py.detach(|| {
            self.batches.lock().iter().for_each(drop);
            worker.map(JoinHandle::join)
        });
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        Python::try_attach(|py| self.close(py));
    }
}
