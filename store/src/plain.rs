//! Types without their encodings: no dictionaries, run ends or views.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;

/// The type without its encoding, which can differ from file to file and from batch to batch.
pub fn plain_type(data_type: &DataType) -> DataType {
    match data_type {
        Dictionary(_, values) => plain_type(values),
        RunEndEncoded(_, values) => plain_type(values.data_type()),
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView => Binary,
        other => other.clone(),
    }
}

/// The schema of rows that leave as Arrow, with every column nullable. A few views would carry all their buffers
/// along, a file cannot change a dictionary, and some drivers reject both.
pub fn plain_schema(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| plain_field(field).as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn plain_field(field: &FieldRef) -> FieldRef {
    let retyped = |data_type: &DataType| Arc::new(field.as_ref().clone().with_data_type(data_type.clone()));
    retyped(&match &plain_type(field.data_type()) {
        List(item) | ListView(item) => List(plain_field(item)),
        LargeList(item) | LargeListView(item) => LargeList(plain_field(item)),
        FixedSizeList(item, size) => FixedSizeList(plain_field(item), *size),
        Map(entries, is_sorted) => Map(plain_field(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(plain_field).collect()),
        other => other.clone(),
    })
}

/// A value that does not fit is an error.
pub fn cast_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    // Arrow's cast rebuilds even an array that has the type already.
    let cast = |(column, field): (&ArrayRef, &FieldRef)| match column.data_type() == field.data_type() {
        true => Ok(column.clone()),
        false => cast_with_options(column, field.data_type(), &strict),
    };
    let columns = batch.columns().iter().zip(schema.fields()).map(cast);
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)
}

/// The schema, with each text field retyped whose column is a dictionary.
pub fn allowing_dictionaries(schema: &SchemaRef, columns: &[ArrayRef]) -> SchemaRef {
    let is_encoded = |(field, column): &(&FieldRef, &ArrayRef)| {
        field.data_type() == &DataType::Utf8 && column.as_any_dictionary_opt().is_some()
    };
    let retype = |pair: (&FieldRef, &ArrayRef)| match is_encoded(&pair) {
        true => Arc::new(pair.0.as_ref().clone().with_data_type(pair.1.data_type().clone())),
        false => pair.0.clone(),
    };
    let pairs = || schema.fields().iter().zip(columns);
    match pairs().any(|pair| is_encoded(&pair)) {
        true => Arc::new(Schema::new(pairs().map(retype).collect::<Vec<_>>())),
        false => schema.clone(),
    }
}
