//! refmap's physical operators: a program over another operator, and a leaf.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use crate::program::Counts;
use crate::{Error, Program};

type Expressions<'a> = &'a mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>;
type OpenPartition = Arc<dyn Fn(usize) -> BoxStream<'static, crate::Result<RecordBatch>> + Send + Sync>;

/// A program in a plan, with what it has counted so far.
#[derive(Clone, Debug)]
pub(super) struct Fused {
    pub program: Arc<Program>,
    pub counts: Arc<Mutex<Counts>>,
}

impl Fused {
    pub fn new(program: Program) -> Self {
        Self { program: Arc::new(program), counts: Arc::default() }
    }

    pub fn run(&self, batch: &RecordBatch) -> crate::Result<Vec<RecordBatch>> {
        let mut results = Vec::new();
        self.run_into(batch, |result| {
            results.push(result);
            Ok(())
        })?;
        Ok(results)
    }

    fn run_into(
        &self,
        batch: &RecordBatch,
        mut emit: impl FnMut(RecordBatch) -> crate::Result<()>,
    ) -> crate::Result<()> {
        let mut counts = Counts::default();
        let run = self.program.run(batch, &mut counts, &mut emit);
        // A row's position within some operator's batch would mean nothing to the user.
        run.map_err(|error| if let Error::Row { source, .. } = error { *source } else { error })?;
        self.counts.lock().add(&counts);
        Ok(())
    }

    /// A fan-out can give any number of results, so it runs on a thread of its own, which waits for their reader.
    fn stream(&self, batch: RecordBatch) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        if !self.program.fans_out() {
            return Ok(futures::stream::iter(self.run(&batch)?).map(Ok).boxed());
        }
        let mut results = RecordBatchReceiverStreamBuilder::new(self.program.schema().clone(), 4);
        let (fused, sender) = (self.clone(), results.tx());
        let send = move |result| sender.blocking_send(Ok(result)).map_err(|_| refmap_ingest::Error::Stopped.into());
        results.spawn_blocking(move || Ok(fused.run_into(&batch, send)?));
        Ok(results.build().boxed())
    }
}

fn properties(schema: &SchemaRef, partitions: usize, order: Option<PhysicalSortExpr>) -> Arc<PlanProperties> {
    let equivalences = EquivalenceProperties::new_with_orderings(schema.clone(), order.map(|order| [order]));
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    Arc::new(PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded))
}

fn column(schema: &SchemaRef, position: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new(schema.field(position).name(), position))
}

fn row_count(schema: &SchemaRef, num_rows: Precision<usize>) -> Result<Arc<Statistics>> {
    Ok(Arc::new(Statistics { num_rows, ..Statistics::new_unknown(schema) }))
}

#[derive(Debug)]
pub(super) struct FusedLookupExec {
    fused: Fused,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl FusedLookupExec {
    pub fn new(fused: Fused, input: Arc<dyn ExecutionPlan>) -> Self {
        let schema = fused.program.schema();
        let order = input.output_ordering().map(|ordering| ordering.first()).and_then(|order| {
            let position = fused.program.passes_through(order.expr.downcast_ref::<Column>()?.index())?;
            Some(PhysicalSortExpr::new(column(schema, position), order.options))
        });
        let properties = properties(schema, input.output_partitioning().partition_count(), order);
        Self { fused, input, properties }
    }
}

impl DisplayAs for FusedLookupExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.fused.program, f)
    }
}

impl ExecutionPlan for FusedLookupExec {
    fn name(&self) -> &str {
        "FusedLookupExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(&self, _: Expressions<'_>) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(self.fused.clone(), children[0].clone())))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        row_count(&self.schema(), inputs[0].num_rows.to_inexact())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (fused, columns) = (self.fused.clone(), self.fused.program.input_columns());
        let enrich = move |batch: Result<RecordBatch>| fused.stream(batch?.project(&columns)?);
        let batches = self.input.execute(partition, context)?.map(enrich).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

pub(super) struct ScanExec {
    label: String,
    rows: Precision<usize>,
    open: OpenPartition,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    /// `ascending` is a column that the rows are sorted by.
    pub fn new(
        label: String,
        schema: SchemaRef,
        partitions: usize,
        rows: Precision<usize>,
        ascending: Option<usize>,
        open: OpenPartition,
    ) -> Self {
        let order = ascending.map(|position| PhysicalSortExpr::new_default(column(&schema, position)));
        Self { label, rows, open, properties: properties(&schema, partitions, order) }
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(&self, _: Expressions<'_>) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], arguments: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let is_whole = arguments.partition().is_none() || self.properties.partitioning.partition_count() == 1;
        row_count(&self.schema(), if is_whole { self.rows } else { Precision::Absent })
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), (self.open)(partition).map_err(Into::into))))
    }
}
