//! SQL: DataFusion plans and optimizes a query, and then joins that an index answers are fused into programs.

mod arithmetic;
mod conditions;
mod events;
mod exec;
mod fuse;
mod indexed;
mod join;
mod lineage;
mod node;
mod numbering;
mod ordered;
mod parse;
mod point;
mod provider;
mod query;
mod resolve;
mod session;
mod size;
mod stored;
mod unpivot;
mod using;
mod walk;

pub(crate) use self::arithmetic::check_negations;
pub use self::events::ROW_NUMBER;
pub(crate) use self::events::{FILE_SHIFT, with_number};
pub(crate) use self::lineage::spelled_columns;
pub(crate) use self::parse::{bind_params, parse_expression};
pub(crate) use self::query::{Planned, plan_sql};
pub use self::query::{Query, SqlOptions};
pub(crate) use self::session::new_session;
pub use self::session::{CATALOG, SCHEMA};
pub(crate) use self::walk::each_expression;
