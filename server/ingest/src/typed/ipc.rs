//! Arrow IPC files and streams. They are read and validated, never mapped: their owner may still change them.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{FileReader, StreamReader};

use super::decode;
use crate::format::Format;
use crate::{Result, SourceFile};

fn open(source: &SourceFile, format: Format) -> Result<(Box<dyn RecordBatchReader + Send>, Arc<std::fs::File>)> {
    let file = Arc::new(source.open()?);
    let reader = decode(source, || -> Result<Box<dyn RecordBatchReader + Send>, arrow::error::ArrowError> {
        Ok(match format {
            Format::ArrowFile => Box::new(FileReader::try_new_buffered(file.clone(), None)?),
            _ => Box::new(StreamReader::try_new_buffered(file.clone(), None)?),
        })
    })?;
    Ok((reader, file))
}

pub(crate) fn ipc_schema(source: &SourceFile, format: Format) -> Result<SchemaRef> {
    Ok(open(source, format)?.0.schema())
}

/// The file's batches, each with about how many of the file's bytes it stands for.
pub(crate) fn ipc_batches(
    source: &SourceFile,
    format: Format,
) -> Result<impl Iterator<Item = Result<(RecordBatch, u64)>> + Send> {
    let (mut reader, file) = open(source, format)?;
    let mut counted = 0;
    Ok(std::iter::from_fn(move || {
        let batch = decode(source, || reader.next().transpose()).transpose()?;
        Some(batch.and_then(|batch| {
            source.check_unchanged(&file)?;
            let position = std::io::Seek::stream_position(&mut &*file)?.max(counted);
            Ok((batch, position - std::mem::replace(&mut counted, position)))
        }))
    }))
}
