//! Builds an index in bounded memory, with sequential reads and writes.
//!
//! Keys are first sorted into regions of the slot array. Each region is then filled in cache and written out.

use std::path::Path;

use arrow::array::{ArrayRef, RecordBatch};
use refmap_schemas::{FileEntry, Normalization};

use super::header::{Addressing, Header, MAX_SLOTS};
use super::key::{Encoding, Keys, MAX_PACKED_BITS, PartRange, PartValues};
use super::{BLOCK_ROWS, KEY_MASK, ROW_SHIFT, bucket_slots, holds, occupant, with_words};
use crate::Result;
use crate::disk::{BlockWriter, Spool};
use crate::index::normalize;
use crate::index::repeats::Repeat;

/// Up to this many rows, an index is in cache anyway, and empty slots buy shorter searches.
const SMALL_TABLE_ROWS: u64 = 50_000;
const MAX_REGIONS: usize = 1024;

/// The builder's free choices. Readers take them from the header; tests vary them to force collisions.
#[derive(Clone, Debug)]
pub(crate) struct Tuning {
    pub seed: u64,
    pub max_packed_bits: u64,
    pub fingerprint_bits: u32,
    /// Overrides the size of a hashed index, and rules out a direct one.
    pub home_slots: Option<u64>,
    pub region_slots: usize,
}

impl Tuning {
    pub fn with_random_seed() -> Result<Self> {
        Ok(Self {
            seed: getrandom::u64().map_err(std::io::Error::from)?,
            max_packed_bits: MAX_PACKED_BITS,
            fingerprint_bits: 64,
            home_slots: None,
            region_slots: 1 << 15,
        })
    }
}

/// Writes the index of `table` on `columns`. For each repeated key, `on_repeat` says which of the two rows stays.
pub(in crate::index) fn build_key_index(
    path: &Path,
    table: &RecordBatch,
    columns: &[usize],
    rules: &[Normalization],
    tuning: &Tuning,
    on_repeat: &mut dyn FnMut(Repeat) -> usize,
) -> Result<(FileEntry, fs_err::File)> {
    let key = KeyColumns { parts: columns.iter().map(|&column| table.column(column).clone()).collect(), rules };
    let header = choose_layout(&key, columns, tuning);
    let builder = Builder { path, key, header, tuning };
    with_words!(builder.header.encoding.words(), builder.write(on_repeat))
}

struct KeyColumns<'a> {
    parts: Vec<ArrayRef>,
    rules: &'a [Normalization],
}

impl KeyColumns<'_> {
    fn rows(&self) -> usize {
        self.parts[0].len()
    }

    fn slice(&self, start: usize, rows: usize) -> Keys {
        let slice = |part: &ArrayRef| normalize(&part.slice(start, rows.min(self.rows() - start)), self.rules);
        Keys::new(&self.parts.iter().map(slice).collect::<Result<Vec<_>>>().expect("stored text is plain"))
    }

    fn blocks(&self) -> impl Iterator<Item = (usize, Keys)> {
        (0..self.rows()).step_by(BLOCK_ROWS).map(|start| (start, self.slice(start, BLOCK_ROWS)))
    }
}

fn choose_layout(key: &KeyColumns<'_>, columns: &[usize], tuning: &Tuning) -> Header {
    let mut bounds = vec![(i64::MAX, i64::MIN); columns.len()];
    for (_, keys) in key.blocks() {
        for (bounds, part) in bounds.iter_mut().zip(&keys.parts) {
            let measures = (0..keys.rows).filter(|&row| keys.is_valid(row)).map(|row| part.measure(row));
            *bounds = measures.fold(*bounds, |(least, most), measure| (least.min(measure), most.max(measure)));
        }
    }
    let range = |(&(least, most), part): (&(i64, i64), &PartValues)| {
        let (least, span) = if least <= most { (least, most.abs_diff(least)) } else { (0, 0) };
        PartRange { is_bytes: matches!(part, PartValues::Bytes { .. }), least, span }
    };
    let parts = bounds.iter().zip(&key.slice(0, 0).parts).map(range).collect();
    let mut encoding = Encoding { parts, seed: tuning.seed, fingerprint_bits: None };
    if encoding.packed_bits() > tuning.max_packed_bits {
        encoding.fingerprint_bits = Some(tuning.fingerprint_bits);
    }

    let rows = key.rows() as u64;
    let possible_keys = match encoding.parts.as_slice() {
        _ if encoding.fingerprint_bits.is_some() || encoding.bits() > 32 => u64::MAX,
        [part] if !part.is_bytes => part.span + 1,
        _ => 1 << encoding.bits(),
    };
    let (addressing, home_slots) = match tuning.home_slots {
        Some(slots) => (Addressing::Hashed, slots),
        None if possible_keys <= MAX_SLOTS.min(4 * rows + (1 << 16)) => (Addressing::Direct, possible_keys),
        None => (Addressing::Hashed, (rows * 5 / 3).max(4 * rows.min(SMALL_TABLE_ROWS)) + 1),
    };
    let group = if addressing == Addressing::Hashed { bucket_slots(encoding.words()) } else { 1 };
    let home_slots = home_slots.next_multiple_of(group as u64);
    Header { addressing, columns: columns.to_vec(), encoding, table_rows: rows, home_slots }
}

struct Builder<'a> {
    path: &'a Path,
    key: KeyColumns<'a>,
    header: Header,
    tuning: &'a Tuning,
}

impl Builder<'_> {
    fn write<const WORDS: usize>(
        &self,
        on_repeat: &mut dyn FnMut(Repeat) -> usize,
    ) -> Result<(FileEntry, fs_err::File)> {
        let home_slots = self.header.home_slots as usize;
        let region_slots = self.tuning.region_slots.max(home_slots / MAX_REGIONS).next_power_of_two();
        let regions = home_slots.div_ceil(region_slots);
        let mut spool = Spool::new(self.path.parent().expect("an index is in its version's directory"));
        let streams: Vec<_> = (0..regions).map(|_| spool.add_stream()).collect();
        for (start, keys) in self.key.blocks() {
            let packed = self.header.encoding.pack::<WORDS>(&keys);
            for (row, (mut slot, is_valid)) in packed.keys.into_iter().zip(packed.is_possible).enumerate() {
                if is_valid {
                    let region = self.header.home(&slot) >> region_slots.trailing_zeros();
                    slot[WORDS - 1] |= ((start + row + 1) as u64) << ROW_SHIFT;
                    spool.push(streams[region], bytemuck::cast_slice(&slot));
                }
            }
            spool.relieve()?;
        }

        let mut file = BlockWriter::create(self.path)?;
        file.write(&self.header.to_bytes())?;
        // Slots that overflow a region stay here, as the start of the next.
        let mut slots: Vec<[u64; WORDS]> = Vec::new();
        for (region, &stream) in streams.iter().enumerate() {
            let first = region * region_slots;
            let count = region_slots.min(home_slots - first);
            slots.resize(slots.len().max(count), [0; WORDS]);
            spool.drain(stream, |bytes| {
                for record in bytes.chunks_exact(8 * WORDS) {
                    let mut slot = [0; WORDS];
                    bytemuck::cast_slice_mut(&mut slot).copy_from_slice(record);
                    self.insert(&mut slots, first, slot, on_repeat);
                }
                Ok(())
            })?;
            match self.header.addressing {
                Addressing::Direct => {
                    file.write(bytemuck::cast_slice(&slots.iter().map(occupant).collect::<Vec<_>>()))?
                }
                Addressing::Hashed => file.write(bytemuck::cast_slice(slots[..count].as_flattened()))?,
            }
            slots.drain(..count);
        }
        slots.resize(slots.len().next_multiple_of(bucket_slots(WORDS)), [0; WORDS]);
        file.write(bytemuck::cast_slice(slots.as_flattened()))?;
        file.finish()
    }

    #[inline(always)]
    fn insert<const WORDS: usize>(
        &self,
        slots: &mut Vec<[u64; WORDS]>,
        first: usize,
        new: [u64; WORDS],
        on_repeat: &mut dyn FnMut(Repeat) -> usize,
    ) {
        let mut key = new;
        key[WORDS - 1] &= KEY_MASK;
        for slot in &mut slots[self.header.home(&key) - first..] {
            if occupant(slot) == 0 {
                *slot = new;
                return;
            }
            if holds(slot, &key) {
                let (earlier, later) = (occupant(slot) as usize - 1, occupant(&new) as usize - 1);
                if self.header.encoding.fingerprint_bits.is_none() || self.have_equal_keys(earlier, later) {
                    if on_repeat(Repeat { earlier, later }) == later {
                        *slot = new;
                    }
                    return;
                }
            }
        }
        slots.push(new);
    }

    fn have_equal_keys(&self, row: usize, other: usize) -> bool {
        self.key.slice(row, 1).equals(0, &self.key.slice(other, 1), 0)
    }
}
