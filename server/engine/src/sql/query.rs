//! A planned query.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::StreamExt;
use refmap_schemas::Params;
use refmap_schemas::report::StageReport;
use refmap_store::{Snapshot, Store};

use super::fuse::{Fusion, fuse};
use super::lineage::{blank_numbers, event_scans, joined_to_text};
use super::node::{FusedNode, FusedPlanner};
use super::numbering::number_rows;
use super::parse::{bind_params, parse_query};
use super::point::Point;
use super::resolve::to_logical_plan;
use super::session::{new_session, task_context};
use super::stored::join_batch_rows;
use crate::events::Events;
use crate::{Budget, Diagnosis, Error, Function, Output, Program, Progress, Result};

const POLL: std::time::Duration = std::time::Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct SqlOptions {
    pub threads: usize,
    /// Off, DataFusion's own scans and joins run, and give the same rows.
    pub use_indexes: bool,
    pub params: Params,
    pub functions: Vec<Arc<dyn Function>>,
    /// The most that sorts, aggregates and hash joins may hold.
    pub memory_bytes: usize,
    /// Whether sorts and aggregates go on in the store's scratch space when they pass that.
    pub spills: bool,
    /// What the query may call its events.
    pub events_names: Vec<String>,
    /// Whether each stage notes the values that it sees.
    pub is_traced: bool,
}

impl Default for SqlOptions {
    fn default() -> Self {
        Self::within(Budget::default())
    }
}

impl SqlOptions {
    pub fn within(budget: Budget) -> Self {
        Self {
            threads: budget.threads(),
            use_indexes: true,
            params: Params::default(),
            functions: Vec::new(),
            memory_bytes: budget.spare_bytes(),
            spills: true,
            events_names: vec!["events".into()],
            is_traced: false,
        }
    }
}

pub struct Query {
    state: SessionState,
    fusion: Fusion,
    point: Option<Point>,
    schema: SchemaRef,
    threads: usize,
    memory_bytes: usize,
    is_explain: bool,
    /// Whether the plan has an extra last column that numbers the events.
    is_numbered: bool,
    /// Where it may spill, if it has an operator that can.
    spill_store: Option<Store>,
}

pub(crate) struct Planned {
    pub query: Query,
    /// The event columns that should be read in their other way, after which the query must be planned again.
    pub text_columns: BTreeSet<String>,
}

pub(crate) fn plan_sql(
    sql: &str,
    snapshot: &Snapshot,
    events: Option<&Events>,
    options: &SqlOptions,
) -> Result<Planned> {
    let (mut statement, is_explain) = parse_query(sql)?;
    bind_params(&mut statement, &options.params)?;
    let mut state = new_session(options, snapshot)?;
    // Tables are scanned in partitions already, and a round robin would queue without bound for a slow one.
    state.config_mut().options_mut().optimizer.enable_round_robin_repartition = events.is_some();
    let written = to_logical_plan(statement, &state, snapshot, events, options)?;
    if events.is_some() && event_scans(&written).is_empty() {
        return Err(Error::Invalid(format!(
            "the query never reads `{}`\nhint: run a query of tables alone with `refmap sql`",
            options.events_names[0]
        )));
    }
    if events.is_none() && only_filters_a_table(&written) {
        // A second pass would find nothing to do, and take as long as the first.
        state.config_mut().options_mut().optimizer.max_passes = 1;
    }
    let optimized = state.optimize(&written)?;
    // A blank column may be cast to a number only because of a neighbour that should have been text.
    let text_columns =
        Some(joined_to_text(&optimized)).filter(|names| !names.is_empty()).unwrap_or_else(|| blank_numbers(&optimized));
    let schema = result_schema(&optimized, is_explain);

    let rewrite = |plan| match options.use_indexes {
        true => fuse(plan, &state, options.is_traced),
        false => Ok(Fusion { plan, programs: Vec::new(), unindexed: Vec::new() }),
    };
    let mut fusion = rewrite(optimized.clone())?;
    let numbered = if is_explain || whole_program(&fusion.plan).is_some() { None } else { number_rows(&optimized)? };
    let is_numbered = numbered.is_some();
    if let Some(numbered) = numbered {
        fusion = rewrite(numbered)?;
    } else if fusion.plan.exists(|node| Ok(reorders_rows(node)))? {
        state.config_mut().options_mut().execution.target_partitions = options.threads;
    }
    let may_spill = options.spills && (is_numbered || fusion.plan.exists(|node| Ok(reorders_rows(node)))?);
    let spill_store = may_spill.then(|| snapshot.store().clone()).filter(|store| events.is_some() || store.exists());
    let point = whole_node(&fusion.plan).filter(|_| !is_explain).and_then(FusedNode::point);
    let SqlOptions { threads, memory_bytes, .. } = *options;
    Ok(Planned {
        query: Query { spill_store, state, fusion, point, schema, threads, memory_bytes, is_explain, is_numbered },
        text_columns,
    })
}

fn only_filters_a_table(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(projection) = plan else { return false };
    matches!(&*projection.input, LogicalPlan::Filter(filter) if matches!(*filter.input, LogicalPlan::TableScan(_)))
        && plan
            .apply_with_subqueries(|node| match node {
                LogicalPlan::Subquery(_) => Ok(TreeNodeRecursion::Stop),
                _ => Ok(TreeNodeRecursion::Continue),
            })
            .is_ok_and(|end| end == TreeNodeRecursion::Continue)
}

fn result_schema(plan: &LogicalPlan, is_explain: bool) -> SchemaRef {
    match is_explain {
        true => Arc::new(Schema::new(vec![Field::new("plan", DataType::Utf8, false)])),
        false => plan.schema().inner().clone(),
    }
}

/// Other plans run as one partition, so that their rows come in the table's order.
fn reorders_rows(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_) | LogicalPlan::Window(_) | LogicalPlan::Join(_))
}

fn whole_node(plan: &LogicalPlan) -> Option<&FusedNode> {
    if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
}

fn whole_program(plan: &LogicalPlan) -> Option<(Arc<Program>, Vec<usize>)> {
    let node = whole_node(plan)?;
    Some((node.fused.program.clone(), node.events()?.1))
}

impl Query {
    /// Plans a read-only query of a snapshot's tables.
    pub fn new(sql: &str, snapshot: &Snapshot, options: &SqlOptions) -> Result<Self> {
        Ok(plan_sql(sql, snapshot, None, options)?.query)
    }

    /// The result's schema and the parameters' schema, for a query whose parameters have no values yet.
    pub fn describe(sql: &str, snapshot: &Snapshot) -> Result<(SchemaRef, Schema)> {
        let (statement, is_explain) = parse_query(sql)?;
        let state = new_session(&SqlOptions::default(), snapshot)?;
        let written = to_logical_plan(statement, &state, snapshot, None, &SqlOptions::default())?;
        let mut parameters: Vec<_> = written.get_parameter_types()?.into_iter().collect();
        parameters.sort_by_key(|(name, _)| (name[1..].parse::<u32>().unwrap_or(u32::MAX), name.clone()));
        let field =
            |(name, data_type): (String, Option<DataType>)| Field::new(name, data_type.unwrap_or(DataType::Utf8), true);
        // Optimizing settles the result's types, but may need the values.
        let plan = state.optimize(&written).unwrap_or(written);
        Ok((result_schema(&plan, is_explain), Schema::new(parameters.into_iter().map(field).collect::<Vec<_>>())))
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether the query was written under `EXPLAIN`, so that its rows are the lines of its plan.
    pub fn is_explain(&self) -> bool {
        self.is_explain
    }

    /// Whether it reads only a few rows by their keys, and so runs in moments on the calling thread.
    pub fn is_point(&self) -> bool {
        self.point.is_some()
    }

    /// Runs the query on threads that last only as long as this call.
    pub fn write(&self, output: Output<'_>, progress: &dyn Progress) -> Result<()> {
        if output.format().is_some() {
            self.check_column_names()?;
        }
        let columns: Vec<usize> = (0..self.schema.fields().len()).collect();
        output.write_all(&self.schema, self.numbered_batches(progress)?.map(|batch| Ok(batch?.project(&columns)?)))
    }

    /// `progress` is asked now and then whether to go on.
    pub(crate) fn numbered_batches<'a>(
        &self,
        progress: &'a dyn Progress,
    ) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>> {
        if self.is_explain {
            let lines = Arc::new(StringArray::from_iter_values(self.explain()?.lines()));
            return Ok(Box::new([Ok(RecordBatch::try_new(self.schema.clone(), vec![lines])?)].into_iter()));
        }
        if let Some(point) = &self.point {
            return Ok(Box::new(point.run()?.into_iter().map(Ok)));
        }
        let mut state = self.state.clone();
        if let Some(rows) = join_batch_rows(&self.fusion.plan)? {
            *state.config_mut() = state.config().clone().with_batch_size(rows);
        }
        let runtime = match state.config().target_partitions() {
            1 => tokio::runtime::Builder::new_current_thread().enable_time().build()?,
            _ => tokio::runtime::Builder::new_multi_thread().worker_threads(self.threads).enable_time().build()?,
        };
        // A reader may have no right to write in the store, and can still run whatever fits in memory.
        let scratch = self.spill_store.as_ref().and_then(|store| store.scratch().ok());
        let context = task_context(&state, self.memory_bytes, scratch.as_ref().map(|scratch| scratch.path()))?;
        let stream =
            runtime.block_on(async { Ok::<_, Error>(execute_stream(self.physical_plan(&state).await?, context)?) })?;
        // The stream is dropped first. That stops the threads that feed it, which the runtime waits for.
        let mut running = (stream, runtime, scratch);
        Ok(Box::new(std::iter::from_fn(move || {
            let (stream, runtime, _) = &mut running;
            loop {
                if let Err(stop) = progress.advance(0, 0) {
                    return Some(Err(stop));
                }
                if let Ok(batch) = runtime.block_on(async { tokio::time::timeout(POLL, stream.next()).await }) {
                    return Some(batch?.map_err(Error::from));
                }
            }
        })))
    }

    async fn physical_plan(&self, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(FusedPlanner)]);
        Ok(planner.create_physical_plan(&self.fusion.plan, state).await?)
    }

    /// The physical plan, and why any join in it uses no index.
    pub fn explain(&self) -> Result<String> {
        fn describe(plan: &Arc<dyn ExecutionPlan>, mut depth: usize, text: &mut String) {
            if plan.name() != "CooperativeExec" {
                for line in displayable(plan.as_ref()).one_line().to_string().lines() {
                    text.push_str(&format!("{}{line}\n", "  ".repeat(depth)));
                }
                depth += 1;
            }
            plan.children().into_iter().for_each(|child| describe(child, depth, text));
        }
        let mut text = String::new();
        describe(&futures::executor::block_on(self.physical_plan(&self.state))?, 0, &mut text);
        self.unindexed_joins().for_each(|reason| text.push_str(&format!("\n{reason}\n")));
        Ok(text)
    }

    pub(crate) fn unindexed_joins(&self) -> impl Iterator<Item = String> {
        self.fusion.unindexed.iter().map(|reason| format!("No index answers {reason}."))
    }

    /// `a.name` and `b.name` are apart in a query, but would be one name in a file.
    pub(crate) fn check_column_names(&self) -> Result<()> {
        let mut seen = HashSet::new();
        self.schema.fields().iter().map(|field| field.name()).find(|name| !seen.insert(*name)).map_or(Ok(()), |name| {
            Err(Error::Invalid(format!(
                "two result columns are named `{name}`\nhint: rename one with AS or, if it is the key, join with USING"
            )))
        })
    }

    /// The program and the event columns that it reads, if that is the whole query.
    pub(crate) fn as_program(&self) -> Option<(Arc<Program>, Vec<usize>)> {
        whole_program(&self.fusion.plan).filter(|_| !self.is_explain)
    }

    pub(crate) fn is_row_by_row(&self) -> bool {
        self.is_numbered
    }

    pub(crate) fn event_columns(&self) -> Vec<usize> {
        let scans = event_scans(&self.fusion.plan).into_iter();
        scans
            .flat_map(|(scan, columns)| {
                columns.into_iter().filter(move |&column| column < scan.events.schema().fields().len())
            })
            .collect()
    }

    pub(crate) fn events_read(&self) -> u64 {
        let scans = event_scans(&self.fusion.plan);
        scans.first().map_or(0, |(scan, _)| scan.rows_read.load(Ordering::Relaxed) / scans.len() as u64)
    }

    pub(crate) fn stages(&self, diagnosis: Option<Diagnosis>) -> Vec<StageReport> {
        self.fusion
            .programs
            .iter()
            .rev()
            .flat_map(|fused| fused.program.report(&fused.counts.lock(), diagnosis))
            .collect()
    }
}
