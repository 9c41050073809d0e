//! The key encoding: any key becomes a few words. `FORMAT.md` specifies it.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::kernel::{map_each, prefetch, vectorized};

pub(crate) const MAX_KEY_PARTS: usize = 32;

/// Four words, less the row id.
pub(super) const MAX_PACKED_BITS: u64 = 224;

const READ_AHEAD_BYTES: usize = 2048;

/// One part of some keys, in one of the two forms that all key types reduce to.
pub(super) enum PartValues {
    Integers(ScalarBuffer<i64>),
    Bytes { offsets: ScalarBuffer<i64>, data: Buffer },
}

impl PartValues {
    pub fn new(array: &ArrayRef) -> Self {
        fn widen<T: ArrowNativeType + Into<i64>>(values: &[T]) -> ScalarBuffer<i64> {
            map_each(values.iter(), |&value| value.into()).into()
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

    fn null_rows(&self, visit: impl FnMut(usize)) {
        if let Some(nulls) = &self.nulls {
            (!nulls.inner()).set_indices().for_each(visit);
        }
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
        keys.null_rows(|row| packed.is_possible[row] = false);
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
                    let content_bits = 8 * range.content_bytes();
                    packed.deposit_wide(position, content_bits, leading_words(offsets, data));
                    let lengths = offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start);
                    packed.deposit_measures(position + content_bits, range, lengths);
                }
            }
            position += range.bits();
        }
        packed
    }

    /// Each key as the number of its slot in a direct index, or `u32::MAX` if it cannot be there.
    pub fn direct_positions(&self, keys: &Keys) -> Vec<u32> {
        let ([range], [PartValues::Integers(values)]) = (&self.parts[..], &keys.parts[..]) else {
            let Packed { keys, is_possible } = self.pack::<1>(keys);
            let position = |([key], &is_possible): (&[u64; 1], _)| *key as u32 | u32::from(is_possible).wrapping_sub(1);
            return map_each(keys.iter().zip(&is_possible), position);
        };
        // The same as packing, in one pass. A code past the span is past the last slot too.
        let least = range.least;
        let position = move |value: &i64| {
            let code = value.wrapping_sub(least) as u64;
            code as u32 | u32::from((code >> 32) as u32 == 0).wrapping_sub(1)
        };
        let mut positions: Vec<u32> = map_each(values.iter(), position);
        keys.null_rows(|row| positions[row] = u32::MAX);
        positions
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
        let PartRange { least, span, .. } = *range;
        let codes = measures.map(move |measure| measure.wrapping_sub(least) as u64);
        rule_out(&mut self.is_possible, codes.clone(), span);
        self.deposit(position, range.measure_bits(), codes);
    }

    fn deposit_wide(&mut self, position: u64, bits: u64, values: Vec<[u64; WORDS]>) {
        if position == 0 {
            self.keys = values;
            return;
        }
        for (word, skipped) in (0..bits).step_by(64).enumerate() {
            self.deposit(position + skipped, (bits - skipped).min(64), values.iter().map(|value| value[word]));
        }
    }

    fn deposit(&mut self, position: u64, bits: u64, values: impl Iterator<Item = u64>) {
        let (word, shift) = (position as usize / 64, position % 64);
        if bits > 0 {
            merge_words(&mut self.keys, word, shift, shift + bits > 64, values);
        }
    }
}

vectorized! {
    fn rule_out(is_possible: &mut [bool], codes: impl Iterator<Item = u64>, span: u64) {
        for (is_possible, code) in is_possible.iter_mut().zip(codes) {
            *is_possible &= code <= span;
        }
    }
}

vectorized! {
    fn merge_words<const WORDS: usize>(
        keys: &mut [[u64; WORDS]],
        word: usize,
        shift: u64,
        spills: bool,
        values: impl Iterator<Item = u64>,
    ) {
        for (key, value) in keys.iter_mut().zip(values) {
            key[word] |= value << shift;
            if spills {
                key[word + 1] |= value >> (64 - shift);
            }
        }
    }
}

#[inline(always)]
fn low_bits(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

/// The first bytes of each value, padded with zeros.
fn leading_words<const WORDS: usize>(offsets: &[i64], data: &[u8]) -> Vec<[u64; WORDS]> {
    const MAX_BYTES: usize = 32;
    /// From position `MAX_BYTES - n`, this masks all but n bytes.
    static MASKS: [[u8; MAX_BYTES]; 2] = [[0xFF; MAX_BYTES], [0; MAX_BYTES]];
    let masked = |bytes: &[u8; MAX_BYTES], length: i64| {
        let mask = &MASKS.as_flattened()[MAX_BYTES - (length as usize).min(MAX_BYTES)..][..MAX_BYTES];
        let word = |bytes: &[u8], word: usize| u64::from_le_bytes(bytes.as_chunks().0[word]);
        std::array::from_fn(|position| word(bytes, position) & word(mask, position))
    };
    let read = move |(&start, &end): (&i64, &i64)| {
        // The CPU's own prefetching stops at the end of each page.
        prefetch(data, start as usize + READ_AHEAD_BYTES);
        let rest = &data[start as usize..];
        rest.first_chunk().map_or_else(|| masked(&padded(rest), end - start), |bytes| masked(bytes, end - start))
    };
    map_each(offsets.iter().zip(&offsets[1..]), read)
}

#[cold]
fn padded<const BYTES: usize>(bytes: &[u8]) -> [u8; BYTES] {
    std::array::from_fn(|position| bytes.get(position).copied().unwrap_or(0))
}
