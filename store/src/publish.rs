//! Changing what is current: one manifest swap for any number of tables.

use std::io::Write;
use std::path::{Path, PathBuf};

use chrono::Utc;
use fs_err::File;
use refmap_schemas::{DATA_FILE, Manifest, RetiredVersion, TableEntry, TableName};
use uuid::Uuid;

use crate::lease::ignore_missing;
use crate::store::{CURRENT, Lock, MANIFEST, SCRATCH, VERSIONS, table_name};
use crate::{Error, Result, Retention, SealedTable, Snapshot, Store};

/// The right to build some tables, so that processes that all find a table stale build it once.
pub struct BuildLock {
    _locks: Vec<Lock>,
}

impl Store {
    /// Waits until no other process builds any of these tables.
    pub fn lock_tables<'a>(&self, names: impl IntoIterator<Item = &'a TableName>) -> Result<BuildLock> {
        // One order for everyone rules out deadlock.
        let names: std::collections::BTreeSet<String> =
            names.into_iter().map(|name| format!("table-{}", name.as_str().to_lowercase())).collect();
        Ok(BuildLock { _locks: names.iter().map(|name| self.lock_file(name)).collect::<Result<_>>()? })
    }

    /// Makes these versions current together, and returns the new snapshot, already pinned.
    pub fn publish(&self, mut tables: Vec<SealedTable>) -> Result<Snapshot> {
        let _lock = self.lock()?;
        let mut manifest = self.manifest()?;
        tables.iter().try_for_each(|table| self.install(&mut manifest, &table.name, table.entry.clone()))?;
        self.check_room(0)?;
        sync_directory(&self.path().join(VERSIONS))?;
        tables.iter_mut().for_each(|table| table.lease.keep());
        self.commit(&mut manifest)?;
        Snapshot::pin(self, manifest)
    }

    /// Makes a version current in the manifest, which is yet to be committed.
    pub(crate) fn install(&self, manifest: &mut Manifest, name: &TableName, entry: TableEntry) -> Result<()> {
        if let Ok(existing) = table_name(manifest, name.as_str())
            && existing != *name
        {
            return Err(Error::NameClash { new: name.clone(), existing });
        }
        let replaced = manifest.tables.insert(name.clone(), entry);
        retire(manifest, name, replaced);
        Ok(())
    }

    /// Removes each of these tables or, where no table has the name, arrays.
    pub fn drop(&self, names: &[impl AsRef<str>]) -> Result<Vec<TableName>> {
        let (manifest, mut arrays) = (self.manifest()?, self.array_names());
        arrays.retain(|array| {
            names.iter().any(|name| name.as_ref() == array.as_str()) && !manifest.tables.contains_key(array)
        });
        let tables: Vec<_> =
            names.iter().filter(|name| arrays.iter().all(|array| array.as_str() != name.as_ref())).collect();
        let dropped = if tables.is_empty() { Vec::new() } else { self.drop_tables(&tables)? };
        arrays.iter().try_for_each(|array| self.drop_array(array.as_str()))?;
        Ok([dropped, arrays].concat())
    }

    /// Removes tables from the store. Readers that hold them are not disturbed.
    pub fn drop_tables(&self, names: &[impl AsRef<str>]) -> Result<Vec<TableName>> {
        let find = |manifest: &Manifest| -> Result<Vec<_>> {
            names.iter().map(|name| table_name(manifest, name.as_ref())).collect()
        };
        // A misspelled name should not create a store.
        find(&self.manifest()?)?;
        let _lock = self.lock()?;
        let mut manifest = self.manifest()?;
        let names = find(&manifest)?;
        names.iter().for_each(|name| remove(&mut manifest, name));
        self.commit(&mut manifest)?;
        Ok(names)
    }

    /// The caller holds the store's lock.
    pub(crate) fn commit(&self, manifest: &mut Manifest) -> Result<()> {
        self.commit_as(manifest, Uuid::now_v7())
    }

    pub(crate) fn commit_as(&self, manifest: &mut Manifest, snapshot: Uuid) -> Result<()> {
        manifest.snapshot = snapshot;
        manifest.published_at = Utc::now();
        self.remember(manifest)?;
        self.write_manifest(manifest)?;
        self.sweep(manifest, Retention::Usual)?;
        Ok(())
    }

    /// The caller holds the store's lock.
    pub(crate) fn write_manifest(&self, manifest: &Manifest) -> Result<()> {
        let text = serde_json::to_vec(manifest).map_err(std::io::Error::other)?;
        let next = self.path().join(SCRATCH).join(MANIFEST);
        let mut file = File::create(&next)?;
        file.write_all(&text)?;
        file.sync_all()?;
        fs_err::rename(next, self.path().join(MANIFEST))?;
        sync_directory(self.path())
    }

    /// Makes `current/` agree with the manifest, which also repairs what a crash left. The caller holds the lock.
    pub(crate) fn relink(&self, manifest: &Manifest) -> Result<()> {
        let links = self.path().join(CURRENT);
        for (name, entry) in &manifest.tables {
            let link = links.join(format!("{name}.arrow"));
            let target: PathBuf = ["..", VERSIONS, &entry.version.to_string(), DATA_FILE].iter().collect();
            if !std::fs::read_link(&link).is_ok_and(|present| present == target) {
                let next = self.path().join(SCRATCH).join("link");
                ignore_missing(fs_err::remove_file(&next))?;
                fs_err::os::unix::fs::symlink(target, &next)?;
                fs_err::rename(next, link)?;
            }
        }
        for retired in manifest.retired.iter().filter(|retired| !manifest.tables.contains_key(&retired.table)) {
            ignore_missing(fs_err::remove_file(links.join(format!("{}.arrow", retired.table))))?;
        }
        sync_directory(&links)
    }
}

pub(crate) fn remove(manifest: &mut Manifest, table: &TableName) {
    let dropped = manifest.tables.remove(table);
    retire(manifest, table, dropped);
}

fn retire(manifest: &mut Manifest, table: &TableName, entry: Option<TableEntry>) {
    let retired = entry.map(|entry| RetiredVersion { table: table.clone(), retired_at: Utc::now(), entry });
    manifest.retired.extend(retired);
}

pub(crate) fn sync_directory(path: &Path) -> Result<()> {
    Ok(File::open(path)?.sync_all()?)
}
