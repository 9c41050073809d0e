//! Removing the versions that nobody needs, and what killed processes left.

use std::collections::{HashMap, HashSet};

use chrono::{TimeDelta, Utc};
use refmap_schemas::Manifest;
use uuid::Uuid;

use crate::lease::remove_unless_pinned;
use crate::quota::tree_bytes;
use crate::store::{SCRATCH, VERSIONS};
use crate::{Result, Store};

/// How long a replaced version stays for readers that hold no pin, such as a handle on its way to a worker.
const GRACE: TimeDelta = TimeDelta::minutes(10);

/// Which old versions a collection spares. It always spares those that are current, pinned, or held for an unfinished job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// Each table's previous version, or as many as its `keep` says, and any replaced in the last ten minutes.
    Usual,
    /// No old version, and no link.
    None,
}

#[derive(Debug, Default)]
pub struct Collected {
    pub removed: usize,
    pub freed_bytes: u64,
    /// Old versions that a reader still holds.
    pub pinned: usize,
    /// Old versions that the retention rule spared.
    pub retained: usize,
}

impl Store {
    pub fn collect(&self, retention: Retention) -> Result<Collected> {
        if !self.exists() {
            return Ok(Collected::default());
        }
        let _lock = self.lock()?;
        self.sweep(&mut self.manifest()?, retention)
    }

    /// Removes what killed processes left in scratch. It costs one directory read if there is nothing.
    pub fn collect_scratch(&self) -> Result<()> {
        let Ok(children) = std::fs::read_dir(self.path().join(SCRATCH)) else { return Ok(()) };
        let leases: Vec<_> = children.flatten().filter(|child| id_of(&child.file_name()).is_some()).collect();
        if !leases.is_empty() {
            let _lock = self.lock()?;
            leases.iter().try_for_each(|lease| remove_unless_pinned(&lease.path()).map(drop))?;
        }
        Ok(())
    }

    /// The caller holds the store's lock.
    pub(crate) fn sweep(&self, manifest: &mut Manifest, retention: Retention) -> Result<Collected> {
        self.relink(manifest)?;
        let retained = if retention == Retention::Usual { retained_versions(manifest) } else { HashSet::new() };
        let held = self.holds().into_iter().flat_map(|hold| hold.versions);
        let current: HashSet<Uuid> = manifest.tables.values().map(|entry| entry.version).chain(held).collect();
        let mut collected = Collected { retained: retained.len(), ..Collected::default() };
        for folder in [VERSIONS, SCRATCH] {
            for child in fs_err::read_dir(self.path().join(folder))? {
                let child = child?;
                let Some(id) = id_of(&child.file_name()) else { continue };
                if current.contains(&id) || retained.contains(&id) {
                    continue;
                }
                let bytes = tree_bytes(&child.path());
                if remove_unless_pinned(&child.path())? {
                    collected.removed += 1;
                    collected.freed_bytes += bytes;
                } else if manifest.retired.iter().any(|retired| retired.entry.version == id) {
                    collected.pinned += 1;
                }
            }
        }
        let (linked, nothing) = (self.link_bytes(), Manifest::default());
        self.keep_links_of(if retention == Retention::Usual { manifest } else { &nothing })?;
        collected.freed_bytes += linked.saturating_sub(self.link_bytes());
        let listed = manifest.retired.len();
        manifest.retired.retain(|retired| self.version_path(retired.entry.version).exists());
        if manifest.retired.len() < listed {
            self.write_manifest(manifest)?;
        }
        Ok(collected)
    }
}

/// Only refmap names directories by an id, so nobody else's files are touched.
fn id_of(name: &std::ffi::OsStr) -> Option<Uuid> {
    Uuid::try_parse_ascii(name.as_encoded_bytes()).ok()
}

fn retained_versions(manifest: &Manifest) -> HashSet<Uuid> {
    let mut seen = HashMap::new();
    let now = Utc::now();
    let newest_first = manifest.retired.iter().rev();
    newest_first
        .filter(|retired| {
            let age = *seen.entry(&retired.table).and_modify(|age| *age += 1).or_insert(1);
            let kept =
                manifest.tables.get(&retired.table).map_or(0, |current| current.origin.definition.keep.unwrap_or(1));
            age <= kept || now - retired.retired_at < GRACE
        })
        .map(|retired| retired.entry.version)
        .collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;

    use super::*;
    use crate::TableWriter;

    #[test]
    fn after_the_grace_period_only_the_previous_version_is_retained() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        for _ in 0..4 {
            let batch = record_batch!(("k", Int64, [1])).unwrap();
            let mut writer =
                TableWriter::new(&store, "t".parse().unwrap(), &batch.schema(), &Default::default()).unwrap();
            writer.append(&batch).unwrap();
            store.publish(vec![writer.seal(Default::default()).unwrap()]).unwrap();
        }
        assert_eq!(store.collect(Retention::Usual).unwrap().retained, 3);

        let mut manifest = store.manifest().unwrap();
        let previous = manifest.retired[2].entry.version;
        manifest.retired.iter_mut().for_each(|retired| retired.retired_at -= GRACE);
        store.write_manifest(&manifest).unwrap();
        assert_eq!(store.collect(Retention::Usual).unwrap().removed, 2);
        assert!(store.version_path(previous).exists());
    }
}
