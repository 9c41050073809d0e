//! The key encoding: any key becomes a few words. `FORMAT.md` specifies it.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) const MAX_KEY_PARTS: usize = 32;

/// Four words, less the row id.
pub(super) const MAX_PACKED_BITS: u64 = 224;

/// One part of some keys, in one of the two forms that all key types reduce to.
pub(super) enum PartValues {
    Integers(ScalarBuffer<i64>),
    Bytes { offsets: ScalarBuffer<i64>, data: Buffer },
}

impl PartValues {
    pub fn new(array: &ArrayRef) -> Self {
        fn widen<T: ArrowNativeType + Into<i64>>(values: &[T]) -> ScalarBuffer<i64> {
            values.iter().map(|&value| value.into()).collect::<Vec<i64>>().into()
        }
        if let Some(booleans) = array.as_boolean_opt() {
            return Self::Integers(booleans.values().iter().map(i64::from).collect());
        }
        let (data, rows) = (array.to_data(), array.len());
        let wide = |count| ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), count);
        let fixed = |width: usize| Self::Bytes {
            offsets: (0..=rows).map(|row| ((data.offset() + row) * width) as i64).collect(),
            data: data.buffers()[0].clone(),
        };
        match array.data_type() {
            DataType::Utf8 | DataType::Binary => {
                Self::Bytes { offsets: widen(&data.buffer::<i32>(0)[..=rows]), data: data.buffers()[1].clone() }
            }
            DataType::LargeUtf8 | DataType::LargeBinary => {
                Self::Bytes { offsets: wide(rows + 1), data: data.buffers()[1].clone() }
            }
            DataType::FixedSizeBinary(width) => fixed(*width as usize),
            DataType::UInt8 => Self::Integers(widen(&data.buffer::<u8>(0)[..rows])),
            DataType::UInt16 => Self::Integers(widen(&data.buffer::<u16>(0)[..rows])),
            DataType::UInt32 => Self::Integers(widen(&data.buffer::<u32>(0)[..rows])),
            other => match other.primitive_width().expect("key types were checked") {
                1 => Self::Integers(widen(&data.buffer::<i8>(0)[..rows])),
                2 => Self::Integers(widen(&data.buffer::<i16>(0)[..rows])),
                4 => Self::Integers(widen(&data.buffer::<i32>(0)[..rows])),
                8 => Self::Integers(wide(rows)),
                width => fixed(width),
            },
        }
    }

    /// An integer's value, or the length of some bytes.
    pub fn measure(&self, row: usize) -> i64 {
        match self {
            Self::Integers(values) => values[row],
            Self::Bytes { offsets, .. } => offsets[row + 1] - offsets[row],
        }
    }

    pub fn bytes(&self, row: usize) -> &[u8] {
        match self {
            Self::Integers(values) => bytemuck::bytes_of(&values[row]),
            Self::Bytes { offsets, data } => &data[offsets[row] as usize..offsets[row + 1] as usize],
        }
    }
}

/// A block of keys.
pub(super) struct Keys {
    pub parts: Vec<PartValues>,
    /// Null where any part is.
    pub nulls: Option<NullBuffer>,
    pub rows: usize,
}

impl Keys {
    pub fn new(arrays: &[ArrayRef]) -> Self {
        let nulls = arrays.iter().fold(None, |nulls, array| NullBuffer::union(nulls.as_ref(), array.nulls()));
        Self { parts: arrays.iter().map(PartValues::new).collect(), nulls, rows: arrays[0].len() }
    }

    pub fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    pub fn equals(&self, row: usize, other: &Self, other_row: usize) -> bool {
        self.parts.iter().zip(&other.parts).all(|(ours, theirs)| ours.bytes(row) == theirs.bytes(other_row))
    }
}

/// The bounds of one part's measure over the whole table.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PartRange {
    pub is_bytes: bool,
    pub least: i64,
    pub span: u64,
}

impl PartRange {
    fn measure_bits(&self) -> u64 {
        u64::from(u64::BITS - self.span.leading_zeros())
    }

    fn content_bytes(&self) -> u64 {
        if self.is_bytes { (self.least as u64).saturating_add(self.span) } else { 0 }
    }

    pub fn bits(&self) -> u64 {
        self.content_bytes().saturating_mul(8).saturating_add(self.measure_bits())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Encoding {
    pub parts: Vec<PartRange>,
    pub seed: u64,
    /// Set for keys too wide to pack. They are stored as a hash, and a hit is confirmed against the table.
    pub fingerprint_bits: Option<u32>,
}

/// Packed keys, and which of them could be in the table at all.
pub(super) struct Packed<const WORDS: usize> {
    pub keys: Vec<[u64; WORDS]>,
    pub is_possible: Vec<bool>,
}

impl Encoding {
    pub fn packed_bits(&self) -> u64 {
        self.parts.iter().fold(0, |bits, part| bits.saturating_add(part.bits()))
    }

    pub fn bits(&self) -> u64 {
        self.fingerprint_bits.map_or_else(|| self.packed_bits(), u64::from)
    }

    /// The words of a slot: the key, and 32 bits for the row id.
    pub fn words(&self) -> usize {
        (self.bits() as usize + 32).div_ceil(64)
    }

    pub fn pack<const WORDS: usize>(&self, keys: &Keys) -> Packed<WORDS> {
        let mut packed = Packed { keys: vec![[0; WORDS]; keys.rows], is_possible: vec![true; keys.rows] };
        if let Some(nulls) = &keys.nulls {
            (!nulls.inner()).set_indices().for_each(|row| packed.is_possible[row] = false);
        }
        if let Some(bits) = self.fingerprint_bits {
            let hash = |row| keys.parts.iter().fold(self.seed, |seed, part| xxh3_64_with_seed(part.bytes(row), seed));
            packed.deposit(0, bits.into(), (0..keys.rows).map(|row| hash(row) & low_bits(bits.into())));
            return packed;
        }
        let mut position = 0;
        for (range, values) in self.parts.iter().zip(&keys.parts) {
            match values {
                PartValues::Integers(values) => packed.deposit_measures(position, range, values.iter().copied()),
                PartValues::Bytes { offsets, data } => {
                    let spans = || offsets.iter().zip(&offsets[1..]).map(|(&start, &end)| (start, end));
                    packed.deposit_measures(position, range, spans().map(|(start, end)| end - start));
                    for skipped in (0..range.content_bytes()).step_by(8) {
                        let bits = 8 * (range.content_bytes() - skipped).min(8);
                        let words = spans().map(|(start, end)| {
                            let start = start + skipped as i64;
                            read_word(data, start as usize) & low_bits(8 * (end - start).clamp(0, 8) as u64)
                        });
                        packed.deposit(position + range.measure_bits() + 8 * skipped, bits, words);
                    }
                }
            }
            position += range.bits();
        }
        packed
    }

    #[inline(always)]
    pub fn hash<const WORDS: usize>(&self, key: &[u64; WORDS]) -> u64 {
        let fold = |value: u64, factor: u64| {
            let product = u128::from(value) * u128::from(factor);
            product as u64 ^ (product >> 64) as u64
        };
        let mixed = key.iter().fold(self.seed, |state, word| fold(state ^ word, 0x9E37_79B9_7F4A_7C15));
        fold(mixed, 0xD1B5_4A32_D192_ED03)
    }
}

impl<const WORDS: usize> Packed<WORDS> {
    /// A measure outside the table's range rules the key out, whatever bits it then leaves behind.
    #[inline(always)]
    fn deposit_measures(&mut self, position: u64, range: &PartRange, measures: impl Iterator<Item = i64> + Clone) {
        let codes = measures.map(|measure| measure.wrapping_sub(range.least) as u64);
        self.is_possible.iter_mut().zip(codes.clone()).for_each(|(possible, code)| *possible &= code <= range.span);
        self.deposit(position, range.measure_bits(), codes);
    }

    #[inline(always)]
    fn deposit(&mut self, position: u64, bits: u64, values: impl Iterator<Item = u64>) {
        let (word, shift) = (position as usize / 64, position % 64);
        if shift + bits > 64 {
            for (key, value) in self.keys.iter_mut().zip(values) {
                key[word] |= value << shift;
                key[word + 1] |= value >> (64 - shift);
            }
        } else if bits > 0 {
            self.keys.iter_mut().zip(values).for_each(|(key, value)| key[word] |= value << shift);
        }
    }
}

#[inline(always)]
fn low_bits(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

/// Eight bytes from `start`, with zeros past the end of `data`.
#[inline(always)]
fn read_word(data: &[u8], start: usize) -> u64 {
    let rest = data.get(start..).unwrap_or_default();
    match rest.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}
