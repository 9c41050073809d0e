//! Earlier states of a store: past snapshots, a table's versions, and going back to one.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use refmap_schemas::{Manifest, TableEntry, TableName};
use uuid::Uuid;

use crate::store::{SNAPSHOTS, table_name};
use crate::{Error, Result, Snapshot, Store};

/// How many snapshots are remembered. Their tables last only as long as retention says.
const MAX_SNAPSHOTS: usize = 1000;

impl Store {
    /// The caller holds the store's lock.
    pub(crate) fn remember(&self, manifest: &Manifest) -> Result<()> {
        let folder = self.path().join(SNAPSHOTS);
        let versions = serde_json::to_vec(&manifest.versions()).map_err(std::io::Error::other)?;
        fs_err::write(folder.join(manifest.snapshot.to_string()), versions)?;
        let mut files = fs_err::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
        files.sort();
        Ok(files.iter().rev().skip(MAX_SNAPSHOTS).try_for_each(fs_err::remove_file)?)
    }

    /// The wanted tables as they were in an earlier snapshot.
    pub fn snapshot_at(&self, id: Uuid, is_wanted: impl Fn(&TableName) -> bool) -> Result<Snapshot> {
        let versions = match fs_err::read(self.path().join(SNAPSHOTS).join(id.to_string())) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => serde_json::from_slice::<BTreeMap<TableName, Uuid>>(&read?).ok(),
        };
        let versions = versions.ok_or(Error::UnknownSnapshot(id))?;
        Ok(self.snapshot_of(versions.into_iter().filter(|(name, _)| is_wanted(name)))?.named(id))
    }

    /// The versions of a table that are still on disk: the current one if there is one, and then newest first.
    pub fn history(&self, name: &str) -> Result<(TableName, Vec<TableEntry>)> {
        history(&self.manifest()?, name)
    }

    /// Makes an old version current: that one, else the newest that was loaded before the current one.
    /// It stays so until its source changes again.
    pub fn roll_back(&self, name: &str, version: Option<&str>) -> Result<TableEntry> {
        let (name, _) = self.history(name)?;
        let (_building, _lock) = (self.lock_tables([&name])?, self.lock()?);
        let mut manifest = self.manifest()?;
        let (current, (_, versions)) = (manifest.tables.get(&name), history(&manifest, name.as_str())?);
        let is_older = |entry: &&TableEntry| current.is_none_or(|current| entry.loaded_at < current.loaded_at);
        let mut entry = match version {
            Some(version) => find_version(&name, &versions, version)?.clone(),
            None => (versions.iter().filter(is_older).max_by_key(|entry| entry.loaded_at).cloned())
                .ok_or_else(|| Error::NoEarlierVersion(name.clone()))?,
        };
        if current.is_some_and(|current| current.version == entry.version) {
            return Ok(entry);
        }
        entry.origin.fingerprint =
            current.map_or(entry.origin.fingerprint, |current| current.origin.fingerprint.clone());
        manifest.retired.retain(|retired| retired.entry.version != entry.version);
        self.install(&mut manifest, &name, entry.clone())?;
        self.commit(&mut manifest).map(|()| entry)
    }
}

fn history(manifest: &Manifest, name: &str) -> Result<(TableName, Vec<TableEntry>)> {
    let dropped = || manifest.retired.iter().find(|retired| retired.table.as_str() == name);
    let name =
        table_name(manifest, name).or_else(|error| dropped().map(|retired| retired.table.clone()).ok_or(error))?;
    let old = manifest.retired.iter().rev().filter(|retired| retired.table == name).map(|retired| &retired.entry);
    let versions = manifest.tables.get(&name).into_iter().chain(old).cloned().collect();
    Ok((name, versions))
}

/// The one version whose id is, or ends with, this text.
pub fn find_version<'a>(table: &TableName, versions: &'a [TableEntry], id: &str) -> Result<&'a TableEntry> {
    let mut found = versions.iter().filter(|entry| entry.version.to_string().ends_with(id));
    let only = found.next().filter(|_| found.next().is_none());
    only.ok_or_else(|| Error::UnknownVersion { table: table.clone(), id: id.into() })
}
