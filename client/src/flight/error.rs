//! One error for both ends of a connection.

use arrow::error::ArrowError;
use arrow_flight::error::FlightError;
use refmap_schemas::wire::{ERROR_KIND_HEADER, ErrorKind};
use serde_json::Value;
use tonic::{Code, Status};

/// An error's text travels in a header, and headers are limited.
const MAX_MESSAGE_BYTES: usize = 2000;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn code(&self) -> Code {
        use ErrorKind::*;
        match self.kind {
            TableNotFound | NotFound => Code::NotFound,
            KeyType | Data | Pipeline | Invalid => Code::InvalidArgument,
            Gone | Sealed | ArrayBusy | Conflict => Code::FailedPrecondition,
            ArrayExists => Code::AlreadyExists,
            NoSpace | Limit => Code::ResourceExhausted,
            Timeout => Code::DeadlineExceeded,
            Interrupted => Code::Cancelled,
            Unauthenticated => Code::Unauthenticated,
            Forbidden => Code::PermissionDenied,
            Unavailable => Code::Unavailable,
            Unsupported => Code::Unimplemented,
            Internal => Code::Internal,
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let mut status =
            Self::new(error.code(), &error.message[..error.message.floor_char_boundary(MAX_MESSAGE_BYTES)]);
        if let Ok(Value::String(kind)) = serde_json::to_value(error.kind)
            && let Ok(kind) = kind.parse()
        {
            status.metadata_mut().insert(ERROR_KIND_HEADER, kind);
        }
        status
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let named = status
            .metadata()
            .get(ERROR_KIND_HEADER)
            .and_then(|kind| serde_json::from_value(kind.to_str().ok()?.into()).ok());
        // With no name, it came from the transport.
        let kind =
            named.unwrap_or(if status.code() == Code::OutOfRange { ErrorKind::Limit } else { ErrorKind::Unavailable });
        let cause = std::iter::successors(std::error::Error::source(&status), |error| error.source()).last();
        Self::new(kind, cause.map_or(status.message().into(), |cause| format!("{}: {cause}", status.message())))
    }
}

impl From<FlightError> for Error {
    fn from(error: FlightError) -> Self {
        match error {
            FlightError::Tonic(status) => (*status).into(),
            other => Self::new(ErrorKind::Data, other),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::new(ErrorKind::Data, error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::invalid(error)
    }
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::invalid(error)
    }
}

impl From<refmap_store::Error> for Error {
    fn from(error: refmap_store::Error) -> Self {
        Self::new(error.kind(), error)
    }
}
