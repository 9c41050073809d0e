//! The bytes of some rows, and not of the buffers that they may be a slice of.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;

use crate::MAX_GATHER_BYTES;

pub fn used_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_bytes).sum()
}

/// How many rows a batch of these columns may have, if each row could repeat their longest text.
pub fn repeatable_rows<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>) -> usize {
    let longest = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8 => column.as_string::<i32>().offsets().lengths().max(),
        DataType::LargeUtf8 => column.as_string::<i64>().offsets().lengths().max(),
        DataType::Binary => column.as_binary::<i32>().offsets().lengths().max(),
        DataType::LargeBinary => column.as_binary::<i64>().offsets().lengths().max(),
        _ => None,
    };
    (MAX_GATHER_BYTES / columns.into_iter().filter_map(longest).max().unwrap_or(0).max(1)).max(1)
}

pub fn array_bytes(array: &ArrayRef) -> usize {
    let of_items =
        |items: &ArrayRef, first: usize, last: usize| 8 * array.len() + array_bytes(&items.slice(first, last - first));
    // Arrow's own figure counts all the items of a sliced list.
    if let Some(list) = array.as_list_opt::<i32>() {
        of_items(list.values(), list.offsets()[0] as usize, list.offsets()[array.len()] as usize)
    } else if let Some(list) = array.as_list_opt::<i64>() {
        of_items(list.values(), list.offsets()[0] as usize, list.offsets()[array.len()] as usize)
    } else if let Some(map) = array.as_map_opt() {
        of_items(
            &(Arc::new(map.entries().clone()) as _),
            map.offsets()[0] as usize,
            map.offsets()[array.len()] as usize,
        )
    } else if let Some(fields) = array.as_struct_opt() {
        fields.columns().iter().map(array_bytes).sum()
    } else {
        array.to_data().get_slice_memory_size().unwrap_or(0)
    }
}
