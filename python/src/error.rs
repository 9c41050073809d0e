//! Errors to the exceptions of `refmap.errors`.

use pyo3::exceptions::{PyKeyboardInterrupt, PyOSError, PyValueError};
use pyo3::import_exception;
use pyo3::prelude::*;
use refmap_engine::Error as EngineError;
use refmap_ingest::Error as IngestError;
use refmap_schemas::NameError;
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
        Self(exception(error.root(), error.to_string()))
    }
}

fn exception(root: &EngineError, message: String) -> PyErr {
    use EngineError::*;
    match root {
        Io(io) | Store(StoreError::Io(io)) | Ingest(IngestError::Io(io)) => {
            std::io::Error::new(io.kind(), message).into()
        }
        Name(NameError::InvalidTableName(_)) | Store(StoreError::Name(NameError::InvalidTableName(_))) => {
            PyValueError::new_err(message)
        }
        Store(StoreError::UnknownTable(_)) => TableNotFoundError::new_err(message),
        Name(_) | Store(StoreError::Name(_) | StoreError::UnknownArray(_)) => NotFoundError::new_err(message),
        Ingest(IngestError::NoFiles { .. } | IngestError::UnknownColumn { .. }) => NotFoundError::new_err(message),
        Store(
            StoreError::ProbeType { .. }
            | StoreError::KeyParts { .. }
            | StoreError::UnusableKey { .. }
            | StoreError::NoKey(_),
        ) => KeyTypeError::new_err(message),
        Store(StoreError::Collected(_) | StoreError::ArrayDropped(_) | StoreError::Released) => {
            GoneError::new_err(message)
        }
        Store(StoreError::Sealed(_)) => SealedError::new_err(message),
        Store(StoreError::ArrayBusy { .. }) => ArrayBusyError::new_err(message),
        Store(StoreError::ArrayExists(_)) => ArrayExistsError::new_err(message),
        Store(StoreError::NoSpace { .. }) => NoSpaceError::new_err(message),
        OutputFolder { .. } => PyOSError::new_err(message),
        Ingest(IngestError::Panic(_)) | Store(_) | Redefined { .. } => RefmapError::new_err(message),
        Ingest(_) | DuplicateKey { .. } | Arrow(_) | Parquet(_) => DataError::new_err(message),
        Interrupted => PyKeyboardInterrupt::new_err(()),
        Function { cause, .. } => Python::attach(|py| {
            let error = PipelineError::new_err(message);
            error.set_cause(py, cause.downcast_ref::<PyErr>().map(|cause| cause.clone_ref(py)));
            error
        }),
        Spec(_) | Sql(_) | Invalid(_) | Shared(_) | Context { .. } | Row { .. } => PipelineError::new_err(message),
    }
}
