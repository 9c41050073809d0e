//! Text values on their way into Parquet pages: their bounds, and their dictionary.

use std::collections::HashMap;

use arrow::array::{ArrayRef, StringArray};

/// A value together with whatever follows it in its buffer, so that a fixed number of bytes can be read at once.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    from_start: &'a [u8],
    length: usize,
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub fn new(values: &'a StringArray, row: u32) -> Self {
        let (start, end) = (values.value_offsets()[row as usize], values.value_offsets()[row as usize + 1]);
        Self { from_start: &values.value_data()[start as usize..], length: (end - start) as usize }
    }

    fn bytes(self) -> &'a [u8] {
        &self.from_start[..self.length]
    }

    /// The first 16 bytes, padded with zeros, as a number that sorts as they do.
    #[inline(always)]
    fn prefix(self) -> u128 {
        let word = self
            .from_start
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|position| self.from_start.get(position).copied().unwrap_or(0)));
        u128::from_be_bytes(word) & !u128::MAX.unbounded_shr(8 * self.length.min(16) as u32)
    }
}

#[inline(always)]
pub(super) fn push_plain(page: &mut Vec<u8>, value: Value<'_>) {
    page.extend_from_slice(&(value.length as u32).to_le_bytes());
    match value.from_start.first_chunk::<48>() {
        // A copy of fixed size needs no call.
        Some(block) if value.length <= block.len() => {
            page.extend_from_slice(block);
            page.truncate(page.len() - (block.len() - value.length));
        }
        _ => page.extend_from_slice(value.bytes()),
    }
}

/// The least and the greatest value, each with its prefix.
#[derive(Default)]
pub(super) struct Bounds(pub Option<[(u128, Vec<u8>); 2]>);

impl Bounds {
    #[inline(always)]
    pub fn include(&mut self, value: Value<'_>) {
        let prefix = value.prefix();
        if !self.0.as_ref().is_some_and(|[least, most]| (least.0 < prefix) & (prefix < most.0)) {
            self.widen(prefix, value.bytes());
        }
    }

    fn widen(&mut self, prefix: u128, value: &[u8]) {
        let [least, most] = self.0.get_or_insert_with(|| [(prefix, value.into()), (prefix, value.into())]);
        let bound = match () {
            () if value < &least.1[..] => least,
            () if value > &most.1[..] => most,
            () => return,
        };
        bound.0 = prefix;
        value.clone_into(&mut bound.1);
    }
}

#[derive(Default)]
pub(super) struct Dictionary {
    codes: HashMap<Box<[u8]>, u32, foldhash::fast::RandomState>,
    /// The length of each entry, by its code.
    pub lengths: Vec<u32>,
    pub page: Vec<u8>,
    /// Codes of short values that were seen lately, by their prefix and length.
    recent: Vec<(u128, u32)>,
    /// The values of the dictionary array being written, and the code of each that has been used.
    pub shared: Option<(ArrayRef, Vec<u32>)>,
}

impl Dictionary {
    const RECENT_BITS: u32 = 11;

    #[inline(always)]
    pub fn code(&mut self, value: Value<'_>, bounds: &mut Bounds) -> u32 {
        if value.length >= size_of::<u128>() {
            return self.intern(value, bounds);
        }
        // The length fills the last byte, which a short value leaves free. With one added, no key is zero.
        let key = value.prefix() | (value.length as u128 + 1);
        let folded = ((key >> 64) as u64).swap_bytes() ^ (key as u64).rotate_left(29);
        let slot = (folded.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - Self::RECENT_BITS)) as usize;
        match self.recent.get(slot) {
            Some(&(known, code)) if known == key => code,
            _ => {
                let code = self.intern(value, bounds);
                self.recent.resize(1 << Self::RECENT_BITS, (0, 0));
                self.recent[slot] = (key, code);
                code
            }
        }
    }

    fn intern(&mut self, value: Value<'_>, bounds: &mut Bounds) -> u32 {
        self.codes.get(value.bytes()).copied().unwrap_or_else(|| {
            let code = self.push(value, bounds);
            self.codes.insert(value.bytes().into(), code);
            code
        })
    }

    /// Adds an entry without looking for an equal one.
    pub fn push(&mut self, value: Value<'_>, bounds: &mut Bounds) -> u32 {
        bounds.include(value);
        push_plain(&mut self.page, value);
        self.lengths.push(value.length as u32);
        self.lengths.len() as u32 - 1
    }
}
