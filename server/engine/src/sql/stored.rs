//! A stored table, as a DataFusion table.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as DataFusionResult;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;
use refmap_ingest::BATCH_ROWS;
use refmap_store::{Table, repeatable_rows};

use super::exec::ScanExec;
use super::point::Keys;
use super::provider::{provider_of, scanned_columns};
use crate::Result;

/// DataFusion's joins cut their output by rows alone, so one long value that many rows match would overflow a batch.
/// Returns fewer rows than usual if the plan joins a table with such a value.
pub(super) fn join_batch_rows(plan: &LogicalPlan) -> Result<Option<usize>> {
    let (mut has_join, mut tables) = (false, Vec::new());
    plan.apply_with_subqueries(|node| {
        has_join |= matches!(node, LogicalPlan::Join(_));
        if let LogicalPlan::TableScan(scan) = node {
            tables.extend(provider_of::<StoredProvider>(scan).map(|stored| (stored.table, scanned_columns(scan))));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let columns =
        tables.iter().flat_map(|(table, columns)| columns.iter().map(|&column| table.stored().column(column)));
    Ok(has_join.then(|| repeatable_rows(columns)).filter(|&rows| rows < BATCH_ROWS))
}

#[derive(Clone, Debug)]
pub(super) struct StoredProvider {
    pub table: Arc<Table>,
    pub use_indexes: bool,
}

impl StoredProvider {
    fn keys(&self, filters: &[Expr]) -> Result<Option<Keys>> {
        if self.use_indexes { Keys::of(&self.table, filters) } else { Ok(None) }
    }
}

/// The keys and the columns, if this is a scan of a few rows that an index finds.
pub(super) fn point_scan(plan: &LogicalPlan) -> Option<(Keys, Vec<usize>)> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    let keys = provider_of::<StoredProvider>(scan)?.keys(&scan.filters).ok()?.filter(Keys::finds_few_rows)?;
    scan.fetch.is_none().then(|| (keys, scanned_columns(scan)))
}

#[async_trait]
impl TableProvider for StoredProvider {
    fn schema(&self) -> SchemaRef {
        self.table.schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Inexact, so each filter stays in the plan too. The join rewrite relies on that.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let table = self.table.clone();
        let columns: Arc<[usize]> = projection.map_or_else(|| table.all_columns().into(), Into::into);
        let found = self.keys(filters)?.map(|keys| keys.rows()).transpose()?;
        let rows = found.as_ref().map_or(table.num_rows(), UInt32Array::len).min(limit.unwrap_or(usize::MAX));
        let label =
            format!("{}: {}, {rows} rows", if found.is_some() { "IndexScan" } else { "TableScan" }, table.name());
        let partitions = rows.div_ceil(BATCH_ROWS).clamp(1, session.config().target_partitions());
        let schema = Arc::new(table.schema().project(&columns)?);
        // Batches are gathered, not sliced. That checks them, and keeps the whole mapping out of memory accounts.
        let open = move |partition: usize| {
            let (table, columns, found) = (table.clone(), columns.clone(), found.clone());
            let end = rows * (partition + 1) / partitions;
            let batches = (rows * partition / partitions..end).step_by(BATCH_ROWS).flat_map(move |start| {
                let count = BATCH_ROWS.min(end - start);
                let every_row = || UInt32Array::from_iter_values(start as u32..(start + count) as u32);
                match table
                    .gather_batches(&columns, &found.as_ref().map_or_else(every_row, |found| found.slice(start, count)))
                {
                    Ok(batches) => batches.into_iter().map(Ok).collect(),
                    Err(error) => vec![Err(error.into())],
                }
            });
            futures::stream::iter(batches).boxed()
        };
        Ok(Arc::new(ScanExec::new(label, schema, partitions, Precision::Exact(rows), None, Arc::new(open))))
    }
}
