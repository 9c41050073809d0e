//! The one place where files are mapped.
#![allow(unsafe_code)]

use std::io;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::{Arc, Once};

use arrow::buffer::Buffer;
use memmap2::Mmap;

use crate::{Error, Result};

pub(crate) struct Mapping {
    map: Arc<Mmap>,
    path: PathBuf,
    huge_pages: Once,
}

impl Mapping {
    /// Maps a finished file of the store, which must still have the length that it was written with.
    pub fn open(path: &Path, bytes: u64) -> Result<Self> {
        let file = fs_err::File::open(path)?;
        let found = file.metadata()?.len();
        if found != bytes {
            return Err(Error::Damaged { path: path.into(), problem: format!("it has {found} bytes, not {bytes}") });
        }
        // SAFETY: finished files are read-only, and are unlinked but never rewritten or truncated. Only the
        // store's owner could break that rule, which can kill readers with SIGBUS.
        let map = unsafe { Mmap::map(file.file()) }
            .map_err(|error| io::Error::new(error.kind(), format!("cannot map {}: {error}", path.display())))?;
        Ok(Self { map: Arc::new(map), path: path.into(), huge_pages: Once::new() })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// The whole file, as a buffer that keeps the mapping alive.
    pub fn buffer(&self) -> Buffer {
        // SAFETY: the pointer and length are the mapping's own, and the buffer holds a reference to it.
        unsafe { Buffer::from_custom_allocation(NonNull::from(self.bytes()).cast(), self.map.len(), self.map.clone()) }
    }

    /// Huge pages make random reads of a large file several times cheaper, but make each cold read fetch 2 MiB.
    /// So they are asked for only once bulk work arrives.
    pub fn expect_bulk_reads(&self) {
        self.huge_pages.call_once(|| {
            #[cfg(target_os = "linux")]
            let _ = self.map.advise(memmap2::Advice::HugePage);
        });
    }

    pub fn damaged(&self, problem: impl ToString) -> Error {
        Error::Damaged { path: self.path.clone(), problem: problem.to_string() }
    }
}

/// How many values ahead to prefetch: enough to keep every miss buffer of a core busy.
pub(crate) const PREFETCH_DISTANCE: usize = 64;

/// Memory smaller than this stays in cache by itself, so prefetching it only costs instructions.
pub(crate) const CACHED_BYTES: usize = 256 << 10;

/// Starts to bring `values[position]` into cache. The position may be out of bounds.
#[inline(always)]
pub(crate) fn prefetch<T>(values: &[T], position: usize) {
    let address = values.as_ptr().wrapping_add(position);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint that never faults, whatever the address.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    let _ = address;
}
