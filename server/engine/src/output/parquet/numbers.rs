//! Encodes numbers, dates and times that repeat, as looked-up ones do. Their bounds come from the dictionary.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{ArrowNativeType, DataType};
use foldhash::fast::RandomState;
use parquet::basic::Type;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::chunk::{ChunkWriter, Encoded};
use crate::Result;

pub(super) struct NumberWriter {
    pub chunk: ChunkWriter,
    /// By the value, or the bits of a float.
    codes: HashMap<i64, u32, RandomState>,
    bounds: Bounds,
    nans: u64,
}

struct Bounds {
    is_float: bool,
    /// As [`Self::rank`] gives them. With no value yet, the least is the greater.
    least: i64,
    most: i64,
}

impl Bounds {
    /// Maps the bits of a float to an integer in IEEE 754's total order, which the footer declares, and back.
    fn rank(&self, word: i64) -> i64 {
        if self.is_float && word < 0 { word ^ i64::MAX } else { word }
    }

    fn is_nan(&self, word: i64) -> bool {
        self.is_float & f64::from_bits(word as u64).is_nan()
    }

    fn include(&mut self, word: i64) {
        if !self.is_nan(word) {
            (self.least, self.most) = (self.least.min(self.rank(word)), self.most.max(self.rank(word)));
        }
    }
}

impl NumberWriter {
    /// Whether Parquet stores this type as the same signed integer or double that Arrow does.
    pub fn takes(data_type: &DataType, column: &ColumnDescriptor) -> bool {
        use DataType::*;
        matches!(data_type, Int32 | Int64 | Float64 | Date32 | Timestamp(..) | Decimal128(..))
            && matches!(column.physical_type(), Type::INT32 | Type::INT64 | Type::DOUBLE)
    }

    pub fn new(column: ColumnDescPtr) -> Self {
        let bounds = Bounds { is_float: column.physical_type() == Type::DOUBLE, least: i64::MAX, most: i64::MIN };
        Self { chunk: ChunkWriter::new(column, false), codes: HashMap::default(), bounds, nans: 0 }
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        fn widen<T: ArrowNativeType + Into<i128>>(values: &[T], rows: &[u32]) -> Vec<i64> {
            rows.iter().map(|&row| values[row as usize].into() as i64).collect()
        }
        let (rows, data) = (self.chunk.begin_rows(array), array.to_data());
        let words = match array.data_type().primitive_width() {
            Some(4) => widen::<i32>(data.buffer(0), &rows),
            Some(8) => widen::<i64>(data.buffer(0), &rows),
            _ => widen::<i128>(data.buffer(0), &rows),
        };
        let Self { chunk: ChunkWriter { column, dictionary, is_plain, codes, values, .. }, codes: known, bounds, nans } =
            self;
        if bounds.is_float {
            *nans += words.iter().filter(|&&word| bounds.is_nan(word)).count() as u64;
        }
        let mut push = |bytes: &mut Vec<u8>, word: i64| {
            bounds.include(word);
            match column.physical_type() {
                Type::INT32 => bytes.extend_from_slice(&(word as i32).to_le_bytes()),
                _ => bytes.extend_from_slice(&word.to_le_bytes()),
            }
        };
        if *is_plain {
            words.iter().for_each(|&word| push(values, word));
        } else {
            codes.extend(words.iter().map(|&word| match known.get(&word) {
                Some(&code) => code,
                None => *known.entry(word).or_insert(dictionary.push(|bytes| push(bytes, word))),
            }));
        }
        self.chunk.end_rows()
    }

    pub fn close(self) -> Result<Encoded> {
        fn describe<T>(writer: &NumberWriter, convert: fn(i64) -> T) -> ValueStatistics<T> {
            let NumberWriter { bounds, chunk, .. } = writer;
            let [least, most] = [bounds.least, bounds.most]
                .map(|rank| (bounds.least <= bounds.most).then(|| convert(bounds.rank(rank))));
            let statistics = ValueStatistics::new(least, most, None, Some(chunk.nulls), false);
            statistics.with_backwards_compatible_min_max(chunk.column.sort_order().is_signed())
        }
        let statistics = match self.chunk.column.physical_type() {
            Type::INT32 => Statistics::Int32(describe(&self, |word| word as i32)),
            Type::INT64 => Statistics::Int64(describe(&self, |word| word)),
            _ => {
                Statistics::Double(describe(&self, |word| f64::from_bits(word as u64)).with_nan_count(Some(self.nans)))
            }
        };
        self.chunk.close(statistics, None)
    }
}
