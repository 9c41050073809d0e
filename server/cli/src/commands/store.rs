use anyhow::Result;
use bytesize::ByteSize;
use indicatif::{HumanCount, HumanDuration};
use refmap_schemas::{Manifest, TableName};
use refmap_store::{Error, Retention, SharedArray, Snapshot, Store, describe_type};
use serde_json::{Value, json};

use super::Context;
use crate::print;
use crate::terminal::{count, printable};

pub fn status(context: &Context, as_json: bool) -> Result<()> {
    if as_json {
        return print::line(&format!("{:#}", status_json(&context.store.snapshot()?)?));
    }
    let (manifest, store) = (context.store.manifest()?, context.store.path().display());
    if manifest.tables.is_empty() {
        print::line(&format!("No tables in {store}. Load one with `refmap load NAME SOURCE --key COLUMN`."))?;
    } else {
        print::line(&format!("Store     {store}\nSnapshot  {}", manifest.snapshot))?;
        let headings = ["table", "rows", "key", "data", "index", "loaded", "version"];
        let mut table = print::table(headings.map(|heading| (heading, ["rows", "data", "index"].contains(&heading))));
        for (name, entry) in &manifest.tables {
            let age = (chrono::Utc::now() - entry.loaded_at).to_std().unwrap_or_default();
            table.add_row([
                name.to_string(),
                HumanCount(entry.rows).to_string(),
                printable(&entry.key().join(", ")),
                ByteSize(entry.data.bytes).to_string(),
                ByteSize(entry.index_bytes()).to_string(),
                format!("{} ago", HumanDuration(age)),
                entry.version.to_string(),
            ]);
        }
        print::line(&table.to_string())?;
    }
    let arrays = arrays(&context.store)?;
    if !arrays.is_empty() {
        let mut table =
            print::table(["array", "shape", "dtype", "size", "state"].map(|heading| (heading, heading == "size")));
        for (array, is_sealed) in arrays {
            let (spec, state) = (array.spec(), if is_sealed { "sealed" } else { "writable" });
            let size = ByteSize(spec.bytes() as u64).to_string();
            table.add_row([
                array.name().to_string(),
                format!("{:?}", spec.shape),
                printable(&spec.dtype),
                size,
                state.into(),
            ]);
        }
        print::line(&table.to_string())?;
    }
    if !manifest.retired.is_empty() {
        let (versions, size) =
            (count(manifest.retired.len() as u64, "old version"), ByteSize(retired_bytes(&manifest)));
        print::line(&format!("{versions} ({size}); `refmap gc --all` frees those not in use"))?;
    }
    Ok(())
}

/// Each array, and whether it is sealed. One that is dropped meanwhile is left out.
fn arrays(store: &Store) -> Result<Vec<(SharedArray, bool)>> {
    let open = |name: TableName| match store.array(name.as_str()).and_then(|array| Ok((array.is_sealed()?, array))) {
        Err(Error::UnknownArray(_) | Error::ArrayDropped(_)) => None,
        opened => Some(opened.map(|(is_sealed, array)| (array, is_sealed))),
    };
    Ok(store.array_names().into_iter().filter_map(open).collect::<Result<_, _>>()?)
}

fn retired_bytes(manifest: &Manifest) -> u64 {
    manifest.retired.iter().map(|retired| retired.entry.data.bytes + retired.entry.index_bytes()).sum()
}

fn status_json(snapshot: &Snapshot) -> Result<Value> {
    let describe = |name: &TableName| {
        let table = snapshot.table(name.as_str())?;
        let entry = table.entry();
        let columns = table
            .schema()
            .fields()
            .iter()
            .map(|field| json!({"name": field.name(), "type": describe_type(field.data_type())}));
        Ok(json!({
            "name": name,
            "version": entry.version,
            "rows": entry.rows,
            "key": entry.key(),
            "columns": columns.collect::<Vec<_>>(),
            "data_bytes": entry.data.bytes,
            "index_bytes": entry.index_bytes(),
            "loaded_at": entry.loaded_at,
            "path": table.path().to_string_lossy(),
            "source": entry.origin.definition.source,
            "declared_in": entry.origin.declared_in,
        }))
    };
    let describe_array = |(array, is_sealed): (SharedArray, bool)| {
        json!({
            "name": array.name(),
            "shape": array.spec().shape,
            "dtype": array.spec().dtype,
            "bytes": array.spec().bytes() as u64,
            "sealed": is_sealed,
            "path": array.path().to_string_lossy(),
        })
    };
    let manifest = snapshot.manifest();
    Ok(json!({
        "store": snapshot.store().path().to_string_lossy(),
        "snapshot": (!manifest.snapshot.is_nil()).then_some(manifest.snapshot),
        "tables": manifest.tables.keys().map(describe).collect::<Result<Vec<_>>>()?,
        "arrays": arrays(snapshot.store())?.into_iter().map(describe_array).collect::<Vec<_>>(),
        "old_versions": manifest.retired.len(),
        "old_bytes": retired_bytes(manifest),
    }))
}

pub fn drop(context: &Context, names: &[String]) -> Result<()> {
    context.store.drop(names)?.iter().for_each(|name| context.terminal.inform(&format!("Dropped `{name}`")));
    Ok(())
}

pub fn gc(context: &Context, all: bool) -> Result<()> {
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
