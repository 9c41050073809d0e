//! `history`, `diff`, `rollback` and `verify`.

use anyhow::{Result, bail};
use bytesize::ByteSize;
use indicatif::HumanCount;
use refmap_engine::Progress;
use refmap_store::{Error, find_version};

use super::Context;
use crate::args::Format;
use crate::print;
use crate::terminal::count;

pub fn history(context: &Context, name: Option<String>) -> Result<()> {
    let manifest = context.store.manifest()?;
    let headings = ["table", "version", "loaded", "rows", "size", ""];
    let mut list = print::table(headings.map(|heading| (heading, ["rows", "size"].contains(&heading))));
    for name in context.or_all_tables(Vec::from_iter(name))? {
        let (name, versions) = context.store.history(&name)?;
        for entry in versions {
            let is_current = manifest.tables.get(&name).is_some_and(|current| current.version == entry.version);
            list.add_row([
                name.to_string(),
                entry.version.to_string(),
                entry.loaded_at.format("%Y-%m-%d %H:%M:%S UTC").to_string(),
                HumanCount(entry.rows).to_string(),
                ByteSize(entry.bytes()).to_string(),
                if is_current { "current" } else { "" }.into(),
            ]);
        }
    }
    print::line(&list.to_string())
}

pub fn diff(context: &Context, name: &str, [old, new]: [Option<String>; 2], format: Option<Format>) -> Result<()> {
    let (name, versions) = context.store.history(name)?;
    let new = new.map_or(Ok(&versions[0]), |id| find_version(&name, &versions, &id))?;
    let previous = || {
        let mut earlier = versions.iter().skip_while(|entry| entry.version != new.version);
        earlier.nth(1).ok_or_else(|| Error::NoEarlierVersion(name.clone()))
    };
    let old = old.map_or_else(previous, |id| find_version(&name, &versions, &id))?;
    let [before, after] =
        [old, new].map(|entry| context.store.snapshot_of([(name.clone(), entry.version)])?.table(name.as_str()));
    let (before, after) = (before?, after?);
    let diff = print::to_stdout(format, || {}, |output| refmap_engine::diff(&before, &after, output))?;
    diff.notes.iter().for_each(|note| context.terminal.notice(note));
    let counts = format!("{} added, {} removed, {} changed", diff.added, diff.removed, diff.changed);
    context.terminal.inform(&format!("From {} to {}: {counts}", old.version, new.version));
    Ok(())
}

pub fn roll_back(context: &Context, name: &str, version: Option<&str>) -> Result<()> {
    let entry = context.store.roll_back(name, version)?;
    let rows = count(entry.rows, "row");
    context.terminal.inform(&format!("`{name}` is at version {} ({rows}) until its source changes", entry.version));
    Ok(())
}

pub fn verify(context: &Context, names: Vec<String>) -> Result<()> {
    let histories =
        context.or_all_tables(names)?.iter().map(|name| context.store.history(name)).collect::<Result<Vec<_>, _>>()?;
    let versions: Vec<_> =
        histories.iter().flat_map(|(name, versions)| versions.iter().map(move |entry| (name, entry))).collect();
    let (bytes, mut damaged) = (versions.iter().map(|(_, entry)| entry.bytes()).sum(), 0);
    context.terminal.begin("verifying", bytes);
    for (name, entry) in &versions {
        let is_listed = || {
            context
                .store
                .history(name.as_str())
                .is_ok_and(|(_, now)| now.iter().any(|now| now.version == entry.version))
        };
        // One that was collected meanwhile is no fault.
        if let Some(error) = context.store.verify(name, entry).err().filter(|_| is_listed()) {
            context.terminal.warn(&format!("table `{name}`: {error}"));
            damaged += 1;
        }
        context.terminal.advance(entry.bytes(), entry.rows)?;
    }
    context.terminal.clear();
    let checked = count(versions.len() as u64, "version");
    if damaged > 0 {
        bail!("{damaged} of {checked} damaged");
    }
    context.terminal.inform(&format!("Verified {checked} ({})", ByteSize(bytes)));
    Ok(())
}
