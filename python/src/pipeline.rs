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
use refmap_engine::{
    Budget, Diagnosis, EnrichOptions, Enricher, Error, Folder, Format, Job, Output, Progress, Shard, check_match_rates,
    report_page,
};
use serde::Deserialize;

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
    let (budget, diagnosis) = (Budget::new(threads, None), Diagnosis::default());
    Job { pipeline: enricher.pipeline(), snapshot: enricher.snapshot(), inputs, budget, diagnosis, progress }
}

#[derive(Deserialize)]
struct RunOptions {
    format: String,
    overwrite: bool,
    append: bool,
    shard: Option<String>,
    threads: Option<usize>,
    memory: Option<String>,
    report: Option<PathBuf>,
    report_keys: bool,
}

#[pymethods]
impl Pipeline {
    #[getter]
    fn path(&self) -> &std::path::Path {
        self.0.pipeline().path()
    }

    #[getter]
    fn texts(&self) -> (&str, Option<&str>) {
        self.0.pipeline().texts()
    }

    #[getter]
    fn digest(&self) -> u64 {
        self.0.pipeline().digest()
    }

    #[getter]
    fn snapshot(&self) -> String {
        self.0.snapshot().manifest().snapshot.to_string()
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
        let options = EnrichOptions { budget: Budget::new(threads, None), numbers_rows, progress: &watch };
        let enrich = || {
            let (results, stages) = Output::collect(|output| self.0.enrich(&schema, &batches, options, output))?;
            if let rejected @ 1.. = stages.iter().map(|stage| stage.counts.rejected).sum::<u64>() {
                watch.notice(&format!("{rejected} row(s) were rejected; only a job with an output folder keeps those"));
            }
            check_match_rates(&stages).map(|()| results)
        };
        Ok(to_table(watch.run(py, enrich)?)?)
    }

    /// Takes options, and returns the report, as JSON.
    fn run(&self, inputs: Vec<PathBuf>, out: PathBuf, options: &str, progress: &Bound<'_, PyAny>) -> Result<String> {
        let RunOptions { format, overwrite, append, shard, threads, memory, report: page, report_keys } =
            serde_json::from_str(options)?;
        let formats = [Format::Parquet, Format::Csv, Format::JsonLines, Format::ArrowFile];
        let unknown = || PyValueError::new_err(format!("{format:?} is not a format: use parquet, csv, jsonl or arrow"));
        let format = formats.into_iter().find(|known| known.extension() == format).ok_or_else(unknown)?;
        let shard = shard.map(|shard| shard.parse::<Shard>()).transpose()?;
        let memory = memory.map(|size| Budget::parse_memory(&size)).transpose().map_err(PyValueError::new_err)?;
        let (watch, folder) = (Watch::new(progress)?, Folder { path: out, format, overwrite, append, shard });
        let (budget, diagnosis) =
            (Budget::new(threads, memory), Diagnosis { is_thorough: page.is_some(), shows_keys: report_keys });
        let outcome = watch.run(progress.py(), || {
            Job { budget, diagnosis, ..job(&self.0, &inputs, None, watch.clone()) }.run(&folder)
        })?;
        let report = outcome.folder.unwrap_or(outcome.report);
        page.map_or(Ok(()), |page| std::fs::write(page, report_page(&report))).map_err(PyErr::from)?;
        Ok(serde_json::to_string(&report)?)
    }

    fn explain(&self, py: Python<'_>, inputs: Vec<PathBuf>, row: Option<&str>) -> Result<String> {
        let watch = Arc::new(Watch::default());
        let job = job(&self.0, &inputs, None, watch.clone());
        watch.run(py, || row.map_or_else(|| job.explain(), |condition| job.trace(condition)))
    }

    fn stream(&self, inputs: Vec<PathBuf>, threads: Option<usize>) -> PyResult<Stream> {
        let (sender, receiver) = sync_channel(BUFFERED_BATCHES);
        let (enricher, watch) = (self.0.clone(), Arc::new(Watch::default()));
        let progress = watch.clone();
        let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let send = |batch| sender.send(Ok(batch)).map_err(|_| Error::Interrupted);
            let work = || job(&enricher, &inputs, threads, progress).stream(Output::Batches(Box::new(send)));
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
