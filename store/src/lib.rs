//! Reference tables on disk: memory-mapped Arrow IPC files with stored indexes.
//!
//! A [`Store`] is a directory. A [`TableWriter`] builds a table version in it, and [`Store::publish`] makes any
//! number of versions current at once. A [`Snapshot`] pins what was current when it was taken. Its [`Table`]s
//! answer lookups in two steps: [`Table::probe`] turns keys into row ids, and [`Table::gather`] turns row ids
//! into columns.
//!
//! A store also holds [`SharedArray`]s, which many processes write in place, and temporary [`Blob`]s.
//!
//! Everything here is synchronous and starts no thread. `schemas/FORMAT.md` specifies the files.

mod array;
mod blob;
mod collect;
mod convert;
mod disk;
mod error;
mod extent;
mod gather;
mod history;
mod hold;
mod holders;
mod index;
mod ipc;
mod kernel;
mod lease;
mod link;
mod mapping;
mod plain;
mod publish;
mod quota;
mod replica;
mod reserve;
mod scalar;
mod size;
mod snapshot;
mod status;
mod store;
mod table;
mod token;
mod verify;
mod write;

pub use array::{ArraySpec, ArrayWriter, SharedArray};
pub use blob::Blob;
pub use collect::{Collected, Retention};
pub use convert::{check_key_type, check_probe_type, convert_probe, describe_type};
pub use error::{Error, Result};
pub use extent::Extent;
pub use gather::{MAX_GATHER_BYTES, ShortText};
pub use history::find_version;
pub use hold::Hold;
pub use holders::ProcessMemory;
pub use index::{Found, Pairs, Search, normalize, null_in_any};
pub use lease::Lease;
pub use link::{ForeignKey, Link};
pub use mapping::WritableBytes;
pub use plain::{allowing_dictionaries, cast_batch, plain_schema, plain_type};
pub use publish::BuildLock;
pub use replica::Pulled;
pub use scalar::Scalar;
pub use size::{array_bytes, repeatable_rows, used_bytes};
pub use snapshot::Snapshot;
pub use store::{Exclusive, Store};
pub use table::{Table, split_address};
pub use token::ServerLock;
pub use write::{SealedTable, TableWriter};

/// Arrow's other implementations index arrays with signed 32-bit integers.
pub const MAX_ROWS: usize = i32::MAX as usize;
