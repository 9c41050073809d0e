//! Events, as a DataFusion table.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as DataFusionResult;
use datafusion::common::stats::Precision;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;
use futures::stream::BoxStream;

use super::exec::{Fused, ScanExec};
use crate::events::{Events, Message, Run};
use crate::output::{Chunk, Encoding};
use crate::{Error, Program, Result};

/// A row's number is its file's position shifted by this, plus the rows before it.
pub(crate) const FILE_SHIFT: u32 = 40;
/// The name of a last column that says which event each row came from.
pub const ROW_NUMBER: &str = "__refmap_row";

/// More rows than any table has, so that a hash join builds on the table and streams the events.
const ASSUMED_EVENTS: usize = 1 << 34;

pub(crate) fn with_number(schema: &Schema) -> SchemaRef {
    let number = Arc::new(Field::new(ROW_NUMBER, DataType::UInt64, false));
    Arc::new(Schema::new([&schema.fields()[..], &[number]].concat()))
}

#[derive(Clone)]
pub(super) struct EventsProvider {
    pub events: Events,
    /// Whether there is a last column, [`ROW_NUMBER`].
    pub is_numbered: bool,
    pub rows_read: Arc<AtomicU64>,
}

impl EventsProvider {
    pub fn new(events: Events) -> Self {
        Self { events, is_numbered: false, rows_read: Arc::default() }
    }

    /// A leaf that reads `columns` and runs `fused` on them, in parallel and in order, on threads of its own.
    pub fn execute(&self, columns: Vec<usize>, fused: Option<Fused>, threads: usize) -> Result<ScanExec> {
        let scan = self.events.describe(&columns);
        let label = fused.as_ref().map_or(scan.clone(), |fused| format!("{}\n  {scan}", fused.program));
        let fused = match fused {
            Some(fused) => fused,
            None => Fused::new(Program::identity(Arc::new(self.events.schema().project(&columns)?))),
        };
        let schema = self.numbered(fused.program.schema());
        let order = self.is_numbered.then(|| schema.fields().len() - 1);
        let (provider, stream_schema) = (self.clone(), schema.clone());
        let open = move |_| provider.clone().stream(columns.clone(), fused.clone(), stream_schema.clone(), threads);
        Ok(ScanExec::new(label, schema, 1, Precision::Inexact(ASSUMED_EVENTS), order, Arc::new(open)))
    }

    fn numbered(&self, schema: &SchemaRef) -> SchemaRef {
        if self.is_numbered { with_number(schema) } else { schema.clone() }
    }

    fn stream(
        self,
        columns: Vec<usize>,
        fused: Fused,
        schema: SchemaRef,
        threads: usize,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            let mut rows_before = 0;
            let mut receive = |file: usize, message| match message {
                Message::Chunk(Chunk::Batch(mut batch)) => {
                    if self.is_numbered {
                        let first = ((file as u64) << FILE_SHIFT) + rows_before;
                        rows_before += batch.num_rows() as u64;
                        let numbers = Arc::new(UInt64Array::from_iter_values(first..first + batch.num_rows() as u64));
                        batch = RecordBatch::try_new(schema.clone(), [batch.columns(), &[numbers as _]].concat())?;
                    }
                    sender.blocking_send(Ok(batch)).map_err(|_| Error::Interrupted)
                }
                Message::Chunk(_) => unreachable!("batches are not encoded"),
                Message::Done(counts) => {
                    self.rows_read.fetch_add(counts.rows_in, Ordering::Relaxed);
                    fused.counts.lock().add(&counts);
                    Ok(())
                }
                Message::Failed(error) => Err(error),
            };
            let run = Encoding::new(None, &schema).and_then(|encoding| {
                self.events.run(
                    &Run { columns: &columns, program: &fused.program, encoding: &encoding, threads },
                    &mut receive,
                )
            });
            if let Err(error) = run {
                let _ = sender.blocking_send(Err(error));
            }
        });
        futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
    }
}

impl fmt::Debug for EventsProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("events")
    }
}

#[async_trait]
impl TableProvider for EventsProvider {
    fn schema(&self) -> SchemaRef {
        self.numbered(self.events.schema())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let all = 0..self.events.schema().fields().len();
        let columns = projection
            .map_or(all.clone().collect(), |columns| columns.iter().copied().filter(|c| all.contains(c)).collect());
        Ok(Arc::new(self.execute(columns, None, super::session::threads_of(session))?))
    }
}
