//! CSV and JSON Lines.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::json::writer::{EncoderOptions, LineDelimited, make_encoder};

use crate::Result;

pub(super) fn csv_header(schema: &Schema) -> Result<Vec<u8>> {
    let fields: Vec<Field> =
        schema.fields().iter().map(|field| Field::new(field.name(), DataType::Utf8, true)).collect();
    csv(&RecordBatch::new_empty(Arc::new(Schema::new(fields))), true)
}

/// Nested values are written as JSON.
pub(super) fn csv_rows(batch: &RecordBatch) -> Result<Vec<u8>> {
    let flatten = |(field, array): (&FieldRef, &ArrayRef)| {
        Ok((field.name().clone(), if field.data_type().is_nested() { as_json(field, array)? } else { array.clone() }))
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(flatten).collect::<Result<Vec<_>>>()?;
    csv(&RecordBatch::try_from_iter(columns)?, false)
}

fn csv(batch: &RecordBatch, has_header: bool) -> Result<Vec<u8>> {
    let mut writer = arrow::csv::WriterBuilder::new().with_header(has_header).build(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}

fn as_json(field: &FieldRef, array: &ArrayRef) -> Result<ArrayRef> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(field, array, &options)?;
    let values = (0..array.len()).map(|row| {
        let mut text = Vec::new();
        (!encoder.is_null(row)).then(|| encoder.encode(row, &mut text))?;
        String::from_utf8(text).ok()
    });
    Ok(Arc::new(values.collect::<StringArray>()))
}

pub(super) fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = arrow::json::WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}
