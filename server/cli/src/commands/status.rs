//! `status`.

use std::collections::BTreeMap;

use anyhow::Result;
use bytesize::ByteSize;
use indicatif::{HumanCount, HumanDuration};
use refmap_schemas::status::{ArrayStatus, TableStatus};

use super::Context;
use crate::args::Server;
use crate::print;
use crate::terminal::{count, printable};

pub fn run(context: &Context, as_json: bool, server: &Server) -> Result<()> {
    let status = match context.remote(server)? {
        Some(remote) => remote.status()?,
        None => context.store.status()?,
    };
    if as_json {
        return print::line(&serde_json::to_string_pretty(&status)?);
    }
    let mut lines = vec![format!("Store     {}", status.store)];
    lines.extend(status.snapshot.map(|snapshot| format!("Snapshot  {snapshot}")));
    let quota = status.quota_bytes.map_or(String::new(), |quota| format!(" of a quota of {}", ByteSize(quota)));
    lines.extend((status.used_bytes > 0).then(|| format!("On disk   {}{quota}", ByteSize(status.used_bytes))));
    lines.push(match &status.tables[..] {
        [] => "No tables. Load one with `refmap load NAME SOURCE --key COLUMN`.".into(),
        tables => list_tables(tables),
    });
    lines.extend((!status.arrays.is_empty()).then(|| list_arrays(&status.arrays)));
    if !status.old_versions.is_empty() {
        let size = ByteSize(status.old_versions.iter().map(|old| old.bytes).sum());
        lines.push(format!(
            "{} ({size}); `refmap gc --all` frees those not in use",
            count(status.old_versions.len() as u64, "old version")
        ));
    }
    let old_readers = status.old_versions.iter().flat_map(|old| old.readers.iter().map(move |reader| (old, reader)));
    lines.extend(old_readers.map(|(old, reader)| {
        format!("  {} {} holds version {} of `{}`", reader.name, reader.pid, old.version, old.table)
    }));
    if status.link_bytes > 0 {
        lines.push(format!(
            "Links between tables take {}; they are a cache, which `refmap gc --all` frees",
            ByteSize(status.link_bytes)
        ));
    }
    let readers: BTreeMap<u32, _> =
        status.tables.iter().flat_map(|table| &table.readers).map(|reader| (reader.pid, reader)).collect();
    lines.extend(readers.values().map(|reader| {
        format!("Reader    {} {}, with {} of its own memory", reader.name, reader.pid, ByteSize(reader.private_bytes))
    }));
    lines.extend(
        status.unfinished_jobs.iter().map(|job| format!("The job in {job} is unfinished, and keeps its tables")),
    );
    lines.extend(status.warning.iter().map(|warning| format!("note: {warning}")));
    lines.extend(status.tables.iter().filter_map(|table| table.problem.clone()));
    if let Some(server) = &status.server {
        lines.extend(server.following.as_ref().map(|url| format!("Following {url}")));
        lines.extend(server.follow_error.as_ref().map(|error| format!("  its last pull failed: {error}")));
    }
    for pipeline in status.server.iter().flat_map(|server| &server.pipelines) {
        lines.push(format!("Pipeline `{}` has enriched {}", pipeline.name, count(pipeline.events, "event")));
        lines.extend(pipeline.refresh_error.as_ref().map(|error| format!("  its last refresh failed: {error}")));
    }
    print::line(&lines.join("\n"))
}

fn list_tables(tables: &[TableStatus]) -> String {
    let headings = ["table", "rows", "key", "on disk", "in memory", "readers", "loaded", "version"];
    let mut list =
        print::table(headings.map(|heading| (heading, ["rows", "on disk", "in memory", "readers"].contains(&heading))));
    for table in tables {
        let (bytes, age) = (table.data_bytes + table.index_bytes, chrono::Utc::now() - table.loaded_at);
        list.add_row([
            table.name.clone(),
            HumanCount(table.rows).to_string(),
            printable(&table.indexes.join("; ")),
            ByteSize(bytes).to_string(),
            format!("{}%", 100 * table.resident_bytes / bytes.max(1)),
            table.readers.len().to_string(),
            format!("{} ago", HumanDuration(age.to_std().unwrap_or_default())),
            table.version.to_string(),
        ]);
    }
    list.to_string()
}

fn list_arrays(arrays: &[ArrayStatus]) -> String {
    let mut list =
        print::table(["array", "shape", "dtype", "size", "state"].map(|heading| (heading, heading == "size")));
    for array in arrays {
        let state = if array.sealed { "sealed" } else { "writable" };
        list.add_row([
            array.name.clone(),
            format!("{:?}", array.shape),
            printable(&array.dtype),
            ByteSize(array.bytes).to_string(),
            state.into(),
        ]);
    }
    list.to_string()
}
