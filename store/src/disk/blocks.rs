//! Writes a store file once, in aligned blocks, and checksums it on the way.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fs_err::File;
use refmap_schemas::FileEntry;
use xxhash_rust::xxh3::Xxh3;

use crate::Result;

/// The kernel caches a write of this size and alignment as one huge page, which readers then map as one.
pub(crate) const BLOCK_BYTES: usize = 2 << 20;

pub(crate) struct BlockWriter {
    file: File,
    block: Vec<u8>,
    hasher: Xxh3,
    bytes: u64,
    written: u64,
}

impl BlockWriter {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { file: File::create_new(path)?, block: Vec::new(), hasher: Xxh3::new(), bytes: 0, written: 0 })
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        while let Some((fill, rest)) = bytes.split_at_checked(BLOCK_BYTES - self.block.len()) {
            self.block.extend_from_slice(fill);
            self.flush()?;
            bytes = rest;
        }
        self.block.extend_from_slice(bytes);
        Ok(())
    }

    pub fn pad_to(&mut self, alignment: u64) -> Result<()> {
        self.write(&vec![0; (self.bytes.next_multiple_of(alignment) - self.bytes) as usize])
    }

    fn flush(&mut self) -> Result<()> {
        self.hasher.update(&self.block);
        self.file.write_all(&self.block)?;
        crate::extent::start_writeback(self.file.file(), self.written, self.block.len());
        self.written += self.block.len() as u64;
        self.block.clear();
        Ok(())
    }

    /// Makes the file read-only. The caller syncs it, once it knows that the file will be kept.
    pub fn finish(mut self) -> Result<(FileEntry, File)> {
        self.flush()?;
        make_read_only(&self.file)?;
        Ok((FileEntry { bytes: self.bytes, checksum: checksum_of(&self.hasher) }, self.file))
    }
}

pub(crate) fn make_read_only(file: &File) -> Result<()> {
    let readable = file.metadata()?.permissions().mode() & 0o444;
    Ok(file.set_permissions(PermissionsExt::from_mode(readable))?)
}

pub(crate) fn hash_file(path: &Path) -> Result<Xxh3> {
    let (mut file, mut hasher, mut block) = (fs_err::File::open(path)?, Xxh3::new(), vec![0; BLOCK_BYTES]);
    while let read @ 1.. = file.read(&mut block)? {
        hasher.update(&block[..read]);
    }
    Ok(hasher)
}

pub(crate) fn checksum_of(hasher: &Xxh3) -> String {
    format!("{:016x}", hasher.digest())
}
