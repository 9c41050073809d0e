//! Text values on their way into Parquet pages, and their bounds.

use arrow::array::StringArray;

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

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.from_start[..self.length]
    }

    /// A value of under 16 bytes as a number, with its length in the last byte, which such a value leaves free.
    #[inline(always)]
    pub fn as_short(self) -> Option<u128> {
        (self.length < size_of::<u128>()).then(|| self.prefix() | self.length as u128)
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
    page.extend_from_slice(value.bytes());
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
