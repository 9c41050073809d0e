//! Where a job's files go: a folder on disk, or a prefix in object storage. Each file appears whole or not at all.

use std::collections::BTreeMap;
use std::fs::TryLockError;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use fs_err::File;
use refmap_ingest::{Bucket, is_bucket, is_url};
use refmap_store::{Exclusive, Lease, Store};

use super::Shard;
use crate::{Error, Result};

const TEMPORARY_PREFIX: &str = "_refmap-";
const TEMPORARY_SUFFIX: &str = ".tmp";

pub(super) struct Place {
    /// As the user gave it.
    pub shown: String,
    /// The folder itself, or one in the store where files wait to be uploaded.
    staging: PathBuf,
    remote: Option<Remote>,
}

struct Remote {
    bucket: Bucket,
    prefix: String,
    _scratch: Lease,
}

/// Keeps other jobs out while it lives.
pub(super) struct Claim {
    files: Vec<File>,
    _remote: Option<Exclusive>,
}

impl Drop for Claim {
    /// A child that was forked meanwhile must not keep the locks.
    fn drop(&mut self) {
        self.files.iter().for_each(|file| _ = file.unlock());
    }
}

impl Place {
    /// Creates nothing there.
    pub fn new(store: &Store, path: &Path) -> Result<Self> {
        let shown = path.display().to_string();
        if !is_url(&shown) {
            return Ok(Self { shown, staging: std::path::absolute(path)?, remote: None });
        }
        if !is_bucket(&shown) {
            return Err(Error::Invalid("results go to a folder or a bucket, and not to a web address".into()));
        }
        let ((bucket, prefix), scratch) = (Bucket::open(&shown)?, store.scratch()?);
        Ok(Self { shown, staging: scratch.path().into(), remote: Some(Remote { bucket, prefix, _scratch: scratch }) })
    }

    pub fn refuse(&self, problem: impl ToString) -> Error {
        Error::OutputFolder { folder: self.shown.clone(), problem: problem.to_string() }
    }

    /// The same for every spelling of the place.
    pub fn location(&self) -> String {
        match &self.remote {
            Some(_) => self.shown.trim_end_matches('/').into(),
            None => self.staging.canonicalize().unwrap_or(self.staging.clone()).display().to_string(),
        }
    }

    /// None in object storage.
    pub fn path_of(&self, name: &str) -> Option<PathBuf> {
        self.remote.is_none().then(|| self.staging.join(name))
    }

    /// Object storage has no locks, so there only the jobs of one store exclude each other.
    pub fn claim(&self, store: &Store, shard: Option<Shard>, lock_name: &str) -> Result<Claim> {
        let busy = || self.refuse("another job is writing to it");
        if self.remote.is_some() {
            let lock = store.lock_output(&format!("{} {shard:?}", self.location()))?.ok_or_else(busy)?;
            return Ok(Claim { files: Vec::new(), _remote: Some(lock) });
        }
        if self.staging.is_file() {
            return Err(self.refuse("it is a file\nhint: name a folder, which gets one file for each input"));
        }
        fs_err::create_dir_all(&self.staging)?;
        let mut files = vec![File::open(&self.staging)?];
        if shard.is_some() {
            files.push(File::create(self.prepare(lock_name)?)?);
        }
        let (own, shared) = files.split_last().expect("there is the folder");
        let mut outcomes = shared.iter().map(|folder| folder.try_lock_shared()).chain([own.try_lock()]);
        if outcomes.any(|outcome| matches!(outcome, Err(TryLockError::WouldBlock))) {
            return Err(busy());
        }
        // Those of other shards may be in use.
        let is_temporary =
            |name: &String| shard.is_none() && name.starts_with(TEMPORARY_PREFIX) && name.ends_with(TEMPORARY_SUFFIX);
        self.list("")?.into_keys().filter(is_temporary).try_for_each(|name| self.remove(&name))?;
        Ok(Claim { files, _remote: None })
    }

    /// The files directly in one of its folders, by their names in the place, with their sizes.
    pub fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        let files = match &self.remote {
            Some(remote) => remote.bucket.list(&remote.key(folder))?,
            None => match fs_err::read_dir(self.staging.join(folder)) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
                // A temporary file may be gone by now.
                children => (children?.flatten())
                    .filter_map(|child| {
                        Some((child.file_name().to_string_lossy().into_owned(), child.metadata().ok()?.len()))
                    })
                    .collect(),
            },
        };
        Ok(files.into_iter().map(|(name, bytes)| (Path::new(folder).join(name).display().to_string(), bytes)).collect())
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        Ok(match &self.remote {
            Some(remote) => remote.bucket.read(&remote.key(name))?.into(),
            None => fs_err::read(self.staging.join(name))?,
        })
    }

    /// Writes a small file durably. Returns false if it must be new, and is not.
    pub fn write(&self, name: &str, bytes: Vec<u8>, must_be_new: bool) -> Result<bool> {
        let outcome = match &self.remote {
            Some(remote) => remote.bucket.write(&remote.key(name), bytes, must_be_new),
            None => {
                let mut staged = self.stage(&uuid::Uuid::new_v4().to_string())?;
                staged.file.write_all(&bytes)?;
                staged.file.sync_all()?;
                // A link, unlike a rename, fails if the name is taken.
                let (from, to) = (staged.file.path(), self.prepare(name)?);
                let named = if must_be_new { fs_err::hard_link(from, &to) } else { fs_err::rename(from, &to) };
                named.and_then(|()| sync_folder_of(&to))
            }
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let outcome = match &self.remote {
            Some(remote) => remote.bucket.remove(&remote.key(name)),
            None => fs_err::remove_file(self.staging.join(name)),
        };
        Ok(outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?)
    }

    /// A temporary file that can become the file of this name.
    pub fn stage(&self, name: &str) -> Result<Staged> {
        let id = xxhash_rust::xxh3::xxh3_128(name.as_bytes());
        let file = File::create(self.staging.join(format!("{TEMPORARY_PREFIX}{id:032x}{TEMPORARY_SUFFIX}")))?;
        Ok(Staged { name: name.into(), file })
    }

    pub fn make_durable(&self, staged: &Staged) -> Result<()> {
        if self.remote.is_none() {
            staged.file.sync_all()?;
        }
        Ok(())
    }

    pub fn install(&self, staged: Staged) -> Result<()> {
        Ok(match &self.remote {
            Some(remote) => remote.bucket.upload(&remote.key(&staged.name), staged.file.path()),
            None => fs_err::rename(staged.file.path(), self.prepare(&staged.name)?),
        }?)
    }

    /// Makes durable the names of all that has been installed in, or removed from, these folders.
    pub fn sync(&self, folders: &[&str]) -> Result<()> {
        let mut present = folders.iter().filter_map(|folder| self.path_of(folder)).filter(|folder| folder.is_dir());
        Ok(present.try_for_each(|folder| File::open(folder)?.sync_all())?)
    }

    fn prepare(&self, name: &str) -> io::Result<PathBuf> {
        name.rsplit_once('/').map_or(Ok(()), |(folder, _)| fs_err::create_dir_all(self.staging.join(folder)))?;
        Ok(self.staging.join(name))
    }
}

impl Remote {
    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix).trim_matches('/').into()
    }
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Dropping it leaves nothing behind.
pub(super) struct Staged {
    pub name: String,
    pub file: File,
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.file.path());
    }
}
