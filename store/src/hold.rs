//! Keeps versions from collection on behalf of a job that is not running, but may be resumed.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::lease::ignore_missing;
use crate::store::{HOLDS, SCRATCH};
use crate::{Exclusive, Result, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    /// The job's output. A later hold of the same owner replaces this one.
    pub owner: String,
    pub versions: Vec<Uuid>,
    /// The hold lapses once the first file is gone, or the second is there.
    pub witnesses: Option<(PathBuf, PathBuf)>,
}

fn file_name(owner: &str) -> String {
    format!("{:032x}", xxh3_128(owner.as_bytes()))
}

impl Store {
    pub fn hold(&self, hold: &Hold) -> Result<()> {
        let _lock = self.lock()?;
        let next = self.path().join(SCRATCH).join("hold");
        fs_err::write(&next, serde_json::to_vec(hold).map_err(std::io::Error::other)?)?;
        Ok(fs_err::rename(next, self.path().join(HOLDS).join(file_name(&hold.owner)))?)
    }

    pub fn release(&self, owner: &str) -> Result<()> {
        Ok(ignore_missing(fs_err::remove_file(self.path().join(HOLDS).join(file_name(owner))))?)
    }

    /// Those that have not lapsed.
    pub fn holds(&self) -> Vec<Hold> {
        let files = std::fs::read_dir(self.path().join(HOLDS)).into_iter().flatten().flatten();
        let holds = files.filter_map(|file| serde_json::from_slice::<Hold>(&std::fs::read(file.path()).ok()?).ok());
        holds
            .filter(|hold| hold.witnesses.as_ref().is_none_or(|(begun, ended)| begun.exists() && !ended.exists()))
            .collect()
    }

    /// The right to be the one job of this store that writes somewhere. None if another has it.
    pub fn lock_output(&self, owner: &str) -> Result<Option<Exclusive>> {
        Ok(self.try_lock_file(&format!("output-{}", file_name(owner)))?.map(Exclusive))
    }
}
