//! Concatenates arrays of any type into the buffers of one IPC column, without holding them in memory.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, GenericByteArray, OffsetSizeTrait, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{ByteArrayType, DataType, Field, FieldRef, UnionMode};
use arrow::ipc::FieldNode;

use crate::disk::{Spool, StreamId};
use crate::{Error, Result};

/// One buffer of the finished column.
pub(super) enum Part {
    Empty,
    Bytes(StreamId),
    /// 64-bit offsets, to be written as 32-bit ones.
    NarrowedOffsets(StreamId),
}

/// What the record batch's message lists, in the depth-first order of the IPC format.
#[derive(Default)]
pub(super) struct Body {
    pub nodes: Vec<FieldNode>,
    pub parts: Vec<Part>,
}

pub(super) struct ColumnWriter {
    field: Field,
    rows: usize,
    null_count: usize,
    validity: Bits,
    /// Boolean values.
    bits: Bits,
    /// Fixed-width values, the bytes of strings, or a union's type ids.
    values: StreamId,
    offsets: StreamId,
    /// The last offset written.
    end: i64,
    children: Vec<ColumnWriter>,
}

impl ColumnWriter {
    /// Encodings that depend on the batch are undone: dictionaries, run ends and views.
    pub fn new(field: &Field, spool: &mut Spool) -> Self {
        let retyped = |data_type: &DataType| field.clone().with_data_type(data_type.clone()).with_nullable(true);
        let children: Vec<&FieldRef> = match field.data_type() {
            DataType::Dictionary(_, values) => return Self::new(&retyped(values), spool),
            DataType::RunEndEncoded(_, values) => return Self::new(&retyped(values.data_type()), spool),
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::ListView(item)
            | DataType::LargeListView(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _) => vec![item],
            DataType::Struct(fields) => fields.iter().collect(),
            DataType::Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
            _ => Vec::new(),
        };
        Self {
            field: field.clone(),
            rows: 0,
            null_count: 0,
            validity: Bits::new(spool),
            bits: Bits::new(spool),
            values: spool.add_stream(),
            offsets: spool.add_stream(),
            end: 0,
            children: children.into_iter().map(|child| Self::new(child, spool)).collect(),
        }
    }

    pub fn append(&mut self, array: &ArrayRef, spool: &mut Spool) -> Result<()> {
        let plain = match array.data_type() {
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                return self.append(&take(dictionary.values(), dictionary.keys(), None)?, spool);
            }
            DataType::RunEndEncoded(_, values) => Some(values.data_type().clone()),
            DataType::Utf8View => Some(DataType::LargeUtf8),
            DataType::BinaryView => Some(DataType::LargeBinary),
            DataType::ListView(item) | DataType::LargeListView(item) => Some(DataType::LargeList(item.clone())),
            _ => None,
        };
        if let Some(plain) = plain {
            return self.append(&cast(array, &plain)?, spool);
        }
        let rows = array.len();
        self.rows += rows;
        self.null_count += array.null_count();
        self.validity.append(&array.nulls().map_or_else(|| BooleanBuffer::new_set(rows), |n| n.inner().clone()), spool);
        match array.data_type() {
            DataType::Null => self.null_count += rows,
            DataType::Boolean => self.bits.append(array.as_boolean().values(), spool),
            DataType::Utf8 => self.append_bytes(array.as_string::<i32>(), spool),
            DataType::LargeUtf8 => self.append_bytes(array.as_string::<i64>(), spool),
            DataType::Binary => self.append_bytes(array.as_binary::<i32>(), spool),
            DataType::LargeBinary => self.append_bytes(array.as_binary::<i64>(), spool),
            DataType::FixedSizeBinary(width) => {
                spool.push(self.values, &array.as_fixed_size_binary().value_data()[..rows * *width as usize]);
            }
            DataType::List(_) => {
                self.append_list(array.as_list::<i32>().offsets(), array.as_list::<i32>().values(), spool)?;
            }
            DataType::LargeList(_) => {
                self.append_list(array.as_list::<i64>().offsets(), array.as_list::<i64>().values(), spool)?;
            }
            DataType::Map(..) => {
                let entries: ArrayRef = Arc::new(array.as_map().entries().clone());
                self.append_list(array.as_map().offsets(), &entries, spool)?;
            }
            DataType::FixedSizeList(_, size) => {
                self.children[0].append(&array.as_fixed_size_list().values().slice(0, rows * *size as usize), spool)?;
            }
            DataType::Struct(_) => {
                for (child, values) in self.children.iter_mut().zip(array.as_struct().columns()) {
                    child.append(values, spool)?;
                }
            }
            DataType::Union(..) => self.append_union(array.as_union(), spool)?,
            other => {
                let (data, width) = (array.to_data(), other.primitive_width().expect("only primitives remain"));
                spool.push(self.values, &data.buffers()[0][data.offset() * width..][..rows * width]);
            }
        }
        Ok(())
    }

    /// Continues the column's offsets, and returns the range of values that `offsets` covers.
    fn append_offsets<O: OffsetSizeTrait>(&mut self, offsets: &[O], spool: &mut Spool) -> std::ops::Range<usize> {
        let (first, last) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
        let starts: Vec<i64> =
            offsets[..offsets.len() - 1].iter().map(|offset| self.end + (offset.as_usize() - first) as i64).collect();
        spool.push(self.offsets, bytemuck::cast_slice(&starts));
        self.end += (last - first) as i64;
        first..last
    }

    fn append_bytes<T: ByteArrayType>(&mut self, array: &GenericByteArray<T>, spool: &mut Spool) {
        let range = self.append_offsets(array.value_offsets(), spool);
        spool.push(self.values, &array.value_data()[range]);
    }

    fn append_list<O: OffsetSizeTrait>(&mut self, offsets: &[O], items: &ArrayRef, spool: &mut Spool) -> Result<()> {
        let range = self.append_offsets(offsets, spool);
        self.children[0].append(&items.slice(range.start, range.len()), spool)
    }

    fn append_union(&mut self, array: &arrow::array::UnionArray, spool: &mut Spool) -> Result<()> {
        spool.push(self.values, bytemuck::cast_slice(array.type_ids()));
        let mut offsets = vec![0i32; array.len()];
        for (child, (type_id, _)) in self.children.iter_mut().zip(array.fields().iter()) {
            let mut values = array.child(type_id).clone();
            if array.is_dense() {
                let rows = (0..array.len()).filter(|&row| array.type_id(row) == type_id);
                rows.clone().zip(child.rows..).for_each(|(row, offset)| offsets[row] = offset as i32);
                let used = UInt32Array::from_iter_values(rows.map(|row| array.value_offset(row) as u32));
                values = take(&values, &used, None)?;
            }
            child.append(&values, spool)?;
        }
        spool.push(self.offsets, bytemuck::cast_slice(&offsets));
        Ok(())
    }

    /// Lists the column's buffers in `body`, and returns its field, whose offset width only now is known.
    pub fn finish(self, body: &mut Body, spool: &mut Spool) -> Result<Field> {
        body.nodes.push(FieldNode::new(self.rows as i64, self.null_count as i64));
        let data_type = self.field.data_type();
        let has_validity = !matches!(data_type, DataType::Null | DataType::Union(..));
        if has_validity && self.null_count > 0 {
            body.parts.push(self.validity.finish(spool));
        } else {
            spool.discard(self.validity.stream);
            body.parts.extend(has_validity.then_some(Part::Empty));
        }
        let is_large = self.end > i64::from(i32::MAX);
        let mut offsets = |is_large| {
            spool.push(self.offsets, &self.end.to_le_bytes());
            if is_large { Part::Bytes(self.offsets) } else { Part::NarrowedOffsets(self.offsets) }
        };
        use DataType::*;
        match data_type {
            Null | Struct(_) | FixedSizeList(..) => {}
            Boolean => body.parts.push(self.bits.finish(spool)),
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => {
                body.parts.extend([offsets(is_large), Part::Bytes(self.values)]);
            }
            Map(..) if is_large => return Err(Error::TooManyNestedValues(self.field.name().clone())),
            List(_) | ListView(_) | Map(..) => body.parts.push(offsets(is_large)),
            LargeList(_) | LargeListView(_) => body.parts.push(offsets(true)),
            Union(_, UnionMode::Dense) => body.parts.extend([Part::Bytes(self.values), Part::Bytes(self.offsets)]),
            _ => body.parts.push(Part::Bytes(self.values)),
        }
        let finish = |child: Self| child.finish(body, spool).map(Arc::new);
        let children = self.children.into_iter().map(finish).collect::<Result<Vec<FieldRef>>>()?;
        let stored_type = match data_type {
            Utf8 | LargeUtf8 | Utf8View => {
                if is_large {
                    LargeUtf8
                } else {
                    Utf8
                }
            }
            Binary | LargeBinary | BinaryView => {
                if is_large {
                    LargeBinary
                } else {
                    Binary
                }
            }
            List(_) | ListView(_) if !is_large => List(children[0].clone()),
            List(_) | ListView(_) | LargeList(_) | LargeListView(_) => LargeList(children[0].clone()),
            FixedSizeList(_, size) => FixedSizeList(children[0].clone(), *size),
            Map(_, is_sorted) => Map(children[0].clone(), *is_sorted),
            Struct(_) => Struct(children.into()),
            Union(fields, mode) => Union(fields.iter().map(|(type_id, _)| type_id).zip(children).collect(), *mode),
            other => other.clone(),
        };
        Ok(self.field.with_data_type(stored_type))
    }
}

/// A bitmap whose whole bytes are spooled as they fill.
struct Bits {
    stream: StreamId,
    remainder: BooleanBuffer,
}

impl Bits {
    fn new(spool: &mut Spool) -> Self {
        Self { stream: spool.add_stream(), remainder: BooleanBuffer::new_unset(0) }
    }

    fn append(&mut self, bits: &BooleanBuffer, spool: &mut Spool) {
        let mut joined = BooleanBufferBuilder::new(self.remainder.len() + bits.len());
        joined.append_buffer(&self.remainder);
        joined.append_buffer(bits);
        let joined = joined.finish();
        spool.push(self.stream, &joined.values()[..joined.len() / 8]);
        self.remainder = joined.slice(joined.len() / 8 * 8, joined.len() % 8);
    }

    fn finish(self, spool: &mut Spool) -> Part {
        spool.push(self.stream, &self.remainder.sliced()[..self.remainder.len().div_ceil(8)]);
        Part::Bytes(self.stream)
    }
}
