//! The threads and the heap that some work may use.

use std::sync::OnceLock;

use bytesize::ByteSize;

/// What one thread holds at most: a piece, its batches, and the encoded chunks that wait their turn.
const THREAD_BYTES: usize = 96 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub max_threads: usize,
    /// Mapped tables are not part of this.
    pub memory_bytes: usize,
}

impl Default for Budget {
    /// One thread for each core that this process may use, and 1 GiB or what those threads need.
    fn default() -> Self {
        // Asking reads several files, which a small batch would notice.
        static CORES: OnceLock<usize> = OnceLock::new();
        let cores = *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from));
        Self { max_threads: cores, memory_bytes: (1 << 30).max(cores * THREAD_BYTES) }
    }
}

impl Budget {
    pub fn new(threads: Option<usize>, memory_bytes: Option<usize>) -> Self {
        let usual = Self::default();
        Self {
            max_threads: threads.unwrap_or(usual.max_threads),
            memory_bytes: memory_bytes.unwrap_or(usual.memory_bytes),
        }
    }

    /// Reads a size such as `2GiB`.
    pub fn parse_memory(text: &str) -> Result<usize, String> {
        const LEAST: ByteSize = ByteSize::mib(64);
        let size: ByteSize = text.parse()?;
        if size < LEAST { Err(format!("give at least {LEAST}, with its unit")) } else { Ok(size.as_u64() as usize) }
    }

    /// As many as the memory allows.
    pub fn threads(&self) -> usize {
        self.max_threads.min(self.memory_bytes / THREAD_BYTES).max(1)
    }

    /// How many tasks can each have all the threads, and stay within the memory.
    pub(crate) fn tasks(&self) -> usize {
        (self.memory_bytes / (THREAD_BYTES * self.threads())).clamp(1, self.threads() + 1)
    }

    /// What the threads leave for rows that are held together.
    pub(crate) fn spare_bytes(&self) -> usize {
        self.memory_bytes.saturating_sub(self.threads() * THREAD_BYTES).max(self.memory_bytes / 4)
    }
}
