//! `warm`.

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use refmap_store::Extent;

use super::Context;
use crate::terminal::count;

pub fn warm(context: &Context, names: Vec<String>, locks: bool) -> Result<()> {
    let snapshot = context.store.snapshot()?;
    let tables =
        context.or_all_tables(names)?.iter().map(|name| snapshot.table(name)).collect::<Result<Vec<_>, _>>()?;
    let extents: Vec<Extent> = tables.iter().flat_map(|table| table.extents()).collect();
    let bytes = ByteSize(extents.iter().map(Extent::bytes).sum());
    refmap_engine::warm(&extents, &*context.terminal)?;
    context.terminal.clear();
    if locks {
        let refused =
            |error| anyhow!("cannot lock {bytes} in memory: {error}\nhint: raise the limit that `ulimit -l` shows");
        extents.iter().try_for_each(Extent::lock).map_err(refused)?;
    }
    let (tables, resident) =
        (count(tables.len() as u64, "table"), ByteSize(extents.iter().map(Extent::resident_bytes).sum()));
    let locked = if locks { ", locked until this command is stopped" } else { "" };
    context.terminal.inform(&format!("{resident} of {bytes} in {tables} is in memory{locked}"));
    if locks {
        loop {
            std::thread::park();
        }
    }
    Ok(())
}
