//! The one place where files are mapped.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::{Arc, Once};

use arrow::array::ArrayData;
use arrow::buffer::Buffer;
use memmap2::{Mmap, MmapMut, MmapOptions, MmapRaw};

use crate::reserve::reserve;
use crate::{Error, Extent, Result};

pub(crate) struct Mapping {
    map: Arc<Mmap>,
    path: PathBuf,
    huge_pages: Arc<Once>,
}

impl Mapping {
    /// Maps a finished file of the store, which must still have the length that it was written with.
    pub fn open(path: &Path, bytes: u64) -> Result<Self> {
        match fs_err::File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Error::Damaged { path: path.into(), problem: "it is missing".into() })
            }
            opened => Self::of_file(&opened?, bytes),
        }
    }

    pub fn of_file(file: &fs_err::File, bytes: u64) -> Result<Self> {
        let path = file.path();
        let found = file.metadata()?.len();
        if found != bytes {
            return Err(Error::Damaged { path: path.into(), problem: format!("it has {found} bytes, not {bytes}") });
        }
        // SAFETY: finished files are read-only, and are unlinked but never rewritten or truncated. Only the
        // store's owner could break that rule, which can kill readers with SIGBUS. The contents of an array do
        // change until it is sealed, and until then they are reached only through `address`, never as a slice.
        let map = unsafe { Mmap::map(file.file()) }
            .map_err(|error| io::Error::new(error.kind(), format!("cannot map {}: {error}", path.display())))?;
        Ok(Self { map: Arc::new(map), path: path.into(), huge_pages: Arc::new(Once::new()) })
    }

    pub fn address(&self) -> *const u8 {
        self.map.as_ptr()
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

    pub fn extent(&self) -> Extent {
        Extent { map: self.map.clone(), huge_pages: self.huge_pages.clone(), range: 0..self.map.len() }
    }

    /// The part of the file that holds an array.
    pub fn extent_of(&self, array: &ArrayData) -> Extent {
        fn spans(array: &ArrayData) -> Vec<Range<usize>> {
            let own = array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer()));
            let own = own.map(|buffer| buffer.as_ptr().addr()..buffer.as_ptr().addr() + buffer.len());
            own.chain(array.child_data().iter().flat_map(spans)).collect()
        }
        let file = self.address().addr()..self.address().addr() + self.map.len();
        let mapped = spans(array).into_iter().filter(|span| !span.is_empty() && file.contains(&span.start));
        let whole =
            mapped.reduce(|one, two| one.start.min(two.start)..one.end.max(two.end)).unwrap_or(file.start..file.start);
        Extent { range: whole.start - file.start..whole.end - file.start, ..self.extent() }
    }

    pub fn keep_from_forks(&self) {
        #[cfg(target_os = "linux")]
        let _ = self.map.advise(memmap2::Advice::DontFork);
    }

    pub fn damaged(&self, problem: impl ToString) -> Error {
        Error::Damaged { path: self.path.clone(), problem: problem.to_string() }
    }
}

/// A shared, writable mapping of part of a file. Other processes write to it too, so it is never a Rust slice.
pub struct WritableBytes {
    map: MmapRaw,
    range: Range<usize>,
}

impl WritableBytes {
    pub(crate) fn new(file: &fs_err::File, range: Range<usize>) -> Result<Self> {
        Ok(Self { map: MmapOptions::new().len(range.end).map_raw(file.file())?, range })
    }

    pub fn address(&self) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.range.start)
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }
}

/// Zeros that live in a file with no name.
pub(crate) fn map_temporary_file(directory: &Path, bytes: usize) -> Result<MmapMut> {
    let file = fs_err::File::from_parts(tempfile::tempfile_in(directory)?, directory.join("temporary"));
    reserve(&file, bytes as u128)?;
    // SAFETY: nothing else can open the file, so nothing else can change or shorten it.
    Ok(unsafe { MmapMut::map_mut(file.file())? })
}
