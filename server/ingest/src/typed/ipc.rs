//! Arrow IPC files and streams. They are read and validated, never mapped: their owner may still change them.

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{FileReader, StreamReader};

use super::decode;
use crate::format::Format;
use crate::opened::Reader;
use crate::{Result, SourceFile};

fn open(source: &SourceFile, format: Format) -> Result<(Box<dyn RecordBatchReader + Send>, Reader)> {
    let file = source.open()?.reader(0);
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
            file.check_unchanged()?;
            let position = file.position().max(counted);
            Ok((batch, position - std::mem::replace(&mut counted, position)))
        }))
    }))
}
