//! Loads tables into a store, and runs pipelines and SQL against it.
//!
//! Pipeline stages and indexed SQL joins both lower to a [`Program`]: a synchronous batch-to-batch function that
//! carries row ids and gathers columns late. A job that is one program runs straight on a queue of file pieces.
//! Anything else runs as a DataFusion plan, in which programs are operators.

mod enricher;
mod error;
mod events;
mod function;
mod job;
mod load;
mod output;
mod pipeline;
mod program;
mod progress;
mod sql;
mod widening;

pub use enricher::{EnrichOptions, Enricher};
pub use error::{Error, Result};
pub use function::{Function, FunctionResult};
pub use job::{Destination, Job, JobReport};
pub use load::{LoadOptions, LoadReport, Loaded, TableRequest, TableSource, load_tables};
pub use output::{Format, Output};
pub use pipeline::Pipeline;
pub use program::{Program, StageKind, StageReport};
pub use progress::{Progress, Silent};
pub use sql::{CATALOG, Query, ROW_NUMBER, SCHEMA, SqlOptions};

/// One thread for each core that this process may use.
pub fn default_threads() -> usize {
    // Asking reads several files, which a small batch would notice.
    static CORES: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}
