//! Describes a store.

use refmap_schemas::status::{ArrayStatus, ColumnStatus, OldVersion, Status, TableStatus};
use refmap_schemas::{DATA_FILE, IndexSpec, RetiredVersion, TableEntry, TableName};

use crate::holders::Holders;
use crate::{Error, Result, SharedArray, Store, describe_type};

impl Store {
    pub fn status(&self) -> Result<Status> {
        let (manifest, holders) = (self.manifest()?, Holders::find(self.path()));
        let readers = |entry: &TableEntry| holders.of(&self.version_path(entry.version));
        let table = |(name, entry): (&TableName, &TableEntry)| {
            let opened = self.snapshot_with(name, entry).and_then(|snapshot| snapshot.table(name.as_str()));
            let fields = opened.iter().flat_map(|table| table.schema().fields());
            TableStatus {
                name: name.to_string(),
                version: entry.version,
                rows: entry.rows,
                key: entry.index().map(IndexSpec::probe_names).unwrap_or_default(),
                indexes: entry.indexes.iter().map(ToString::to_string).collect(),
                columns: fields
                    .map(|field| ColumnStatus {
                        name: field.name().clone(),
                        data_type: describe_type(field.data_type()),
                    })
                    .collect(),
                data_bytes: entry.data.bytes,
                index_bytes: entry.index_bytes(),
                resident_bytes: opened
                    .as_ref()
                    .map_or(0, |table| table.extents().map(|extent| extent.resident_bytes()).sum()),
                loaded_at: entry.loaded_at,
                path: self.version_path(entry.version).join(DATA_FILE).display().to_string(),
                source: entry.origin.definition.source.clone(),
                readers: readers(entry),
                problem: opened.err().map(|error| error.to_string()),
            }
        };
        let old = |RetiredVersion { table, entry, .. }: &RetiredVersion| OldVersion {
            table: table.to_string(),
            version: entry.version,
            bytes: entry.bytes(),
            readers: readers(entry),
        };
        let array = |name: TableName| match self.array(name.as_str()).and_then(|array| array.status()) {
            // It was dropped meanwhile.
            Err(Error::UnknownArray(_) | Error::ArrayDropped(_)) => None,
            described => Some(described),
        };
        Ok(Status {
            store: self.path().display().to_string(),
            snapshot: (!manifest.snapshot.is_nil()).then_some(manifest.snapshot),
            used_bytes: self.used_bytes(),
            link_bytes: self.link_bytes(),
            quota_bytes: self.quota()?,
            warning: self.file_system_warning().map(Into::into),
            unfinished_jobs: self.holds().into_iter().map(|hold| hold.owner).collect(),
            tables: manifest.tables.iter().map(table).collect(),
            old_versions: manifest.retired.iter().map(old).collect(),
            arrays: self.array_names().into_iter().filter_map(array).collect::<Result<_>>()?,
            server: None,
        })
    }
}

impl SharedArray {
    pub fn status(&self) -> Result<ArrayStatus> {
        Ok(ArrayStatus {
            name: self.name().to_string(),
            id: self.id(),
            shape: self.spec().shape.clone(),
            dtype: self.spec().dtype.clone(),
            bytes: self.spec().bytes() as u64,
            sealed: self.is_sealed()?,
            path: self.path().display().to_string(),
        })
    }
}
