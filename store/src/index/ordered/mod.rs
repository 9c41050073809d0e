//! The ordered index, which serves as-of, range, CIDR and prefix lookups alike.
//!
//! Within one key, each of those is a step function from a value to a row. [`scale`] turns any value into a point
//! that compares as unsigned words. [`build`] settles all overlaps in advance, and stores the steps in order. A
//! [`search`] is then for the last step at or before a point, through a directory that makes that about two reads.

mod build;
mod file;
mod measure;
mod scale;
mod search;
mod spans;
#[cfg(test)]
mod tests;
mod text;

pub(super) use self::build::build_order_index;
pub(super) use self::scale::check_order_types;
pub(super) use self::search::OrderIndex;
pub use self::search::Search;
