//! Routes a job's chunks to one file for each input, or to a single stream.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use fs_err::File;

use super::folder::Folder;
use crate::output::{Chunk, Encoding, Sink};
use crate::{Format, Output, Result};

const BUFFER_BYTES: usize = 1 << 20;

pub(super) enum Writer<'a> {
    Stream(Sink<'a>),
    Files(Box<Files<'a>>),
}

pub(super) struct Files<'a> {
    folder: Folder,
    format: Format,
    encoding: &'a Encoding,
    open: Option<(Sink<'static>, Arc<File>)>,
    started: usize,
}

impl<'a> Writer<'a> {
    pub fn files(folder: Folder, format: Format, encoding: &'a Encoding) -> Self {
        Self::Files(Box::new(Files { folder, format, encoding, open: None, started: 0 }))
    }

    /// Outputs must come in order. One that is passed over becomes a file with no rows.
    pub fn append(&mut self, output: usize, chunk: Chunk) -> Result<()> {
        match self {
            Self::Stream(sink) => sink.append(chunk),
            Self::Files(files) => files.advance_to(output)?.append(chunk),
        }
    }

    pub fn finish(self, snapshot: String) -> Result<Vec<PathBuf>> {
        match self {
            Self::Stream(sink) => sink.finish().map(|()| Vec::new()),
            Self::Files(mut files) => {
                files.advance_to(files.folder.len() - 1)?;
                files.close()?;
                files.folder.commit(snapshot)
            }
        }
    }
}

impl Files<'_> {
    fn advance_to(&mut self, output: usize) -> Result<&mut Sink<'static>> {
        while self.started <= output {
            self.close()?;
            let file = self.folder.create(self.started)?;
            let writer = BufWriter::with_capacity(BUFFER_BYTES, SharedFile(file.clone()));
            self.open = Some((Sink::new(Output::Encoded(self.format, Box::new(writer)), self.encoding)?, file));
            self.started += 1;
        }
        Ok(&mut self.open.as_mut().expect("a file was just opened").0)
    }

    fn close(&mut self) -> Result<()> {
        if let Some((sink, file)) = self.open.take() {
            sink.finish()?;
            self.folder.close(file);
        }
        Ok(())
    }
}

struct SharedFile(Arc<File>);

impl Write for SharedFile {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
