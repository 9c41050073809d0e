//! Shared arrays, and the files behind prepared values.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use refmap_store::SharedArray;

use crate::error::Result;
use crate::memory::Memory;

const SEAL_TURN: Duration = Duration::from_millis(250);

#[pyclass(frozen, module = "refmap._native")]
pub struct Array(pub Arc<SharedArray>);

#[pymethods]
impl Array {
    #[getter]
    fn name(&self) -> &str {
        self.0.name().as_str()
    }

    #[getter]
    fn id(&self) -> String {
        self.0.id().to_string()
    }

    #[getter]
    fn dtype(&self) -> &str {
        &self.0.spec().dtype
    }

    #[getter]
    fn shape(&self) -> Vec<u64> {
        self.0.spec().shape.clone()
    }

    #[getter]
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn is_sealed(&self) -> Result<bool> {
        Ok(self.0.is_sealed()?)
    }

    fn read(&self) -> Memory {
        Memory::live(self.0.clone())
    }

    fn view(&self, py: Python<'_>) -> Result<Memory> {
        Ok(Memory::locked(py.detach(|| self.0.writer())?))
    }

    /// Calls `assign` with the writable memory, holding the array's shared lock for that call alone.
    fn write(&self, py: Python<'_>, assign: &Bound<'_, PyAny>) -> Result<()> {
        let writer = py.detach(|| self.0.writer())?;
        let outcome = assign.call1((Memory::writable(writer.bytes().clone()),));
        writer.finish()?;
        Ok(outcome.map(drop)?)
    }

    /// Waits in short turns, so that Ctrl-C is seen.
    fn seal(&self, py: Python<'_>, seconds: f64) -> Result<()> {
        let start = Instant::now();
        loop {
            let left = seconds - start.elapsed().as_secs_f64();
            let turn = Duration::from_secs_f64(left.max(0.0).min(SEAL_TURN.as_secs_f64()));
            match py.detach(|| self.0.seal(turn)) {
                Err(refmap_store::Error::ArrayBusy { .. }) if turn == SEAL_TURN => py.check_signals()?,
                outcome => return Ok(outcome?),
            }
        }
    }
}

/// Owns a prepared value's file.
#[pyclass(frozen, module = "refmap._native")]
pub struct Blob(pub refmap_store::Blob);

#[pymethods]
impl Blob {
    #[getter]
    fn id(&self) -> String {
        self.0.id().to_string()
    }
}
