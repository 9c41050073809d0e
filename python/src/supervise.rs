//! Runs long work without the GIL, while the calling thread stays free to see Ctrl-C and to report progress.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use refmap::Terminal;
use refmap_engine::{Error, Progress};

use crate::error::Result;

const POLL: Duration = Duration::from_millis(50);

/// Planning recurses once for each step of a query.
pub const STACK_BYTES: usize = 64 << 20;

/// Runs brief work on a query without the GIL. It must not call Python, which checks where its stack is.
pub fn run_here<T: Send>(
    py: Python<'_>,
    query: &str,
    work: impl FnOnce() -> refmap_engine::Result<T> + Send,
) -> Result<T> {
    // A short query cannot be deep, and a new stack would cost a tenth of its time.
    let needed = ((1 << 20) + query.len() * (16 << 10)).min(STACK_BYTES);
    Ok(py.detach(|| stacker::maybe_grow(needed, STACK_BYTES, || refmap_ingest::catch_panic(work)))?)
}

#[derive(Default)]
pub struct Watch {
    bar: Option<Terminal>,
    callback: Option<Py<PyAny>>,
    is_stopped: AtomicBool,
    total_bytes: AtomicU64,
    bytes: AtomicU64,
    rows: AtomicU64,
    notices: Mutex<Vec<String>>,
}

impl Progress for Watch {
    fn begin(&self, phase: &str, bytes: u64) {
        self.total_bytes.store(bytes, Relaxed);
        self.bytes.store(0, Relaxed);
        self.rows.store(0, Relaxed);
        self.bar.iter().for_each(|bar| bar.begin(phase, bytes));
    }

    fn advance(&self, bytes: u64, rows: u64) -> refmap_engine::Result<()> {
        self.bytes.fetch_add(bytes, Relaxed);
        self.rows.fetch_add(rows, Relaxed);
        self.bar.iter().try_for_each(|bar| bar.advance(bytes, rows))?;
        if self.is_stopped.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn notice(&self, message: &str) {
        self.notices.lock().push(message.into());
    }
}

impl Watch {
    /// `progress` is true for a bar on a terminal, or a function of the rows done and the share of the input.
    pub fn new(progress: &Bound<'_, PyAny>) -> PyResult<Arc<Self>> {
        let callback = progress.is_callable().then(|| progress.clone().unbind());
        let bar = (callback.is_none() && progress.is_truthy()?).then(|| Terminal::new(false));
        Ok(Arc::new(Self { bar, callback, ..Self::default() }))
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    fn report(&self, py: Python<'_>, share: f64) -> PyResult<()> {
        self.callback.iter().try_for_each(|callback| callback.call1(py, (self.rows.load(Relaxed), share)).map(drop))
    }

    /// The next message, or None if the sender is gone. Ctrl-C, or an error in the callback, stops the work.
    pub fn wait<T: Send>(&self, py: Python<'_>, messages: &Mutex<Receiver<T>>) -> PyResult<Option<T>> {
        loop {
            match py.detach(|| messages.lock().recv_timeout(POLL)) {
                Err(RecvTimeoutError::Timeout) => {
                    let share = self.bytes.load(Relaxed) as f64 / self.total_bytes.load(Relaxed).max(1) as f64;
                    py.check_signals().and_then(|()| self.report(py, share.min(1.0))).inspect_err(|_| self.stop())?;
                }
                message => return Ok(message.ok()),
            }
        }
    }

    pub fn warn_of_notices(&self, py: Python<'_>) -> PyResult<()> {
        let notices = std::mem::take(&mut *self.notices.lock());
        let warn = |notice: String| {
            PyErr::warn(py, &py.get_type::<PyUserWarning>(), &CString::new(notice.replace('\0', " "))?, 2)
        };
        notices.into_iter().try_for_each(warn)
    }

    /// Runs `work` on a thread of its own, which has ended by the time that this returns.
    pub fn run<T: Send>(&self, py: Python<'_>, work: impl FnOnce() -> refmap_engine::Result<T> + Send) -> Result<T> {
        let (sender, receiver) = channel();
        let receiver = Mutex::new(receiver);
        let outcome = std::thread::scope(|scope| {
            let worker = std::thread::Builder::new().stack_size(STACK_BYTES);
            let worker = worker.spawn_scoped(scope, move || _ = sender.send(refmap_ingest::catch_panic(work)))?;
            let outcome = self.wait(py, &receiver);
            // The worker may need the GIL to finish, if it is inside a user's function.
            let _ = py.detach(|| worker.join());
            outcome
        });
        self.bar.iter().for_each(Terminal::clear);
        let value = outcome?.expect("the worker sends its outcome")?;
        self.report(py, 1.0)?;
        self.warn_of_notices(py)?;
        Ok(value)
    }
}
