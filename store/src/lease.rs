//! Directories that collection spares for as long as some process holds a kernel lock in them.

use std::fs::TryLockError;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fs_err::File;

const PIN_FILE: &str = "pin";

/// A shared `flock` on a directory's pin file. It is released only by closing the file, never by unlocking it,
/// so a killed process leaks nothing and a forked child frees nothing of its parent's.
pub(crate) struct Pin {
    directory: PathBuf,
    _lock: File,
}

impl Pin {
    /// None if the directory has been collected.
    pub fn acquire(directory: PathBuf) -> io::Result<Option<Self>> {
        let Some(lock) = open_pin_file(&directory)? else { return Ok(None) };
        lock.lock_shared()?;
        let is_linked = lock.metadata()?.nlink() > 0;
        Ok(is_linked.then_some(Self { directory, _lock: lock }))
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }
}

fn open_pin_file(directory: &Path) -> io::Result<Option<File>> {
    match File::open(directory.join(PIN_FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

/// Removes the directory unless it is pinned, and says whether it did.
pub(crate) fn remove_unless_pinned(directory: &Path) -> io::Result<bool> {
    if let Some(lock) = open_pin_file(directory)? {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(false),
            locked => locked?,
        }
        // The pin goes first, under the lock: a reader that still finds it linked finds every file.
        ignore_missing(fs_err::remove_file(directory.join(PIN_FILE)))?;
    }
    ignore_missing(fs_err::remove_dir_all(directory))?;
    Ok(true)
}

pub(crate) fn ignore_missing(removal: io::Result<()>) -> io::Result<()> {
    removal.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// A new, pinned directory in the store. It is removed on drop or, if its owner is killed, by collection.
pub struct Lease {
    pin: Pin,
    /// The process that removes the directory on drop. A forked child is not it.
    owner: Option<u32>,
}

impl Lease {
    /// The caller holds the store's lock, so that collection never sees the directory without its pin.
    pub(crate) fn create(directory: PathBuf) -> io::Result<Self> {
        fs_err::create_dir(&directory)?;
        let lock = File::create_new(directory.join(PIN_FILE))?;
        lock.lock_shared()?;
        Ok(Self { pin: Pin { directory, _lock: lock }, owner: Some(std::process::id()) })
    }

    pub fn path(&self) -> &Path {
        self.pin.directory()
    }

    /// Leaves the directory's fate to collection.
    pub(crate) fn keep(&mut self) {
        self.owner = None;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.owner == Some(std::process::id()) {
            let _ = fs_err::remove_dir_all(self.path());
        }
    }
}
