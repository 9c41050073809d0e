//! `drop`, `gc` and `quota`.

use anyhow::Result;
use bytesize::ByteSize;
use refmap_store::Retention;

use super::Context;
use crate::print;
use crate::terminal::count;

pub fn drop(context: &Context, names: &[String]) -> Result<()> {
    context.store.drop(names)?.iter().for_each(|name| context.terminal.inform(&format!("Dropped `{name}`")));
    Ok(())
}

pub fn gc(context: &Context, all: bool, abandons_jobs: bool) -> Result<()> {
    for hold in context.store.holds() {
        if abandons_jobs {
            context.store.release(&hold.owner)?;
        } else {
            context.terminal.inform(&format!("Keeping the tables of the unfinished job in {}", hold.owner));
        }
    }
    let collected = context.store.collect(if all { Retention::None } else { Retention::Usual })?;
    let versions = |number: usize| count(number as u64, "old version");
    context.terminal.inform(&format!(
        "Removed {}, freeing {}",
        versions(collected.removed),
        ByteSize(collected.freed_bytes)
    ));
    if collected.pinned > 0 {
        context.terminal.inform(&format!("Kept {} still in use", versions(collected.pinned)));
    }
    if collected.retained > 0 {
        context
            .terminal
            .inform(&format!("Kept {} as recent; `refmap gc --all` removes those too", versions(collected.retained)));
    }
    Ok(())
}

pub fn quota(context: &Context, size: Option<ByteSize>) -> Result<()> {
    if let Some(size) = size {
        context.store.set_quota(Some(size.as_u64()).filter(|&bytes| bytes > 0))?;
    }
    let quota = context.store.quota()?.map_or("no quota".into(), |quota| format!("a quota of {}", ByteSize(quota)));
    print::line(&format!("The store holds {}, and has {quota}", ByteSize(context.store.used_bytes())))
}
