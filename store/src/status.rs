//! Describes a store.

use refmap_schemas::status::{ArrayStatus, ColumnStatus, OldVersion, Status, TableStatus};
use refmap_schemas::{RetiredVersion, TableEntry, TableName};

use crate::holders::Holders;
use crate::table::DATA_FILE;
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
                key: entry.key().to_vec(),
                columns: fields
                    .map(|field| ColumnStatus {
                        name: field.name().clone(),
                        data_type: describe_type(field.data_type()),
                    })
                    .collect(),
                data_bytes: entry.data.bytes,
                index_bytes: entry.index_bytes(),
                resident_bytes: opened.as_ref().map_or(0, |table| table.resident_bytes()),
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
            bytes: entry.data.bytes + entry.index_bytes(),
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
            tables: manifest.tables.iter().map(table).collect(),
            old_versions: manifest.retired.iter().map(old).collect(),
            arrays: self.array_names().into_iter().filter_map(array).collect::<Result<_>>()?,
            server: None,
        })
    }

    fn snapshot_with(&self, name: &TableName, entry: &TableEntry) -> Result<crate::Snapshot> {
        crate::Snapshot::pin(
            self,
            refmap_schemas::Manifest { tables: [(name.clone(), entry.clone())].into(), ..Default::default() },
        )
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
