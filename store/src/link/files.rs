//! The store's folder of links. `FORMAT.md` specifies them.

use std::path::PathBuf;

use refmap_schemas::Manifest;
use uuid::Uuid;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

use super::ForeignKey;
use crate::disk::BlockWriter;
use crate::lease::ignore_missing;
use crate::mapping::Mapping;
use crate::quota::tree_bytes;
use crate::store::LINKS;
use crate::{Result, Store, Table};

const CHECKSUM_BYTES: usize = size_of::<u64>();

/// Holds everything that a link's contents depend on, so a file of this name is never stale.
pub(super) struct LinkName(String);

impl LinkName {
    pub fn new(key: &ForeignKey, target: &Table) -> Self {
        // Another release may convert a probe differently.
        let lookup =
            format!("{} {:?} {} {:?}", env!("CARGO_PKG_VERSION"), key.columns, target.address(), target.search());
        Self(format!("{}_{}_{:032x}", key.table.entry().version, target.entry().version, xxh3_128(lookup.as_bytes())))
    }
}

fn file_bytes(rows: usize) -> u64 {
    (rows * size_of::<u32>() + CHECKSUM_BYTES) as u64
}

/// One for each row.
pub(super) fn entries(file: &Mapping) -> &[u32] {
    bytemuck::cast_slice(&file.bytes()[..file.bytes().len() - CHECKSUM_BYTES])
}

impl Store {
    pub(super) fn open_link(&self, name: &LinkName, rows: usize) -> Option<Mapping> {
        Mapping::open(&self.path().join(LINKS).join(&name.0), file_bytes(rows)).ok().filter(|_| rows > 0)
    }

    /// Does nothing if it is there already, or another process is writing a link.
    pub(super) fn write_link(
        &self,
        name: &LinkName,
        rows: usize,
        blocks: impl Iterator<Item = Result<Vec<u32>>>,
    ) -> Result<()> {
        // Taking a lock would create a store that has been removed.
        let lock = self.exists().then(|| self.try_lock_file(LINKS)).transpose()?.flatten();
        if lock.is_none() || self.open_link(name, rows).is_some() {
            return Ok(());
        }
        self.check_quota(file_bytes(rows))?;
        let (scratch, folder) = (self.scratch()?, self.path().join(LINKS));
        let (mut file, mut hasher) = (BlockWriter::create(&scratch.path().join(&name.0))?, Xxh3::new());
        for block in blocks {
            let block = block?;
            hasher.update(bytemuck::cast_slice(&block));
            file.write(bytemuck::cast_slice(&block))?;
        }
        file.write(&hasher.digest().to_le_bytes())?;
        let (_, file) = file.finish()?;
        file.sync_all()?;
        fs_err::create_dir_all(&folder)?;
        Ok(fs_err::rename(file.path(), folder.join(&name.0))?)
    }

    /// Each link's path, and the two versions that it joins.
    fn links(&self) -> impl Iterator<Item = (PathBuf, [Uuid; 2])> {
        std::fs::read_dir(self.path().join(LINKS)).into_iter().flatten().flatten().filter_map(|file| {
            let name = file.file_name().into_string().ok()?;
            let mut versions = name.split('_').map(Uuid::try_parse);
            Some((file.path(), [versions.next()?.ok()?, versions.next()?.ok()?]))
        })
    }

    pub(crate) fn link_bytes(&self) -> u64 {
        tree_bytes(&self.path().join(LINKS))
    }

    /// Removes all but the links between this manifest's tables. A reader that has one mapped keeps it.
    pub(crate) fn keep_links_of(&self, manifest: &Manifest) -> Result<()> {
        let is_current = |version: &Uuid| manifest.tables.values().any(|entry| entry.version == *version);
        let mut stale = self.links().filter(|(_, versions)| !versions.iter().all(is_current));
        Ok(stale.try_for_each(|(path, _)| ignore_missing(fs_err::remove_file(path)))?)
    }

    pub(crate) fn verify_links(&self, version: Uuid, rows: usize) -> Result<()> {
        let paths = self.links().filter(|(_, [source, _])| *source == version).map(|(path, _)| path);
        // One that does not open is never used.
        for file in paths.filter_map(|path| Mapping::open(&path, file_bytes(rows)).ok()) {
            if !file.bytes().ends_with(&xxh3_64(bytemuck::cast_slice(entries(&file))).to_le_bytes()) {
                return Err(file.damaged("it does not match its checksum"));
            }
        }
        Ok(())
    }
}
