//! Parts of mapped files, and telling the kernel how they will be read. All of it is advice.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, Once};

use memmap2::{Advice, Mmap};

/// Reading starts and ends on multiples of this, so that the kernel can use huge pages.
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Residency is judged from this many places.
const SAMPLES: usize = 32;

/// A column, or a file of an index. It keeps its mapping alive.
#[derive(Clone)]
pub struct Extent {
    pub(crate) map: Arc<Mmap>,
    /// Whether the file's page size has been settled.
    pub(crate) huge_pages: Arc<Once>,
    pub(crate) range: Range<usize>,
}

impl Extent {
    pub fn bytes(&self) -> u64 {
        self.range.len() as u64
    }

    /// The same for two extents if they are the same bytes of one mapping.
    pub fn id(&self) -> usize {
        self.map.as_ptr().addr() + self.range.start
    }

    /// Pieces that can be read apart.
    pub fn split(&self, bytes: usize) -> impl Iterator<Item = Self> {
        let step = bytes.next_multiple_of(HUGE_PAGE_BYTES);
        let piece = move |start: usize| start.max(self.range.start)..self.range.end.min(start + step);
        (self.range.start / step * step..self.range.end)
            .step_by(step)
            .map(move |start| Self { range: piece(start), ..self.clone() })
    }

    /// How much is in memory, for any process.
    pub fn resident_bytes(&self) -> u64 {
        // SAFETY: `sysconf` only reads a constant.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let start = self.range.start / page_bytes * page_bytes;
        let mut pages = vec![0u8; (self.range.end - start).div_ceil(page_bytes)];
        // SAFETY: the range lies in the mapping and starts on a page, and `pages` has a byte for each of its pages.
        unsafe {
            libc::mincore(
                self.map.as_ptr().add(start).cast_mut().cast(),
                self.range.end - start,
                pages.as_mut_ptr().cast(),
            )
        };
        (pages.iter().filter(|&&page| page & 1 == 1).count() * page_bytes).min(self.range.len()) as u64
    }

    /// An estimate of what is not in memory, whose cost does not grow with the extent.
    pub fn cold_bytes(&self) -> u64 {
        let step = self.range.len().div_ceil(SAMPLES).max(HUGE_PAGE_BYTES);
        let is_cold = |&start: &usize| Self { range: start..start + 1, ..self.clone() }.resident_bytes() == 0;
        self.range.clone().step_by(step).filter(is_cold).map(|start| step.min(self.range.end - start) as u64).sum()
    }

    /// Reads it into memory in order, and returns when that is done.
    pub fn load(&self) {
        #[cfg(target_os = "linux")]
        let advice = [Advice::Normal, Advice::HugePage, Advice::PopulateRead];
        #[cfg(not(target_os = "linux"))]
        let advice = [Advice::WillNeed];
        advice.into_iter().for_each(|advice| _ = self.map.advise_range(advice, self.range.start, self.range.len()));
    }

    /// Only a few scattered pages of its file will be read, so each read should fetch no more, whatever work arrives.
    pub fn expect_sparse_reads(&self) {
        self.huge_pages.call_once(|| {});
        let _ = self.map.advise(Advice::Random);
    }

    /// It will not be read again soon, so its memory should be the first to be reused.
    pub fn release(&self) {
        #[cfg(target_os = "linux")]
        {
            let start = self.range.start.next_multiple_of(HUGE_PAGE_BYTES).min(self.range.end);
            let bytes = (self.range.end - start) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
            // SAFETY: the range lies in the mapping, and this advice never changes what its pages read as.
            unsafe { libc::madvise(self.map.as_ptr().add(start).cast_mut().cast(), bytes, libc::MADV_PAGEOUT) };
        }
    }

    /// Keeps its whole file in memory for as long as that is mapped.
    pub fn lock(&self) -> std::io::Result<()> {
        self.map.lock()
    }
}

/// Starts to write these bytes of a file to disk, so that syncing it later waits for little.
pub(crate) fn start_writeback(file: &std::fs::File, start: u64, bytes: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call touches no memory of this process.
    unsafe {
        libc::sync_file_range(
            std::os::fd::AsRawFd::as_raw_fd(file),
            start as _,
            bytes as _,
            libc::SYNC_FILE_RANGE_WRITE,
        );
    }
    let _ = (file, start, bytes);
}
