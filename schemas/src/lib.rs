//! The vocabulary that refmap's parts share: names, table and pipeline specs, and the manifest.
//!
//! Nothing here does I/O. `FORMAT.md` beside this crate specifies the files of a store.

mod index;
mod manifest;
mod names;
pub mod offer;
mod params;
mod pipeline;
mod reading;
pub mod report;
mod stage;
pub mod status;
mod table;
pub mod wire;
mod written;

pub use index::{AsOf, Bounds, Direction, Duplicates, IndexKind, IndexSpec, Normalization, Overlaps, Tolerance};
pub use manifest::{DATA_FILE, FORMAT_VERSION, FileEntry, IndexEntry, Manifest, Origin, RetiredVersion, TableEntry};
pub use names::{NameError, TableName, find_name, nearest_name};
pub use params::{Param, Params};
pub use pipeline::{Lines, OutputSpec, PipelineSpec, SpecError};
pub use reading::{ColumnType, DecimalMark, Mark, ReadSettings};
pub use stage::{Lookup, LookupStage, Many, OnMiss, Stage};
pub use table::{Checks, TableSpec};
