//! Files to typed Arrow batches, for tables and events alike.
//!
//! A [`Source`] is a list of files with one schema. It cuts them into [`Piece`]s that any thread can decode, and
//! [`in_order`] runs such pieces on all cores while keeping their order.
//!
//! The types of text columns are guessed from a sample. If a later value disproves a guess, reading fails with
//! [`Error::GuessTooNarrow`], and [`Source::survey_all`] gives the schema to start again with.

mod error;
mod files;
mod format;
mod input;
mod objects;
mod opened;
mod parallel;
mod partitions;
mod piece;
mod schema;
mod side_files;
mod source;
mod text;
mod typed;

pub use error::{Error, Place, Result};
pub use files::{SourceFile, anchor, find_files};
pub use objects::{Bucket, is_bucket, is_url, without_secrets};
pub use parallel::{catch_panic, in_order, map_in_parallel};
pub use piece::{BadRow, Piece};
pub use schema::Hints;
pub use source::Source;
pub use typed::{common_type, conform, conform_column};

/// The rows of a batch: enough to repay each call, and few enough for a batch's columns to stay in cache.
pub const BATCH_ROWS: usize = 8192;

pub const MAX_COLUMNS: usize = 10_000;
