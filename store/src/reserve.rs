//! Disk space that is claimed in advance.

use fs_err::File;

use crate::{Error, Result};

/// On the disk that holds this file or folder.
pub(crate) fn free_bytes(file: &File) -> Result<u64> {
    let disk = rustix::fs::fstatvfs(file.file()).map_err(std::io::Error::from)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Reserves the disk space of a new file, which then reads as zeros. Writing to it can no longer run out.
pub(crate) fn reserve(file: &File, bytes: u128) -> Result<()> {
    let free = free_bytes(file)?;
    // The file is in a scratch directory, and users know the store.
    let no_space =
        || Error::NoSpace { path: file.path().ancestors().nth(3).unwrap_or(file.path()).into(), needed: bytes, free };
    let bytes = u64::try_from(bytes).ok().filter(|&bytes| bytes <= free).ok_or_else(no_space)?;
    match rustix::fs::fallocate(file.file(), rustix::fs::FallocateFlags::empty(), 0, bytes) {
        Err(rustix::io::Errno::NOSPC) => Err(no_space()),
        reserved => Ok(reserved.map_err(std::io::Error::from)?),
    }
}
