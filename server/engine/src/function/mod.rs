//! The functions that refmap adds to SQL.

mod choose;
mod lookup;
mod user;

pub(crate) use self::choose::{true_bits, without_branches};
pub(crate) use self::lookup::{as_lookup, gather_row, lookup_function, row_type};
pub(crate) use self::user::to_udf;
pub use self::user::{Function, FunctionResult};
