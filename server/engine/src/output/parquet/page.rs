//! The bytes of Parquet pages: bit-packed runs, deltas, and compression.

use std::cell::RefCell;
use std::io;

use arrow::array::BooleanBufferBuilder;
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

/// Appends values of `width` bits in Parquet's RLE and bit-packing hybrid, as a single run.
pub(super) fn push_run(page: &mut Vec<u8>, values: &[u32], width: u32) {
    let Some(&first) = values.first() else { return };
    if values.iter().all(|&value| value == first) {
        push_varint(page, values.len() << 1);
        page.extend(&first.to_le_bytes()[..width.div_ceil(8) as usize]);
        return;
    }
    let groups = values.len().div_ceil(8);
    push_varint(page, groups << 1 | 1);
    push_packed(page, values, width, groups);
}

/// Appends this many groups of eight values of `width` bits, the last of them padded with zeros.
fn push_packed(page: &mut Vec<u8>, values: &[u32], width: u32, groups: usize) {
    let (start, width) = (page.len(), width as usize);
    page.resize(start + groups * width + size_of::<u64>(), 0);
    let (mut position, mut pending, mut bits) = (start, 0u64, 0);
    for &value in values {
        pending |= u64::from(value) << bits;
        page[position..position + size_of::<u64>()].copy_from_slice(&pending.to_le_bytes());
        bits += width;
        (position, pending, bits) = (position + bits / 8, pending >> (bits / 8 * 8), bits % 8);
    }
    page.truncate(start + groups * width);
}

/// Appends the lengths of some values in Parquet's DELTA_BINARY_PACKED encoding.
pub(super) fn push_lengths(page: &mut Vec<u8>, lengths: &[i32]) {
    const BLOCK: usize = 128;
    const MINIBLOCK: usize = 32;
    let zigzag = |value: i32| (value << 1 ^ value >> 31) as u32 as usize;
    for figure in [BLOCK, BLOCK / MINIBLOCK, lengths.len(), zigzag(lengths[0])] {
        push_varint(page, figure);
    }
    let deltas: Vec<i32> = lengths.iter().zip(&lengths[1..]).map(|(before, length)| length - before).collect();
    for block in deltas.chunks(BLOCK) {
        let (least, mut rises) = (block.iter().fold(i32::MAX, |least, &delta| least.min(delta)), [0; BLOCK]);
        rises.iter_mut().zip(block).for_each(|(rise, delta)| *rise = delta.abs_diff(least));
        let width = u32::BITS - rises.iter().fold(0, |bits, rise| bits | rise).leading_zeros();
        let miniblocks = block.len().div_ceil(MINIBLOCK);
        push_varint(page, zigzag(least));
        page.extend((0..BLOCK / MINIBLOCK).map(|miniblock| if miniblock < miniblocks { width as u8 } else { 0 }));
        push_packed(page, &rises[..block.len()], width, miniblocks * MINIBLOCK / 8);
    }
}

/// Appends the definition levels of a flat optional column. Arrow's validity bitmap is already a bit-packed run.
pub(super) fn push_levels(page: &mut Vec<u8>, validity: &BooleanBufferBuilder, has_nulls: bool) {
    let mut levels = Vec::new();
    if has_nulls {
        push_varint(&mut levels, validity.len().div_ceil(8) << 1 | 1);
        levels.extend(&validity.as_slice()[..validity.len().div_ceil(8)]);
    } else {
        push_varint(&mut levels, validity.len() << 1);
        levels.push(1);
    }
    page.extend((levels.len() as u32).to_le_bytes());
    page.extend(levels);
}

fn push_varint(bytes: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// Zstandard that looks only for long, near repeats, and leaves the rest to its entropy coder. On names and
/// codes that is four times as fast as Snappy, and smaller.
pub(super) fn compress(page: &[u8]) -> io::Result<Vec<u8>> {
    thread_local!(static COMPRESSOR: RefCell<Option<Compressor<'static>>> = const { RefCell::new(None) });
    COMPRESSOR.with_borrow_mut(|slot| {
        let compressor = match slot {
            Some(compressor) => compressor,
            None => {
                let mut compressor = Compressor::new(1)?;
                compressor.set_parameter(CParameter::HashLog(8))?;
                compressor.set_parameter(CParameter::MinMatch(7))?;
                slot.insert(compressor)
            }
        };
        let mut compressed = compressor.compress(page)?;
        compressed.shrink_to_fit();
        Ok(compressed)
    })
}
