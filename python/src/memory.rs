//! Mapped memory, exported through Python's buffer protocol.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_int;
use std::sync::Arc;

use arrow::buffer::Buffer;
use pyo3::ffi;
use pyo3::prelude::*;
use refmap_store::{ArrayWriter, SharedArray, WritableBytes};

/// Bytes that stay mapped for as long as this object, and so any view of it, lives.
#[pyclass(frozen, module = "refmap._native")]
pub struct Memory {
    address: usize,
    length: usize,
    is_writable: bool,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Memory {
    pub fn read_only(buffer: Buffer) -> Self {
        Self {
            address: buffer.as_ptr().expose_provenance(),
            length: buffer.len(),
            is_writable: false,
            _owner: Box::new(buffer),
        }
    }

    pub fn live(array: Arc<SharedArray>) -> Self {
        let bytes = array.live_bytes();
        Self { address: bytes.expose_provenance(), length: bytes.len(), is_writable: false, _owner: Box::new(array) }
    }

    /// For use while the caller holds the array's writer.
    pub fn writable(bytes: Arc<WritableBytes>) -> Self {
        Self {
            address: bytes.address().expose_provenance(),
            length: bytes.len(),
            is_writable: true,
            _owner: Box::new(bytes),
        }
    }

    /// Keeps the array from being sealed while it lives.
    pub fn locked(writer: ArrayWriter) -> Self {
        let memory = Self::writable(writer.bytes().clone());
        Self { _owner: Box::new(writer), ..memory }
    }
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let Self { address, length, is_writable, .. } = *this.get();
        let address = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: Python passes a view to fill. The view takes a reference to this object, whose owner keeps the
        // bytes mapped, and the call refuses a request to write to read-only ones.
        let status = unsafe {
            ffi::PyBuffer_FillInfo(view, this.as_ptr(), address, length as isize, c_int::from(!is_writable), flags)
        };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}
