//! The DataFusion session in which refmap's SQL has its meaning.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use refmap_ingest::BATCH_ROWS;

use super::arithmetic::{CheckedSums, IntegerOperators};
use crate::function::to_udf;
use crate::{Function, Result};

/// Where tools that insist on full names find the tables.
pub const CATALOG: &str = "refmap";
pub const SCHEMA: &str = "main";

/// The threads that read events, which is apart from how many partitions a plan has.
struct Threads(usize);

pub(super) fn threads_of(session: &dyn Session) -> usize {
    session.config().get_extension::<Threads>().map_or(1, |threads| threads.0)
}

pub(crate) fn new_session(
    threads: usize,
    functions: &[Arc<dyn Function>],
    memory_bytes: Option<usize>,
) -> Result<SessionState> {
    let mut config = SessionConfig::new()
        .with_target_partitions(1)
        .with_extension(Arc::new(Threads(threads)))
        .with_batch_size(BATCH_ROWS)
        .with_default_catalog_and_schema(CATALOG, SCHEMA);
    let parser = &mut config.options_mut().sql_parser;
    // Names keep their case, and are matched by refmap's own rule.
    parser.enable_ident_normalization = false;
    parser.collect_spans = true;
    parser.map_string_types_to_utf8view = false;
    // By default DataFusion would spill to TMPDIR.
    let disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let runtime = RuntimeEnvBuilder::new().with_disk_manager_builder(disk);
    let runtime = memory_bytes.into_iter().fold(runtime, |runtime, bytes| runtime.with_memory_limit(bytes, 1.0));
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime.build_arc()?)
        .with_default_features()
        .with_analyzer_rule(Arc::new(CheckedSums));
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(IntegerOperators));
    let mut state = builder.build();
    functions.iter().try_for_each(|function| state.register_udf(to_udf(function)).map(drop))?;
    state.mark_start_execution();
    Ok(state)
}
