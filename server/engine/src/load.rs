//! Sources to published tables.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::DataType;
use refmap_ingest::{Hints, Place, Source, SourceFile, find_files, in_order, map_in_parallel, spool_stdin};
use refmap_schemas::{FORMAT_VERSION, Manifest, Origin, TableName, TableSpec, find_name};
use refmap_store::{Lease, SealedTable, Snapshot, Store, TableWriter};
use xxhash_rust::xxh3::xxh3_128;

use crate::widening::with_widening;
use crate::{Error, Progress, Result};

/// Enough batches for a whole piece, so that a thread can finish one while another's is being stored.
const BUFFERED_BATCHES: usize = 17;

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

#[derive(Clone, Copy, Debug)]
pub struct LoadOptions {
    pub threads: usize,
    /// Load even tables that have not changed, or that would be left empty.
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
    origin: Origin,
    files: Vec<SourceFile>,
    batches: Option<Box<dyn RecordBatchReader + Send>>,
    _scratch: Option<Lease>,
}

/// Loads the tables that changed, and publishes them as one snapshot. On failure nothing is published.
pub fn load_tables(
    store: &Store,
    requests: Vec<TableRequest>,
    options: LoadOptions,
    progress: &dyn Progress,
) -> Result<LoadReport> {
    let mut tables = requests.into_iter().map(|request| resolve(store, request)).collect::<Result<Vec<_>>>()?;
    let is_stale = |table: &Resolved, manifest: &Manifest| options.force || !table.is_current(manifest);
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
    let (sealed, loaded) = map_in_parallel(tables, options.threads + 1, |table| {
        let name = table.name.clone();
        let sealed =
            table.build(store, options.threads, progress).map_err(|error| error.context(format!("table `{name}`")))?;
        if let Some(rows) = manifest
            .tables
            .get(&name)
            .map(|entry| entry.rows)
            .filter(|&rows| rows > 0 && sealed.entry().rows == 0 && !options.force)
        {
            return Err(Error::WouldEmpty { table: name, rows });
        }
        let loaded = Loaded { name, repeats_removed: sealed.repeats_removed() };
        Ok::<_, Error>((sealed, loaded))
    })?
    .into_iter()
    .unzip();
    // The last chance to stop with nothing changed.
    progress.advance(0, 0)?;
    Ok(LoadReport { snapshot: store.publish(sealed)?, loaded })
}

/// Finds files, with `-` for standard input, which is copied into the returned scratch directory.
pub(crate) fn find_inputs(
    store: &Store,
    patterns: &[impl AsRef<std::path::Path>],
    excluded: Option<&std::path::Path>,
) -> Result<(Vec<SourceFile>, Option<Lease>)> {
    match patterns {
        [] => Err(Error::Invalid("no input was named".into())),
        [only] if only.as_ref().as_os_str() == "-" => {
            let scratch = store.scratch()?;
            Ok((vec![spool_stdin(scratch.path())?], Some(scratch)))
        }
        _ => Ok((find_files(patterns, excluded)?, None)),
    }
}

fn resolve(store: &Store, request: TableRequest) -> Result<Resolved> {
    let TableRequest { name, spec, source, declared_in } = request;
    // How often to check a table is no part of what it holds.
    let spec = TableSpec { refresh: None, ..spec };
    let ((files, scratch), batches) = match source {
        TableSource::Files => {
            (find_inputs(store, &spec.source, None).map_err(|error| error.context(format!("table `{name}`")))?, None)
        }
        TableSource::Batches(batches) => ((Vec::new(), None), Some(batches)),
    };
    let fingerprint = (batches.is_none() && scratch.is_none()).then(|| {
        let stamps: Vec<_> = files.iter().map(|file| (&file.path, &file.stamp)).collect();
        // Another release may read the same file differently.
        let identity = format!("{FORMAT_VERSION} {} {spec:?} {stamps:?}", env!("CARGO_PKG_VERSION"));
        format!("{:032x}", xxh3_128(identity.as_bytes()))
    });
    let origin = Origin { declared_in, definition: spec, fingerprint, integers_from_text: Vec::new() };
    Ok(Resolved { name, origin, files, batches, _scratch: scratch })
}

impl Resolved {
    fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    fn is_current(&self, manifest: &Manifest) -> bool {
        let stored = manifest.tables.get(&self.name).and_then(|entry| entry.origin.fingerprint.as_ref());
        stored.is_some() && stored == self.origin.fingerprint.as_ref()
    }

    fn check_ownership(&self, manifest: &Manifest) -> Result<()> {
        let Some(existing) = manifest.tables.get(&self.name).map(|entry| &entry.origin) else { return Ok(()) };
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

    fn build(mut self, store: &Store, threads: usize, progress: &dyn Progress) -> Result<SealedTable> {
        let spec = &self.origin.definition;
        if let Some(batches) = self.batches.take() {
            let mut writer = TableWriter::new(store, self.name.clone(), &batches.schema(), &spec.key)?;
            for batch in batches {
                let batch = batch?;
                writer.append(&batch)?;
                progress.advance(0, batch.num_rows() as u64)?;
            }
            return seal(writer, self.origin, |row| Ok(Place::Row("the data".into(), row as u64 + 1)));
        }
        let hints = Hints { keys: spec.key.clone(), ..Hints::default() };
        let source = Source::open(self.files.clone(), &spec.reading, hints, threads)?;
        with_widening(source, threads, progress, |source| self.build_from(source, store, threads, progress))
    }

    fn build_from(
        &self,
        source: &Arc<Source>,
        store: &Store,
        threads: usize,
        progress: &dyn Progress,
    ) -> Result<SealedTable> {
        enum Read {
            Batch(RecordBatch),
            EndOfPiece { bytes: u64 },
        }
        let (fields, key) = (source.schema().fields(), &self.origin.definition.key);
        let mut writer = TableWriter::new(store, self.name.clone(), source.schema(), key)?;
        for part in key {
            source.require_column(find_name("column", part, fields.iter().map(|field| field.name().as_str()))?)?;
        }
        let columns: Vec<usize> = (0..fields.len()).collect();
        let (mut rows, mut piece_starts) = (0, vec![0]);
        in_order(
            source.pieces().map(|piece| Ok(piece?)),
            threads,
            BUFFERED_BATCHES,
            |piece, emit| {
                piece.read(&columns, |batch| emit(Read::Batch(batch)))?;
                emit(Read::EndOfPiece { bytes: piece.bytes })
            },
            |read| match read {
                Read::Batch(batch) => {
                    rows += batch.num_rows();
                    writer.append(&batch)?;
                    progress.advance(0, batch.num_rows() as u64)
                }
                Read::EndOfPiece { bytes } => {
                    piece_starts.push(rows);
                    progress.advance(bytes, 0)
                }
            },
        )?;
        source.notices().iter().for_each(|notice| progress.notice(notice));

        let is_integer = |&column: &usize| matches!(fields[column].data_type(), DataType::Int64 | DataType::UInt64);
        let guessed = columns.iter().copied().filter(is_integer).filter(|&column| source.is_guessed(column));
        let integers_from_text = guessed.map(|column| fields[column].name().clone()).collect();
        seal(writer, Origin { integers_from_text, ..self.origin.clone() }, |row| {
            let number = piece_starts.partition_point(|&start| start <= row) - 1;
            let piece = source.pieces().nth(number).ok_or(refmap_ingest::Error::Changed(self.files[0].name.clone()))?;
            Ok(piece?.place(row - piece_starts[number]))
        })
    }
}

fn seal(writer: TableWriter, origin: Origin, place: impl Fn(usize) -> Result<Place>) -> Result<SealedTable> {
    match writer.seal(origin) {
        Err(refmap_store::Error::DuplicateKey { key, first, second }) => {
            Err(Error::DuplicateKey { key, first: place(first)?, second: place(second)? })
        }
        sealed => Ok(sealed?),
    }
}
