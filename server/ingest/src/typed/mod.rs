//! Files that carry their own types: Parquet and Arrow.

mod conform;
mod ipc;
mod parquet;

pub use self::conform::{common_type, conform, conform_column};
pub(crate) use self::ipc::{ipc_batches, ipc_schema};
pub(crate) use self::parquet::{ParquetFile, RowRange};
use crate::parallel::catch_panic;
use crate::{Error, Result, SourceFile};

/// The rows of a piece. It is also the size of the row groups that a job writes.
pub(crate) const PIECE_ROWS: usize = 1 << 17;

/// The decoders can panic on a damaged file, which is the file's fault and should name it.
pub(crate) fn decode<T, E: ToString>(file: &SourceFile, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
    catch_panic(|| work().map_err(|error| file.unreadable(error))).map_err(|error| match error {
        Error::Panic(problem) => file.unreadable(format!("it is damaged ({problem})")),
        other => other,
    })
}
