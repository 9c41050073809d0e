//! Many append-only byte streams that share a bounded buffer and one scratch file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::Result;

const BUFFER_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) struct StreamId(usize);

#[derive(Default)]
struct Stream {
    /// The position and length of each part that is in the file.
    spilled: Vec<(u64, usize)>,
    buffer: Vec<u8>,
}

pub(crate) struct Spool {
    directory: PathBuf,
    file: Option<File>,
    file_bytes: u64,
    streams: Vec<Stream>,
    scratch: Vec<u8>,
}

impl Spool {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.into(), file: None, file_bytes: 0, streams: Vec::new(), scratch: Vec::new() }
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
        stream.buffer.len() + stream.spilled.iter().map(|(_, bytes)| bytes).sum::<usize>()
    }

    /// Moves the buffers to disk if they have grown past their budget.
    pub fn relieve(&mut self) -> Result<()> {
        if self.streams.iter().map(|stream| stream.buffer.len()).sum::<usize>() >= BUFFER_BYTES {
            self.spill().map_err(|error| self.explain(error))?;
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.directory)?),
        };
        for stream in self.streams.iter_mut().filter(|stream| !stream.buffer.is_empty()) {
            let bytes = stream.buffer.len();
            file.write_all_at(&stream.buffer, self.file_bytes)?;
            stream.spilled.push((self.file_bytes, bytes));
            self.file_bytes += bytes as u64;
            stream.buffer.clear();
            // Sorted input fills one stream after another, and each must not keep a whole budget.
            stream.buffer.shrink_to(bytes.min(BUFFER_BYTES / 256));
        }
        Ok(())
    }

    /// Hands over the stream's bytes in order, and forgets them.
    pub fn drain(&mut self, stream: StreamId, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let stream = std::mem::take(&mut self.streams[stream.0]);
        for (position, bytes) in stream.spilled {
            self.scratch.resize(self.scratch.len().max(bytes), 0);
            let file = self.file.as_ref().expect("a spilled part is in the file");
            file.read_exact_at(&mut self.scratch[..bytes], position).map_err(|error| self.explain(error))?;
            consume(&self.scratch[..bytes])?;
        }
        consume(&stream.buffer)
    }

    fn explain(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot use a scratch file in {}: {error}", self.directory.display()))
    }
}
