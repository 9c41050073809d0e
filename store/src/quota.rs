//! A limit on the size of a store.

use std::io::ErrorKind;
use std::path::Path;

use crate::lease::ignore_missing;
use crate::store::{ARRAYS, INCOMING, LINKS, SCRATCH, VERSIONS};
use crate::{Error, Result, Store};

const QUOTA: &str = "quota";

impl Store {
    pub fn quota(&self) -> Result<Option<u64>> {
        match fs_err::read_to_string(self.path().join(QUOTA)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => {
                Ok(Some(text?.trim().parse().map_err(|_| Error::Setting("the store's quota is no number".into()))?))
            }
        }
    }

    pub fn set_quota(&self, bytes: Option<u64>) -> Result<()> {
        let (_lock, path, next) = (self.lock()?, self.path().join(QUOTA), self.path().join(SCRATCH).join(QUOTA));
        Ok(match bytes {
            Some(bytes) => fs_err::write(&next, bytes.to_string()).and_then(|()| fs_err::rename(next, path)),
            None => ignore_missing(fs_err::remove_file(path)),
        }?)
    }

    /// Its tables, old versions, links and arrays, and what is being written.
    pub fn used_bytes(&self) -> u64 {
        [VERSIONS, LINKS, ARRAYS, SCRATCH, INCOMING].iter().map(|folder| tree_bytes(&self.path().join(folder))).sum()
    }

    /// Fails unless the quota leaves room for this much more. Links make way first.
    pub(crate) fn check_room(&self, bytes: u64) -> Result<()> {
        self.check_quota(bytes)
            .or_else(|_| self.keep_links_of(&Default::default()).and_then(|()| self.check_quota(bytes)))
    }

    pub(crate) fn check_quota(&self, bytes: u64) -> Result<()> {
        match self.quota()?.map(|quota| (quota, self.used_bytes().saturating_add(bytes))) {
            Some((quota, needed)) if needed > quota => Err(Error::OverQuota { quota, needed }),
            _ => Ok(()),
        }
    }
}

pub(crate) fn tree_bytes(path: &Path) -> u64 {
    let children = std::fs::read_dir(path).into_iter().flatten().flatten();
    let bytes = |child: std::fs::DirEntry| {
        child
            .metadata()
            .map_or(0, |metadata| if metadata.is_dir() { tree_bytes(&child.path()) } else { metadata.len() })
    };
    children.map(bytes).sum()
}
