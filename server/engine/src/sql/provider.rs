//! What a scan in a logical plan reads.

use datafusion::catalog::TableProvider;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::TableScan;

pub(super) fn provider_of<T: TableProvider + Clone>(scan: &TableScan) -> Option<T> {
    source_as_provider(&scan.source).ok()?.downcast_ref::<T>().cloned()
}

/// The columns of its table that a scan gives.
pub(super) fn scanned_columns(scan: &TableScan) -> Vec<usize> {
    scan.projection.clone().unwrap_or_else(|| (0..scan.projected_schema.fields().len()).collect())
}
