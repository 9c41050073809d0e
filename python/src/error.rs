//! Errors to the exceptions of `refmap.errors`.

use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::import_exception;
use pyo3::prelude::*;
use refmap_client::flight;
use refmap_engine::Error as EngineError;
use refmap_ingest::Error as IngestError;
use refmap_schemas::NameError;
use refmap_schemas::wire::ErrorKind;
use refmap_store::Error as StoreError;

import_exception!(refmap.errors, RefmapError);
import_exception!(refmap.errors, NotFoundError);
import_exception!(refmap.errors, TableNotFoundError);
import_exception!(refmap.errors, KeyTypeError);
import_exception!(refmap.errors, DataError);
import_exception!(refmap.errors, PipelineError);
import_exception!(refmap.errors, GoneError);
import_exception!(refmap.errors, SealedError);
import_exception!(refmap.errors, ArrayBusyError);
import_exception!(refmap.errors, ArrayExistsError);
import_exception!(refmap.errors, NoSpaceError);
import_exception!(refmap.errors, LimitError);
import_exception!(refmap.errors, AuthError);
import_exception!(refmap.errors, UnavailableError);

pub type Result<T> = std::result::Result<T, Error>;

/// Lets `?` take any of refmap's errors.
pub struct Error(PyErr);

impl From<Error> for PyErr {
    fn from(Error(error): Error) -> Self {
        error
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<uuid::Error> for Error {
    fn from(error: uuid::Error) -> Self {
        Self(PyValueError::new_err(error.to_string()))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self(PyValueError::new_err(error.to_string()))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        EngineError::from(error).into()
    }
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        EngineError::from(error).into()
    }
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        use EngineError::{Function, Ingest, Io, Store};
        let raised = match error.root() {
            Io(io) | Store(StoreError::Io(io)) | Ingest(IngestError::Io(io)) => {
                std::io::Error::new(io.kind(), error.to_string()).into()
            }
            _ => exception(error.kind(), error.to_string()),
        };
        if let Function { cause, .. } = error.root() {
            Python::attach(|py| raised.set_cause(py, cause.downcast_ref::<PyErr>().map(|cause| cause.clone_ref(py))));
        }
        Self(raised)
    }
}

impl From<flight::Error> for Error {
    fn from(error: flight::Error) -> Self {
        Self(exception(error.kind, error.message))
    }
}

fn exception(kind: ErrorKind, message: String) -> PyErr {
    match kind {
        ErrorKind::TableNotFound => TableNotFoundError::new_err(message),
        ErrorKind::NotFound => NotFoundError::new_err(message),
        ErrorKind::KeyType => KeyTypeError::new_err(message),
        ErrorKind::Data => DataError::new_err(message),
        ErrorKind::Pipeline => PipelineError::new_err(message),
        ErrorKind::Invalid => PyValueError::new_err(message),
        ErrorKind::Gone => GoneError::new_err(message),
        ErrorKind::Sealed => SealedError::new_err(message),
        ErrorKind::ArrayBusy => ArrayBusyError::new_err(message),
        ErrorKind::ArrayExists => ArrayExistsError::new_err(message),
        ErrorKind::NoSpace => NoSpaceError::new_err(message),
        ErrorKind::Limit | ErrorKind::Timeout => LimitError::new_err(message),
        ErrorKind::Unauthenticated | ErrorKind::Forbidden => AuthError::new_err(message),
        ErrorKind::Unavailable => UnavailableError::new_err(message),
        ErrorKind::Interrupted => PyKeyboardInterrupt::new_err(()),
        ErrorKind::Conflict | ErrorKind::Unsupported | ErrorKind::Internal => RefmapError::new_err(message),
    }
}
