//! Many append-only byte streams that share a bounded buffer and a few scratch files.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use crate::Result;

const BUFFER_BYTES: usize = 16 << 20;

/// Neighbouring streams share a file, which goes when they have been drained. What is written next reuses its space.
const FILES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct StreamId(usize);

#[derive(Default)]
struct Stream {
    /// The file, position and length of each part that is on disk.
    spilled: Vec<(Arc<File>, u64, usize)>,
    buffer: Vec<u8>,
}

pub(crate) struct Spool {
    directory: PathBuf,
    files: [Weak<File>; FILES],
    streams: Vec<Stream>,
    scratch: Vec<u8>,
}

impl Spool {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.into(), files: Default::default(), streams: Vec::new(), scratch: Vec::new() }
    }

    pub fn add_stream(&mut self) -> StreamId {
        self.streams.push(Stream::default());
        StreamId(self.streams.len() - 1)
    }

    /// Appends a record, which [`Self::drain`] will not split.
    #[inline(always)]
    pub fn push(&mut self, stream: StreamId, record: &[u8]) {
        self.streams[stream.0].buffer.extend_from_slice(record);
    }

    pub fn len(&self, stream: StreamId) -> usize {
        let stream = &self.streams[stream.0];
        stream.buffer.len() + stream.spilled.iter().map(|(.., bytes)| bytes).sum::<usize>()
    }

    /// Moves the buffers to disk if they have grown past their budget.
    pub fn relieve(&mut self) -> Result<()> {
        if self.streams.iter().map(|stream| stream.buffer.len()).sum::<usize>() >= BUFFER_BYTES {
            self.spill().map_err(|error| self.explain(error))?;
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let count = self.streams.len();
        for (number, stream) in self.streams.iter_mut().enumerate().filter(|(_, stream)| !stream.buffer.is_empty()) {
            let shared = &mut self.files[number * FILES / count];
            let mut file = shared.upgrade().map_or_else(|| tempfile::tempfile_in(&self.directory).map(Arc::new), Ok)?;
            *shared = Arc::downgrade(&file);
            let (position, bytes) = (file.stream_position()?, stream.buffer.len());
            file.write_all(&stream.buffer)?;
            stream.spilled.push((file, position, bytes));
            stream.buffer.clear();
            // Sorted input fills one stream after another, and each must not keep a whole budget.
            stream.buffer.shrink_to(bytes.min(BUFFER_BYTES / 256));
        }
        Ok(())
    }

    /// Hands over the stream's bytes in order, and forgets them.
    pub fn drain(&mut self, stream: StreamId, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let stream = std::mem::take(&mut self.streams[stream.0]);
        for (file, position, bytes) in stream.spilled {
            self.scratch.resize(self.scratch.len().max(bytes), 0);
            file.read_exact_at(&mut self.scratch[..bytes], position).map_err(|error| self.explain(error))?;
            consume(&self.scratch[..bytes])?;
        }
        consume(&stream.buffer)
    }

    pub fn discard(&mut self, stream: StreamId) {
        self.streams[stream.0] = Stream::default();
    }

    fn explain(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot use a scratch file in {}: {error}", self.directory.display()))
    }
}
