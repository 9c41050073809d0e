//! Bytes that one process shares with others for as long as it holds them. `FORMAT.md` specifies the file.

use std::io::{ErrorKind, IoSlice, Write};

use arrow::buffer::Buffer;
use fs_err::File;
use uuid::Uuid;

use crate::disk::{ALIGNMENT, BLOCK_BYTES, make_read_only};
use crate::mapping::Mapping;
use crate::reserve::reserve;
use crate::store::SCRATCH;
use crate::{Error, Exclusive, Lease, Result, Store};

const BLOB_FILE: &str = "blob";
const SLOW_TO_FREE_BYTES: u64 = 16 << 20;
const WORD: usize = size_of::<u64>();

/// The owner's side. Dropping it frees the space, once the last reader has unmapped it.
pub struct Blob {
    id: Uuid,
    lease: Option<Lease>,
    /// Freeing the pages of a large file takes a while, and waits for its last mapping.
    mapping: Option<Mapping>,
    process: u32,
}

impl Drop for Blob {
    fn drop(&mut self) {
        self.lease = None;
        match self.mapping.take() {
            Some(mapping) if self.process == std::process::id() => {
                _ = std::thread::Builder::new().spawn(move || drop(mapping))
            }
            // A forked child never had it, and may have something else at its address.
            other => std::mem::forget(other),
        }
    }
}

impl Blob {
    pub fn id(&self) -> Uuid {
        self.id
    }
}

impl Store {
    /// Copies these parts into one temporary file. It is not synced, since it never outlives its owner.
    pub fn share(&self, parts: &[&[u8]]) -> Result<Blob> {
        self.share_as(Uuid::now_v7(), parts)
    }

    /// The right to make the blob of this id, or None if a living process has made it.
    pub fn lock_unless_shared(&self, id: Uuid) -> Result<Option<Exclusive>> {
        let lock = Exclusive(self.lock_file("sharing")?);
        self.collect_scratch()?;
        Ok((!self.path().join(SCRATCH).join(id.to_string()).exists()).then_some(lock))
    }

    pub fn share_as(&self, id: Uuid, parts: &[&[u8]]) -> Result<Blob> {
        static PADDING: [u8; ALIGNMENT as usize] = [0; ALIGNMENT as usize];
        self.collect_scratch()?;
        let lengths = parts.iter().map(|part| part.len()).chain([parts.len()]);
        let trailer: Vec<u8> = lengths.flat_map(|length| (length as u64).to_le_bytes()).collect();
        let padded =
            parts.iter().flat_map(|&part| [part, &PADDING[..part.len().next_multiple_of(PADDING.len()) - part.len()]]);
        let mut slices: Vec<IoSlice<'_>> =
            padded.chain([&*trailer]).filter(|bytes| !bytes.is_empty()).map(IoSlice::new).collect();

        let lease = self.lease(self.path().join(SCRATCH).join(id.to_string()))?;
        let mut file = File::create_new(lease.path().join(BLOB_FILE))?;
        reserve(&file, slices.iter().map(|slice| slice.len() as u128).sum())?;
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = file.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        make_read_only(&file)?;
        let bytes = file.metadata()?.len();
        let mapping = (bytes >= SLOW_TO_FREE_BYTES).then(|| Mapping::open(file.path(), bytes)).transpose()?;
        mapping.iter().for_each(Mapping::keep_from_forks);
        Ok(Blob { id, lease: Some(lease), mapping, process: std::process::id() })
    }

    /// Maps the parts of a blob, which any local process may do while its owner holds it.
    pub fn shared(&self, id: Uuid) -> Result<Vec<Buffer>> {
        let file = match File::open(self.path().join(SCRATCH).join(id.to_string()).join(BLOB_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::Released),
            opened => opened?,
        };
        let mapping = Mapping::of_file(&file, file.metadata()?.len())?;
        if mapping.bytes().len() >= BLOCK_BYTES {
            mapping.expect_bulk_reads();
        }
        split_parts(&mapping.buffer()).ok_or_else(|| mapping.damaged("its parts do not fit in it"))
    }
}

fn split_parts(file: &Buffer) -> Option<Vec<Buffer>> {
    let (rest, count) = file.split_last_chunk::<WORD>()?;
    let (body, lengths) =
        rest.split_at(rest.len().checked_sub((u64::from_le_bytes(*count) as usize).checked_mul(WORD)?)?);
    let mut start = 0usize;
    let next = |length: &[u8; WORD]| {
        let length = u64::from_le_bytes(*length) as usize;
        let part = (start.checked_add(length)? <= body.len()).then(|| file.slice_with_length(start, length))?;
        start += length.next_multiple_of(ALIGNMENT as usize);
        Some(part)
    };
    lengths.as_chunks().0.iter().map(next).collect()
}
