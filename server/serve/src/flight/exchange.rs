//! Streams keys through a lookup, or events through a pipeline. One exchange sees one snapshot.

use std::future::ready;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::kernels::numeric::add;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use refmap_client::flight::codec::{Outgoing, batch_messages};
use refmap_engine::{Budget, EnrichOptions, Enricher, Output, ROW_NUMBER, check_match_rates};
use refmap_ingest::BATCH_ROWS;
use refmap_schemas::find_name;
use refmap_schemas::report::{StageReport, add_stages};
use refmap_schemas::wire::{END_OF_BATCH, ErrorKind, LINGER, Target};
use refmap_store::{plain_schema, used_bytes};

use super::messages;
use super::tables::Selection;
use crate::server::{Effort, Server};
use crate::sql::Deadline;
use crate::streams::{Batches, Incoming, Messages};
use crate::{Error, Result, engine_error};

enum Work {
    Lookup(Selection),
    Pipeline { position: usize, enricher: Arc<Enricher>, numbers_rows: bool, totals: Mutex<Vec<StageReport>> },
}

/// Some of one incoming batch.
struct Part {
    batch: RecordBatch,
    rows_before: u64,
    ends_batch: bool,
}

pub(super) async fn open(server: &Arc<Server>, target: Target, incoming: Incoming) -> Result<Messages> {
    let lingers = matches!(&target, Target::Table(table) if table.linger);
    let work = Arc::new(server.run(Effort::Slight, |server| Work::new(server, target)).await?);
    // Some clients send their schema only once the call has been answered.
    let answers = stream::once(run(server.clone(), work.clone(), incoming, lingers)).try_flatten();
    Ok(answers.chain(stream::once(async move { work.conclude().err().map(Err) }).filter_map(ready)).boxed())
}

async fn run(server: Arc<Server>, work: Arc<Work>, mut incoming: Incoming, lingers: bool) -> Result<Messages> {
    let Some(input) = incoming.schema().await? else { return Ok(stream::empty().boxed()) };
    let (planning, empty) = (work.clone(), RecordBatch::new_empty(input.clone()));
    let plan = move |server: &Server| match &*planning {
        Work::Pipeline { enricher, .. } if !enricher.is_row_by_row(empty.schema_ref()).map_err(engine_error)? => {
            Ok(None)
        }
        work => Ok(Some(plain_schema(work.apply(server, &[empty], 0)?[0].schema_ref()))),
    };
    let Some(schema) = server.run(work.effort(0), plan).await? else {
        return run_at_once(server, work, input, incoming).await;
    };

    let batches = if lingers { for_a_while(&server, incoming.batches()).await } else { incoming.batches() };
    let mut rows_before = 0;
    let cut = move |batch: RecordBatch| {
        let (rows, first) = (batch.num_rows(), rows_before);
        rows_before += rows as u64;
        let step = rows.div_ceil(rows.div_ceil(BATCH_ROWS).max(1)).max(1);
        stream::iter((0..rows.max(1)).step_by(step)).map(move |start| {
            Ok(Part {
                batch: batch.slice(start, step.min(rows - start)),
                rows_before: first + start as u64,
                ends_batch: start + step >= rows,
            })
        })
    };
    let (threads, output) = (server.limits.budget.threads(), schema.clone());
    let answer = move |part: Result<Part>| {
        let (work, schema) = (work.clone(), output.clone());
        server.run(work.effort(part.as_ref().map_or(0, |part| part.batch.num_rows())), move |server| {
            let Part { batch, rows_before, ends_batch } = part?;
            encode(&work.apply(server, &[batch], rows_before)?, &schema, ends_batch)
        })
    };
    Ok(messages(&schema, batches.map_ok(cut).try_flatten().map(answer), threads + 1))
}

/// The first batch, and those that soon follow it unless places are running short.
async fn for_a_while(server: &Server, batches: Batches) -> Batches {
    let (first, rest) = batches.into_future().await;
    let has_room = server.active_requests() <= server.limits.requests / 2;
    let rest = has_room.then(|| rest.take_until(tokio::time::sleep(LINGER)));
    stream::iter(first).chain(stream::iter(rest).flatten()).boxed()
}

/// A query that is not row by row needs all its events before it can answer.
async fn run_at_once(server: Arc<Server>, work: Arc<Work>, input: SchemaRef, incoming: Incoming) -> Result<Messages> {
    let (mut events, mut bytes, mut batches) = (vec![RecordBatch::new_empty(input)], 0, incoming.batches());
    while let Some(batch) = batches.try_next().await? {
        bytes += used_bytes(&batch);
        if bytes > server.limits.query_memory_bytes {
            return Err(Error::new(
                ErrorKind::Limit,
                "this pipeline needs all its events at once, and they exceed --query-memory",
            ));
        }
        events.push(batch);
    }
    let results = server.blocking(move |server| work.apply(server, &events, 0)).await?;
    let schema = plain_schema(results[0].schema_ref());
    let output = schema.clone();
    Ok(messages(&schema, stream::iter([server.blocking(move |_| encode(&results, &output, true))]), 1))
}

fn encode(batches: &[RecordBatch], schema: &SchemaRef, ends_batch: bool) -> Result<Vec<Outgoing>> {
    let mut messages = batch_messages(batches, schema)?;
    messages
        .last_mut()
        .filter(|_| ends_batch)
        .into_iter()
        .for_each(|last| last.head.app_metadata = END_OF_BATCH.into());
    Ok(messages)
}

impl Work {
    fn new(server: &Server, target: Target) -> Result<Self> {
        match target {
            Target::Table(target) => Ok(Self::Lookup(Selection::new(server.table(&target)?, &target)?)),
            Target::Pipeline(target) => {
                let (position, view) = (server.pipeline_position(&target.pipeline)?, server.live.current()?);
                let enricher = view.enrichers[position].clone();
                server.check_loaded(&view, |name| enricher.pipeline().mentions(name.as_str()))?;
                Ok(Self::Pipeline { position, enricher, numbers_rows: target.number_rows, totals: Mutex::default() })
            }
            Target::File(_) => Err(super::files_need_get()),
            Target::Array(_) => Err(Error::invalid("an array is read with DoGet, and written with DoPut")),
        }
    }

    fn effort(&self, rows: usize) -> Effort {
        match self {
            Self::Lookup(lookup) => Effort::of_lookup(&lookup.table, rows),
            Self::Pipeline { .. } => Effort::Long,
        }
    }

    /// `min_match` is a share of all the events of an exchange.
    fn conclude(&self) -> Result<()> {
        let Self::Pipeline { totals, .. } = self else { return Ok(()) };
        check_match_rates(&totals.lock()).map_err(engine_error)
    }

    /// Takes and gives at least one batch.
    fn apply(&self, server: &Server, batches: &[RecordBatch], rows_before: u64) -> Result<Vec<RecordBatch>> {
        let (position, enricher, numbers_rows, totals) = match self {
            Self::Lookup(Selection { table, columns, .. }) => {
                return Ok(table.answer(columns, &table.probe(&key_parts(&batches[0], &table.probe_names())?)?)?);
            }
            Self::Pipeline { position, enricher, numbers_rows, totals } => (*position, enricher, *numbers_rows, totals),
        };
        let deadline = Deadline::new(server);
        let options = EnrichOptions {
            budget: Budget::new(Some(1), Some(server.limits.query_memory_bytes)),
            numbers_rows,
            progress: &deadline,
        };
        let enriched = Output::collect(|output| enricher.enrich(batches[0].schema_ref(), batches, options, output));
        let (results, stages) = enriched.map_err(|error| match error {
            refmap_engine::Error::Row { row, source } => {
                engine_error(refmap_engine::Error::Row { row: row + rows_before as usize, source })
            }
            other => deadline.explain(other),
        })?;
        server.served[position].count(batches.iter().map(RecordBatch::num_rows).sum(), &stages);
        add_stages(&mut totals.lock(), &stages);
        let renumber = |batch: RecordBatch| {
            let (schema, mut columns, _) = batch.into_parts();
            if let Some((column, _)) = schema.column_with_name(ROW_NUMBER).filter(|_| numbers_rows) {
                columns[column] = add(&columns[column], &UInt64Array::new_scalar(rows_before))?;
            }
            Ok(RecordBatch::try_new(schema, columns)?)
        };
        results.into_iter().map(renumber).collect()
    }
}

/// The columns that are named as the key's or, if their order cannot mislead, all of them.
fn key_parts(batch: &RecordBatch, key: &[String]) -> Result<Vec<ArrayRef>> {
    let names = || batch.schema_ref().fields().iter().map(|field| field.name().as_str());
    let found: Vec<Option<usize>> = key.iter().map(|part| find_name("column", part, names()).ok()).collect();
    let is_in_order = found.iter().enumerate().all(|(part, found)| found.is_none_or(|column| column == part));
    match found.into_iter().collect::<Option<Vec<usize>>>() {
        Some(columns) => Ok(columns.into_iter().map(|column| batch.column(column).clone()).collect()),
        None if is_in_order => Ok(batch.columns().to_vec()),
        None => Err(Error::new(
            ErrorKind::KeyType,
            format!("the key is ({})\nhint: give the columns those names", key.join(", ")),
        )),
    }
}
