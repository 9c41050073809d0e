//! `refmap._native`. The Python package around it converts frames and keeps the public interface.
//!
//! No thread or runtime outlives the call that started it, except a stream's, so the process can fork at any time.

mod array;
mod error;
mod function;
mod memory;
mod pipeline;
mod remote;
mod store;
mod supervise;
mod table;
mod value;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::array::{Array, Blob};
    #[pymodule_export]
    use crate::memory::Memory;
    #[pymodule_export]
    use crate::pipeline::{Pipeline, Stream};
    #[pymodule_export]
    use crate::remote::Remote;
    #[pymodule_export]
    use crate::store::Store;
    #[pymodule_export]
    use crate::table::Table;

    #[pymodule_export]
    const ROW_NUMBER: &str = refmap_engine::ROW_NUMBER;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `refmap` command, and returns its exit status.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| refmap::run(arguments))
    }
}
