//! Sources to published tables.

mod build;
mod checks;
mod merge;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use refmap_ingest::{SourceFile, find_files, map_in_parallel, without_secrets};
use refmap_schemas::{FORMAT_VERSION, Manifest, Origin, TableEntry, TableName, TableSpec};
use refmap_store::{SealedTable, Snapshot, Store};
use xxhash_rust::xxh3::xxh3_128;

use self::build::{Build, Built};
use self::checks::{check_against, check_declared};
pub use self::merge::{Merged, merge};
use crate::{Budget, Error, Progress, Result};

pub struct TableRequest {
    pub name: TableName,
    pub spec: TableSpec,
    pub source: TableSource,
    /// The pipeline file that declares the table, as an absolute path.
    pub declared_in: Option<PathBuf>,
}

pub enum TableSource {
    /// The spec's paths, which should be absolute. `-` is standard input.
    Files,
    Batches(Box<dyn RecordBatchReader + Send>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LoadOptions {
    pub budget: Budget,
    /// Load even tables that have not changed, or that would lose rows or columns.
    pub force: bool,
    /// Overwrite a table that was defined differently elsewhere.
    pub replace: bool,
}

pub struct LoadReport {
    /// Holds every requested table as it was requested.
    pub snapshot: Snapshot,
    /// The tables that had changed.
    pub loaded: Vec<Loaded>,
}

pub struct Loaded {
    pub name: TableName,
    /// Rows left out because another row has their key.
    pub repeats_removed: usize,
}

/// A request whose files have been found.
struct Resolved {
    name: TableName,
    spec: TableSpec,
    origin: Origin,
    source: TableSource,
    files: Vec<SourceFile>,
}

/// Loads the tables that changed, and publishes them as one snapshot. On failure nothing is published.
pub fn load_tables(
    store: &Store,
    requests: Vec<TableRequest>,
    options: LoadOptions,
    progress: &Arc<dyn Progress>,
) -> Result<LoadReport> {
    // A replica may not even have the sources that a pipeline declares.
    let known = store.manifest().unwrap_or_default();
    let is_pulled = |request: &TableRequest| {
        let is_asked_for = request.declared_in.is_none() || options.force || options.replace;
        !is_asked_for && known.tables.get(&request.name).is_some_and(|entry| entry.origin.pulled_from.is_some())
    };
    let mut tables = requests
        .into_iter()
        .filter(|request| !is_pulled(request))
        .map(|request| resolve(store, request))
        .collect::<Result<Vec<_>>>()?;
    let is_stale = |table: &Resolved, manifest: &Manifest| options.force || !table.is_current(store, manifest);
    match store.snapshot() {
        Ok(snapshot) if !tables.iter().any(|table| is_stale(table, snapshot.manifest())) => {
            return Ok(LoadReport { snapshot, loaded: Vec::new() });
        }
        // Loading may be the very thing that repairs the store.
        _ => {}
    }

    // Unchanged tables are locked too, so that another job's load cannot slip into this snapshot.
    let _lock = store.lock_tables(tables.iter().map(|table| &table.name))?;
    let manifest = store.manifest()?;
    tables.retain(|table| is_stale(table, &manifest));
    if tables.is_empty() {
        return Ok(LoadReport { snapshot: store.snapshot()?, loaded: Vec::new() });
    }
    if !options.replace {
        tables.iter().try_for_each(|table| table.check_ownership(&manifest))?;
    }
    progress.begin("loading", tables.iter().map(Resolved::bytes).sum());
    // Indexing uses one core a table, so the largest start first.
    tables.sort_by_key(|table| std::cmp::Reverse(table.bytes()));
    let (sealed, loaded) = map_in_parallel(tables, options.budget.tasks(), |table| {
        let (name, old) = (table.name.clone(), manifest.tables.get(&table.name));
        table.build(store, old, options, progress).map_err(|error| error.context(format!("table `{name}`")))
    })?
    .into_iter()
    .unzip();
    // The last chance to stop with nothing changed.
    progress.advance(0, 0)?;
    Ok(LoadReport { snapshot: store.publish(sealed)?, loaded })
}

fn resolve(store: &Store, request: TableRequest) -> Result<Resolved> {
    let TableRequest { name, spec, source, declared_in } = request;
    // How often to check a table is no part of what it holds.
    let spec = TableSpec { refresh: None, ..spec };
    let files = match source {
        TableSource::Files => find_files(store, &spec.source, None)
            .map_err(|error| Error::from(error).context(format!("table `{name}`")))?,
        TableSource::Batches(_) => Vec::new(),
    };
    let definition =
        TableSpec { source: spec.source.iter().map(|source| without_secrets(source)).collect(), ..spec.clone() };
    let fingerprint = files.first().filter(|file| !file.is_temporary()).map(|_| {
        let stamps: Vec<_> =
            files.iter().map(|file| (without_secrets(&file.path.to_string_lossy()), &file.stamp)).collect();
        // Another release may read the same file differently.
        let identity = format!("{FORMAT_VERSION} {} {definition:?} {stamps:?}", env!("CARGO_PKG_VERSION"));
        format!("{:032x}", xxh3_128(identity.as_bytes()))
    });
    let origin = Origin { declared_in, definition, fingerprint, ..Origin::default() };
    Ok(Resolved { name, spec, origin, source, files })
}

impl Resolved {
    fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    fn is_current(&self, store: &Store, manifest: &Manifest) -> bool {
        let is_same =
            |entry: &TableEntry| entry.origin.fingerprint == self.origin.fingerprint && store.has_files(entry);
        self.origin.fingerprint.is_some() && manifest.tables.get(&self.name).is_some_and(is_same)
    }

    fn check_ownership(&self, manifest: &Manifest) -> Result<()> {
        let Some(existing) = manifest.tables.get(&self.name).map(|entry| &entry.origin) else { return Ok(()) };
        if let Some(source) = &existing.pulled_from {
            return Err(Error::Redefined {
                table: self.name.clone(),
                existing: format!("a pull from {source}"),
                new: "this load".into(),
            });
        }
        let is_abandoned = existing.declared_in.as_ref().is_some_and(|file| !file.exists());
        if existing.declared_in == self.origin.declared_in
            || existing.definition == self.origin.definition
            || is_abandoned
        {
            return Ok(());
        }
        let describe = |origin: &Origin| match (&origin.declared_in, origin.definition.source.first()) {
            (Some(file), _) => file.display().to_string(),
            (None, Some(source)) => format!("a direct load of {source}"),
            (None, None) => "a direct load".into(),
        };
        Err(Error::Redefined { table: self.name.clone(), existing: describe(existing), new: describe(&self.origin) })
    }

    fn build(
        self,
        store: &Store,
        old: Option<&TableEntry>,
        options: LoadOptions,
        progress: &Arc<dyn Progress>,
    ) -> Result<(SealedTable, Loaded)> {
        let Self { name, spec, origin, source, files } = self;
        let build = Build { store, name: &name, spec: &spec, origin: &origin, budget: options.budget, progress };
        let Built { sealed, bad_rows } = build.run(source, files)?;
        check_declared(store, &name, &sealed, options.budget)?;
        // A table that takes over another's name owes it nothing.
        if let Some(old) =
            old.filter(|old| !options.force && (!options.replace || old.origin.declared_in == origin.declared_in))
        {
            check_against(store, &name, old, &sealed)?;
        }
        let rejects = store.path().join("rejects").join(format!("{name}.ndjson"));
        if !bad_rows.is_empty() {
            fs_err::create_dir_all(store.path().join("rejects"))?;
            fs_err::write(&rejects, crate::output::bad_rows_as_json(&bad_rows))?;
            progress.notice(&format!(
                "table `{name}`: set {} bad row(s) aside in {}",
                bad_rows.len(),
                rejects.display()
            ));
        } else if rejects.exists() {
            fs_err::remove_file(rejects)?;
        }
        let loaded = Loaded { name, repeats_removed: sealed.repeats_removed() };
        Ok((sealed, loaded))
    }
}
