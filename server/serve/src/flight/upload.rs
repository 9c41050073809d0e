//! Loading a table from a client's stream.

use std::sync::Arc;

use arrow::array::RecordBatchIterator;
use arrow::error::ArrowError;
use futures::TryStreamExt;
use refmap_engine::{LoadOptions, Silent, TableRequest, TableSource, load_tables};
use refmap_schemas::wire::TableTarget;
use refmap_schemas::{TableName, TableSpec};

use super::tables::describe;
use crate::server::Server;
use crate::streams::Incoming;
use crate::{Error, Result, engine_error};

pub(super) async fn load(server: &Arc<Server>, target: TableTarget, mut incoming: Incoming) -> Result<Vec<u8>> {
    let name: TableName = target.table.parse().map_err(Error::invalid)?;
    let schema = incoming.schema().await?.ok_or_else(|| Error::invalid("the upload has no schema"))?;
    // None marks a complete upload. If the channel closes without it, nothing is published.
    let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
    let cut_short = || Some(Err(ArrowError::IpcError("the upload was cut short".into())));
    let batches = std::iter::from_fn(move || receiver.blocking_recv().unwrap_or_else(cut_short));
    let loading = server.blocking(move |server| {
        let TableSpec { index, indexes, checks, keep, .. } =
            server.store.manifest()?.tables.remove(&name).map(|entry| entry.origin.definition).unwrap_or_default();
        let spec = match target.definition.is_empty() {
            true => TableSpec { index, indexes, ..TableSpec::default() },
            false => TableSpec::of_rows(target.definition).map_err(Error::invalid)?,
        };
        // An upload passes the same checks as the table that it replaces.
        let spec = TableSpec {
            checks: if spec.checks == Default::default() { checks } else { spec.checks },
            keep: spec.keep.or(keep),
            ..spec
        };
        let source = TableSource::Batches(Box::new(RecordBatchIterator::new(batches, schema)));
        let request = TableRequest { name, spec, source, declared_in: None };
        let options = LoadOptions { budget: server.limits.budget, force: target.force, replace: target.replace };
        let table = load_tables(&server.store, vec![request], options, &(Arc::new(Silent) as _))
            .map_err(engine_error)?
            .snapshot
            .table(&target.table)?;
        tracing::info!(table = target.table, rows = table.num_rows(), "published an upload");
        describe(&table)
    });

    let mut batches = incoming.batches();
    while let Some(batch) = batches.try_next().await? {
        if sender.send(Some(Ok(batch))).await.is_err() {
            return loading.await;
        }
    }
    // tonic shows a cancelled stream as one that ended. While this yields, hyper sees the reset and drops the call.
    tokio::task::yield_now().await;
    let _ = sender.send(None).await;
    loading.await
}
