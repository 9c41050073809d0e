//! SQL: DataFusion plans and optimizes a query, and then joins that an index answers are fused into programs.

mod arithmetic;
mod exec;
mod fuse;
mod join;
mod lineage;
mod node;
mod numbering;
mod ordered;
mod parse;
mod point;
mod provider;
mod query;
mod session;
mod size;
mod unpivot;
mod using;

pub(crate) use self::arithmetic::check_negations;
pub(crate) use self::lineage::spelled_columns;
pub(crate) use self::parse::{bind_params, parse_expression};
pub use self::provider::ROW_NUMBER;
pub(crate) use self::provider::{FILE_SHIFT, with_number};
pub(crate) use self::query::{Planned, plan_sql};
pub use self::query::{Query, SqlOptions};
pub(crate) use self::session::new_session;
pub use self::session::{CATALOG, SCHEMA};
