//! The space that a table takes as it is written, against the store's quota and its disk.

use std::io::ErrorKind;

use crate::reserve::free_bytes;
use crate::{Error, Result, Store};

const QUOTA_STEP_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct Room {
    store: Store,
    /// On the disk, at the start.
    free: u64,
    taken: usize,
}

impl Room {
    pub fn new(store: &Store) -> Result<Self> {
        Ok(Self { store: store.clone(), free: free_bytes(&fs_err::File::open(store.path())?)?, taken: 0 })
    }

    pub fn take(&mut self, bytes: usize) -> Result<()> {
        let is_due = (self.taken + bytes) / QUOTA_STEP_BYTES > self.taken / QUOTA_STEP_BYTES;
        self.taken += bytes;
        if is_due { self.store.check_room(0) } else { Ok(()) }
    }

    pub fn explain(&self, error: Error) -> Error {
        match error {
            Error::Io(cause) if cause.kind() == ErrorKind::StorageFull => {
                Error::DiskFull { path: self.store.path().into(), bytes: self.taken, free: self.free }
            }
            other => other,
        }
    }
}
