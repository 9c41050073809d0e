//! The DataFusion session in which refmap's SQL has its meaning.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    Session,
};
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

/// What every session starts as. Building one takes longer than a point query.
static TEMPLATE: LazyLock<SessionState> = LazyLock::new(|| {
    let mut config = SessionConfig::new()
        .with_target_partitions(1)
        .with_batch_size(BATCH_ROWS)
        .with_default_catalog_and_schema(CATALOG, SCHEMA);
    let parser = &mut config.options_mut().sql_parser;
    // Names keep their case, and are matched by refmap's own rule.
    parser.enable_ident_normalization = false;
    parser.collect_spans = true;
    parser.map_string_types_to_utf8view = false;
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_analyzer_rule(Arc::new(CheckedArithmetic));
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(IntegerOperators));
    builder.build()
});

pub(crate) fn new_session(options: &SqlOptions, snapshot: &Snapshot) -> Result<SessionState> {
    let mut state = TEMPLATE.clone();
    state.config_mut().set_extension(Arc::new(Threads(options.threads)));
    // A clone would share its tables with every other session.
    let (catalogs, catalog) = (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new());
    catalog.register_schema(SCHEMA, Arc::new(MemorySchemaProvider::new()))?;
    catalogs.register_catalog(CATALOG.into(), Arc::new(catalog));
    state.register_catalog_list(Arc::new(catalogs));
    let mut functions = [lookup_function(snapshot)].into_iter().chain(options.functions.iter().map(to_udf));
    functions.try_for_each(|function| state.register_udf(function).map(drop))?;
    state.mark_start_execution();
    Ok(state)
}

/// What a plan runs in. It spills only if it has a folder to; by default DataFusion would use TMPDIR.
pub(super) fn task_context(
    state: &SessionState,
    memory_bytes: usize,
    scratch: Option<&Path>,
) -> Result<Arc<TaskContext>> {
    let mode = scratch.map_or(DiskManagerMode::Disabled, |scratch| DiskManagerMode::Directories(vec![scratch.into()]));
    let disk = DiskManagerBuilder::default().with_mode(mode).with_max_temp_directory_size(u64::MAX);
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory_bytes)));
    Ok(Arc::new(TaskContext::from(state).with_runtime(runtime.with_disk_manager_builder(disk).build_arc()?)))
}
