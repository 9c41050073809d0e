//! Reads one version of a file or an object, at any position.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parquet::file::reader::{ChunkReader, Length};

use crate::files::{Origin, stamp};
use crate::objects::Object;
use crate::{Error, Result, SourceFile};

/// A reader of an object asks for twice as much each time, between these.
const FIRST_REQUEST_BYTES: usize = 64 << 10;
const MAX_REQUEST_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub(crate) struct Opened {
    source: Arc<SourceFile>,
    bytes: Storage,
}

#[derive(Clone)]
enum Storage {
    File(Arc<File>),
    /// With some ranges that have been fetched, by their starts.
    Object(Arc<Object>, Arc<[(u64, Bytes)]>),
}

impl SourceFile {
    pub(crate) fn open(&self) -> Result<Opened> {
        let open = |path: io::Result<_>| path.and_then(File::open).map(Arc::new).map(Storage::File);
        let bytes = match &self.origin {
            Origin::Remote(object) if object.is_read_whole() => open(object.download()),
            Origin::Remote(object) => Ok(Storage::Object(object.clone(), Arc::new([]))),
            _ => open(Ok(self.path.clone())),
        };
        let opened = Opened { source: Arc::new(self.clone()), bytes: bytes.map_err(|error| self.unreadable(error))? };
        opened.check_unchanged().map(|()| opened)
    }
}

impl Opened {
    pub fn is_local(&self) -> bool {
        matches!(self.bytes, Storage::File(_))
    }

    /// Each request for an object makes this check itself.
    pub fn check_unchanged(&self) -> Result<()> {
        match (&self.bytes, &self.source.origin) {
            (Storage::File(file), Origin::Local) if stamp(&file.metadata()?) != self.source.stamp => {
                Err(Error::Changed(self.source.name.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Fetches these ranges of an object in a few concurrent requests, ahead of the many small reads in them.
    pub fn preload(mut self, ranges: impl Iterator<Item = Range<u64>>) -> Result<Self> {
        if let Storage::Object(object, fetched) = &mut self.bytes {
            let mut ranges: Vec<_> = ranges.collect();
            ranges.sort_by_key(|range| range.start);
            *fetched = ranges.iter().map(|range| range.start).zip(object.read(&ranges)?).collect();
        }
        Ok(self)
    }

    pub fn reader(&self, start: u64) -> Reader {
        let position = Arc::new(AtomicU64::new(start));
        Reader { opened: self.clone(), position, window: (0, Bytes::new()), request_bytes: FIRST_REQUEST_BYTES }
    }
}

/// Its clones share its position.
#[derive(Clone)]
pub(crate) struct Reader {
    opened: Opened,
    position: Arc<AtomicU64>,
    window: (u64, Bytes),
    request_bytes: usize,
}

impl Reader {
    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Relaxed)
    }

    pub fn check_unchanged(&self) -> Result<()> {
        self.opened.check_unchanged()
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let position = self.position();
        let holds = |(start, bytes): &(u64, Bytes)| (*start..start + bytes.len() as u64).contains(&position);
        let count = match &self.opened.bytes {
            Storage::File(file) => file.read_at(buffer, position)?,
            Storage::Object(..) if position >= self.opened.len() => 0,
            Storage::Object(object, fetched) => {
                if !holds(&self.window) {
                    self.window = match fetched.iter().find(|range| holds(range)) {
                        Some(range) => range.clone(),
                        None => {
                            let wanted = buffer.len().clamp(self.request_bytes, MAX_REQUEST_BYTES) as u64;
                            self.request_bytes = MAX_REQUEST_BYTES.min(2 * self.request_bytes);
                            let range = position..self.opened.len().min(position + wanted);
                            (position, object.read(&[range])?.swap_remove(0))
                        }
                    };
                }
                (&self.window.1[(position - self.window.0) as usize..]).read(buffer)?
            }
        };
        self.position.store(position + count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position().checked_add_signed(offset),
            SeekFrom::End(offset) => self.opened.len().checked_add_signed(offset),
        };
        let position = position.ok_or_else(|| io::Error::other("it is too short"))?;
        self.position.store(position, Ordering::Relaxed);
        Ok(position)
    }
}

impl Length for Opened {
    fn len(&self) -> u64 {
        self.source.bytes
    }
}

impl ChunkReader for Opened {
    type T = BufReader<Reader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(1024, self.reader(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(parquet::errors::ParquetError::EOF("it is cut short".into()));
        }
        let mut bytes = vec![0; length];
        self.reader(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
