//! `load`.

use std::time::Instant;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use refmap_engine::{LoadOptions, Merged, Pipeline, TableRequest, TableSource, load_tables, merge};
use refmap_schemas::{Duplicates, ReadSettings, TableSpec};
use refmap_store::Snapshot;

use super::{Context, misuse};
use crate::args::Load;
use crate::terminal::count;

pub fn run(context: &Context, arguments: Load) -> Result<()> {
    let Load { target, sources, query, merge, delete, keep, force, declared, index, reading } = arguments;
    let reading = ReadSettings::from(reading);
    let requests = if sources.is_empty() {
        if !target.to_lowercase().ends_with(".toml") {
            return Err(misuse("load", "give a table's name and its source, or a pipeline file"));
        }
        if reading != ReadSettings::default() {
            return Err(misuse("load", "with a pipeline file, reading options go under its [tables.NAME]"));
        }
        Pipeline::open(&target, &declared.settings)?.tables()?
    } else {
        let name = target.parse().map_err(|error: refmap_schemas::NameError| misuse("load", &error.to_string()))?;
        let here = std::env::current_dir()?;
        let source = sources.iter().map(|source| refmap_ingest::anchor(&here, source)).collect();
        let spec = TableSpec { source, index: index.into(), query, keep, reading, ..TableSpec::default() };
        vec![TableRequest { name, spec, source: TableSource::Files, declared_in: None }]
    };
    if requests.is_empty() {
        bail!("{target} declares no tables\nhint: add a [tables.NAME] section with `source` and `key`");
    }
    if merge {
        return merge_into(context, &requests[0], delete, force);
    }
    let names: Vec<String> = requests.iter().map(|request| request.name.to_string()).collect();
    let (_, loaded) = load(context, requests, force, declared.replace)?;
    match (&names[..], names.len() - loaded) {
        (_, 0) => {}
        ([name], _) => context.terminal.inform(&format!("`{name}` is unchanged")),
        (_, unchanged) => context.terminal.inform(&format!("{} unchanged", count(unchanged as u64, "table"))),
    }
    Ok(())
}

fn merge_into(context: &Context, request: &TableRequest, deletes_all: bool, force: bool) -> Result<()> {
    let options = LoadOptions { budget: context.budget, force, replace: false };
    let Merged { added, replaced, deleted, rows } =
        merge(&context.store, request, deletes_all, options, &*context.terminal)?;
    let (name, rows) = (&request.name, count(rows, "row"));
    context
        .terminal
        .inform(&format!("Merged into `{name}` ({rows}): {added} added, {replaced} replaced, {deleted} deleted"));
    Ok(())
}

/// Loads what changed and says so. Also returns how many tables that was.
pub fn load(context: &Context, requests: Vec<TableRequest>, force: bool, replace: bool) -> Result<(Snapshot, usize)> {
    let start = Instant::now();
    let options = LoadOptions { budget: context.budget, force, replace };
    let mut report = load_tables(&context.store, requests, options, &context.progress())?;
    context.terminal.clear();
    let elapsed = format!(" in {:.2}s", start.elapsed().as_secs_f64());
    report.loaded.sort_by(|one, other| one.name.cmp(&other.name));
    for loaded in &report.loaded {
        let entry = &report.snapshot.manifest().tables[&loaded.name];
        let (rows, size) = (count(entry.rows, "row"), ByteSize(entry.bytes()));
        let key = entry.index().map_or("no key".into(), |index| format!("key {index}"));
        let elapsed = if report.loaded.len() == 1 { &*elapsed } else { "" };
        context.terminal.inform(&format!("Loaded `{}` ({rows}, {size}, {key}){elapsed}", loaded.name));
        if loaded.repeats_removed > 0 {
            let rows = count(loaded.repeats_removed as u64, "duplicate row");
            context.terminal.inform(&match entry.origin.definition.index.tie_rule() {
                Duplicates::Fail | Duplicates::All => format!("  collapsed {rows}, identical in every column"),
                Duplicates::First => format!("  left out {rows}, keeping the first of each key"),
                Duplicates::Last => format!("  left out {rows}, keeping the last of each key"),
            });
        }
    }
    if report.loaded.len() > 1 {
        context.terminal.inform(&format!("Published {}{elapsed}", count(report.loaded.len() as u64, "table")));
    }
    Ok((report.snapshot, report.loaded.len()))
}
