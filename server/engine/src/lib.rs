//! Loads tables into a store, and runs pipelines and SQL against it.
//!
//! Pipeline stages and indexed SQL joins both lower to a [`Program`]: a synchronous batch-to-batch function that
//! carries row ids and gathers columns late. A job that is one program runs straight on a queue of file pieces.
//! Anything else runs as a DataFusion plan, in which programs are operators.

mod budget;
mod diff;
mod enricher;
mod error;
mod events;
mod function;
mod identity;
mod inspect;
mod job;
mod load;
mod output;
mod paging;
mod pipeline;
mod program;
mod progress;
mod reading;
mod sql;
mod widening;

pub use budget::Budget;
pub use diff::{Diff, diff};
pub use enricher::{EnrichOptions, Enricher};
pub use error::{Error, Result};
pub use function::{Function, FunctionResult};
pub use inspect::{ColumnSummary, Inspection, inspect};
pub use job::{Folder, Job, Outcome, Shard, report_page, unfinished_snapshot};
pub use load::{LoadOptions, LoadReport, Loaded, Merged, TableRequest, TableSource, load_tables, merge};
pub use output::{Format, Output};
pub use paging::warm;
pub use pipeline::Pipeline;
pub use program::{Diagnosis, Program, check_match_rates};
pub use progress::{Progress, Silent};
pub use sql::{CATALOG, Query, ROW_NUMBER, SCHEMA, SqlOptions};
