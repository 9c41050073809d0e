//! The bytes of some rows, and not of the buffers that they may be a slice of.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};

pub fn used_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_bytes).sum()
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
