//! Reads every byte of a version, and compares it with the manifest.

use std::path::Path;

use refmap_schemas::{FileEntry, TableEntry, TableName};

use crate::disk::{checksum_of, hash_file};
use crate::{Error, Result, Store};

impl Store {
    /// Whether each file of a version is there, at its length. It reads none.
    pub fn has_files(&self, entry: &TableEntry) -> bool {
        let directory = self.version_path(entry.version);
        entry.files().all(|(name, file)| directory.join(name).metadata().is_ok_and(|found| found.len() == file.bytes))
    }

    pub fn verify(&self, name: &TableName, entry: &TableEntry) -> Result<()> {
        let snapshot = self.snapshot_with(name, entry)?;
        let directory = self.version_path(entry.version);
        entry.files().try_for_each(|(name, file)| check_file(&directory.join(name), file))?;
        self.verify_links(entry.version, entry.rows as usize)?;
        snapshot.table(name.as_str()).map(drop)
    }
}

fn check_file(path: &Path, expected: &FileEntry) -> Result<()> {
    match checksum_of(&hash_file(path)?) == expected.checksum {
        true => Ok(()),
        false => Err(Error::Damaged { path: path.into(), problem: "its checksum is not the manifest's".into() }),
    }
}
