//! The DataFusion session in which refmap's SQL has its meaning.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, TaskContext};
use datafusion::prelude::SessionConfig;
use refmap_ingest::BATCH_ROWS;
use refmap_store::Snapshot;

use super::arithmetic::{CheckedArithmetic, IntegerOperators};
use crate::function::{lookup_function, to_udf};
use crate::{Result, SqlOptions};

/// Where tools that insist on full names find the tables.
pub const CATALOG: &str = "refmap";
pub const SCHEMA: &str = "main";

/// The threads that read events, which is apart from how many partitions a plan has.
struct Threads(usize);

pub(super) fn threads_of(session: &dyn Session) -> usize {
    session.config().get_extension::<Threads>().map_or(1, |threads| threads.0)
}

pub(crate) fn new_session(options: &SqlOptions, snapshot: &Snapshot) -> Result<SessionState> {
    let SqlOptions { threads, functions, memory_bytes, .. } = options;
    let mut config = SessionConfig::new()
        .with_target_partitions(1)
        .with_extension(Arc::new(Threads(*threads)))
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
    let runtime = runtime.with_memory_pool(Arc::new(FairSpillPool::new(*memory_bytes)));
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime.build_arc()?)
        .with_default_features()
        .with_analyzer_rule(Arc::new(CheckedArithmetic));
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(IntegerOperators));
    let mut state = builder.build();
    let mut functions = [lookup_function(snapshot)].into_iter().chain(functions.iter().map(to_udf));
    functions.try_for_each(|function| state.register_udf(function).map(drop))?;
    state.mark_start_execution();
    Ok(state)
}

/// What a plan runs in. It spills only if it has a folder to.
pub(super) fn task_context(state: &SessionState, scratch: Option<&std::path::Path>) -> Result<Arc<TaskContext>> {
    let Some(scratch) = scratch else { return Ok(state.task_ctx()) };
    let disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Directories(vec![scratch.into()]));
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(state.runtime_env().memory_pool.clone());
    let runtime = runtime.with_disk_manager_builder(disk.with_max_temp_directory_size(u64::MAX));
    Ok(Arc::new(TaskContext::from(state).with_runtime(runtime.build_arc()?)))
}
