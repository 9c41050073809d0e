//! Listing and reading tables.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::datatypes::SchemaRef;
use arrow_flight::{FlightDescriptor, FlightEndpoint, FlightInfo, Ticket};
use futures::{StreamExt, stream};
use refmap_client::flight::codec::{MESSAGE_BYTES, Outgoing, batch_messages};
use refmap_schemas::wire::{TableInfo, TableTarget, Target};
use refmap_store::{Table, plain_schema};

use super::messages;
use crate::server::{Effort, Server};
use crate::streams::Messages;
use crate::{Error, Result};

/// A table is split into endpoints of about this size, for clients that read several at once.
const ENDPOINT_BYTES: usize = 8 << 20;
const MAX_ENDPOINTS: usize = 16;

const PAGE_BYTES: usize = 4096;

/// The part of a table that a target names.
pub(super) struct Selection {
    pub table: Arc<Table>,
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    rows: Range<usize>,
}

impl Selection {
    pub fn new(table: Arc<Table>, target: &TableTarget) -> Result<Self> {
        if let Some(setting) = target.definition.keys().next() {
            return Err(Error::invalid(format!("the request is not understood: a read takes no `{setting}`")));
        }
        let columns = match &target.columns {
            Some(names) => names.iter().map(|name| table.column_position(name)).collect::<Result<_, _>>()?,
            None => table.all_columns(),
        };
        let [start, end] = target.rows.unwrap_or([0, u64::MAX]);
        if start > end {
            return Err(Error::invalid(format!("rows {start} to {end} run backwards")));
        }
        let [start, end] = [start, end].map(|row| row.min(table.num_rows() as u64) as usize);
        Ok(Self { schema: plain_schema(&table.schema().project(&columns)?), columns, rows: start..end, table })
    }

    /// An estimate, which reads no column.
    fn row_bytes(&self) -> usize {
        let share = self.columns.len() as f64 / self.table.schema().fields().len().max(1) as f64;
        ((self.table.entry().data.bytes as f64 * share) as usize / self.table.num_rows().max(1)).max(1)
    }

    /// Text past 2 GiB is stored with wider offsets than it is sent with.
    fn is_stored_as_sent(&self) -> bool {
        self.table.stored().schema_ref().fields() == self.table.schema().fields()
    }

    /// Whether encoding it waits for no disk and copies no values, and so needs no thread of its own.
    fn is_ready_to_send(&self) -> bool {
        self.is_stored_as_sent()
            && self.columns.iter().all(|&column| self.table.column_extent(column).cold_bytes() == 0)
    }

    fn encode(&self, rows: Range<usize>) -> Result<Vec<Outgoing>> {
        let Self { table, columns, schema, .. } = self;
        let batches = match self.is_stored_as_sent() {
            true => vec![table.stored().project(columns)?.slice(rows.start, rows.len())],
            false => {
                table.gather_batches(columns, &UInt32Array::from_iter_values(rows.start as u32..rows.end as u32))?
            }
        };
        batch_messages(&batches, schema)
    }

    fn split(&self, step: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (end, step) = (self.rows.end, step.max(1));
        self.rows.clone().step_by(step).map(move |start| start..end.min(start + step))
    }
}

pub(super) fn describe(table: &Table) -> Result<Vec<u8>> {
    let entry = table.entry();
    Ok(serde_json::to_vec(&TableInfo {
        name: table.address(),
        version: entry.version,
        key: table.probe_names(),
        has_many: table.has_many(),
        rows: entry.rows,
    })?)
}

pub(super) fn list(server: &Server) -> Result<Vec<FlightInfo>> {
    let snapshot = &server.live.current()?.snapshot;
    let flight = |name: String| {
        let (table, descriptor) = (snapshot.table(&name)?, FlightDescriptor::new_path(vec![name]));
        Ok(pinned_info(server, table, TableTarget::default())?.with_descriptor(descriptor))
    };
    snapshot.manifest().tables.keys().map(ToString::to_string).map(flight).collect()
}

pub(super) fn info(server: &Server, target: TableTarget) -> Result<FlightInfo> {
    pinned_info(server, server.table(&target)?, target)
}

/// Every ticket names this version, which the server then keeps.
fn pinned_info(server: &Server, table: Arc<Table>, target: TableTarget) -> Result<FlightInfo> {
    let (selection, version) = (Selection::new(table.clone(), &target)?, table.entry().version);
    server.pinned.insert(version, table.clone());
    let (rows, bytes) = (selection.rows.len(), selection.rows.len() * selection.row_bytes());
    let mut parts: Vec<Range<usize>> =
        selection.split(rows.div_ceil(bytes.div_ceil(ENDPOINT_BYTES).clamp(1, MAX_ENDPOINTS))).collect();
    parts.resize(parts.len().max(1), 0..0);
    let endpoint = |rows: Range<usize>| {
        let part = TableTarget {
            table: table.name().to_string(),
            version: Some(version),
            rows: Some([rows.start as u64, rows.end as u64]),
            ..target.clone()
        };
        FlightEndpoint::new().with_ticket(Ticket::new(Target::Table(part).to_json()))
    };
    let info =
        FlightInfo::new().try_with_schema(&selection.schema)?.with_endpoints(parts.into_iter().map(endpoint).collect());
    Ok(info
        .with_ordered(true)
        .with_total_records(rows as i64)
        .with_total_bytes(bytes as i64)
        .with_app_metadata(describe(&table)?))
}

pub(super) async fn read(server: &Arc<Server>, target: TableTarget) -> Result<Messages> {
    let open = move |server: &Server| {
        let selection = Selection::new(server.table(&target)?, &target)?;
        Ok((selection.is_ready_to_send(), Arc::new(selection)))
    };
    let (is_ready, selection) = server.blocking(open).await?;
    // A little under a message, so that most parts need no second cut.
    let parts = selection.split(MESSAGE_BYTES * 7 / 8 / selection.row_bytes());
    let (server, schema) = (server.clone(), selection.schema.clone());
    let encode = move |rows: Range<usize>| {
        let selection = selection.clone();
        server.run(if is_ready { Effort::Slight } else { Effort::Long }, move |_| {
            selection.encode(rows).inspect(|messages| _ = (!is_ready).then(|| touch(messages)))
        })
    };
    Ok(messages(&schema, stream::iter(parts).map(encode), 2))
}

/// Waits for any pages that are not in memory, so that a thread that serves connections need not.
fn touch(messages: &[Outgoing]) {
    let pages = messages.iter().flat_map(|message| &message.body).flat_map(|bytes| bytes.iter().step_by(PAGE_BYTES));
    std::hint::black_box(pages.fold(0, |bits, byte| bits | byte));
}
