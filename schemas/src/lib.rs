//! The vocabulary that refmap's parts share: names, table and pipeline specs, and the manifest.
//!
//! Nothing here does I/O. `FORMAT.md` beside this crate specifies the files of a store.

mod manifest;
mod names;
mod params;
mod pipeline;
mod reading;
pub mod status;
mod table;
pub mod wire;

pub use manifest::{FORMAT_VERSION, FileEntry, IndexEntry, IndexKind, Manifest, Origin, RetiredVersion, TableEntry};
pub use names::{NameError, TableName, find_name, nearest_name};
pub use params::{Param, Params};
pub use pipeline::{LookupStage, OutputSpec, PipelineSpec, SpecError, Stage};
pub use reading::{ColumnType, Delimiter, ReadSettings};
pub use table::{Duplicates, TableSpec};
