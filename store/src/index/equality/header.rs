//! The first bytes of an index file. `FORMAT.md` specifies them.

use bytemuck::{Pod, Zeroable};
use refmap_schemas::FORMAT_VERSION;
use xxhash_rust::xxh3::xxh3_64;

use super::bucket_slots;
use super::key::{Encoding, MAX_KEY_PARTS, MAX_PACKED_BITS, PartRange};

#[cfg(target_endian = "big")]
compile_error!("refmap's files are little-endian, and are used in place");

const MAGIC: [u8; 8] = *b"REFMAPIX";
pub(super) const HEADER_BYTES: usize = 1024;
/// Positions are 32 bits, and the last one stands for a key that cannot be there.
pub(super) const MAX_SLOTS: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Addressing {
    /// The packed key is the slot's number, and the slot holds only the row id.
    Direct = 1,
    /// The key is in the bucket that it hashes to, or further on before the next empty slot.
    Hashed = 2,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Header {
    pub addressing: Addressing,
    pub columns: Vec<usize>,
    pub encoding: Encoding,
    pub table_rows: u64,
    /// The slots that a key can start its search at. A hashed index has a few more after them.
    pub home_slots: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawHeader {
    magic: [u8; 8],
    checksum: u64,
    format: u32,
    addressing: u32,
    seed: u64,
    table_rows: u64,
    home_slots: u64,
    is_fingerprinted: u32,
    fingerprint_bits: u32,
    part_count: u64,
    parts: [RawPart; MAX_KEY_PARTS],
    reserved: [u64; 24],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawPart {
    column: u32,
    is_bytes: u32,
    least: i64,
    span: u64,
}

const _: () = assert!(size_of::<RawHeader>() == HEADER_BYTES);

impl RawHeader {
    fn computed_checksum(&self) -> u64 {
        xxh3_64(&bytemuck::bytes_of(self)[std::mem::offset_of!(Self, format)..])
    }
}

impl Header {
    #[inline(always)]
    pub fn home<const WORDS: usize>(&self, key: &[u64; WORDS]) -> usize {
        match self.addressing {
            Addressing::Direct => key[0] as usize,
            Addressing::Hashed => self.home_bucket(key) * bucket_slots(WORDS),
        }
    }

    #[inline(always)]
    pub fn home_bucket<const WORDS: usize>(&self, key: &[u64; WORDS]) -> usize {
        ((u128::from(self.encoding.hash(key)) * u128::from(self.home_slots / bucket_slots(WORDS) as u64)) >> 64)
            as usize
    }

    pub fn slot_bytes(&self) -> usize {
        match self.addressing {
            Addressing::Direct => size_of::<u32>(),
            Addressing::Hashed => size_of::<u64>() * self.encoding.words(),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut raw = RawHeader {
            magic: MAGIC,
            format: FORMAT_VERSION,
            addressing: self.addressing as u32,
            seed: self.encoding.seed,
            table_rows: self.table_rows,
            home_slots: self.home_slots,
            is_fingerprinted: self.encoding.fingerprint_bits.is_some().into(),
            fingerprint_bits: self.encoding.fingerprint_bits.unwrap_or(0),
            part_count: self.columns.len() as u64,
            ..RawHeader::zeroed()
        };
        for (raw, (&column, part)) in raw.parts.iter_mut().zip(self.columns.iter().zip(&self.encoding.parts)) {
            *raw =
                RawPart { column: column as u32, is_bytes: part.is_bytes.into(), least: part.least, span: part.span };
        }
        raw.checksum = raw.computed_checksum();
        bytemuck::bytes_of(&raw).to_vec()
    }

    /// Parses the start of a whole index file, and checks that the rest has room for the slots.
    pub fn parse(file: &[u8]) -> Result<Self, &'static str> {
        let (head, slots) = file.split_at_checked(HEADER_BYTES).ok_or("it is too short to be an index")?;
        let raw: RawHeader = bytemuck::pod_read_unaligned(head);
        if raw.magic != MAGIC || raw.checksum != raw.computed_checksum() {
            return Err("its header is not that of an index");
        }
        let addressing = match (raw.format, raw.addressing) {
            (FORMAT_VERSION, 1) => Addressing::Direct,
            (FORMAT_VERSION, 2) => Addressing::Hashed,
            _ => return Err("this refmap does not know its format"),
        };
        let parts = raw.parts.get(..raw.part_count as usize).ok_or("its key has too many parts")?;
        let range = |part: &RawPart| PartRange { is_bytes: part.is_bytes != 0, least: part.least, span: part.span };
        let header = Self {
            addressing,
            columns: parts.iter().map(|part| part.column as usize).collect(),
            encoding: Encoding {
                parts: parts.iter().map(range).collect(),
                seed: raw.seed,
                fingerprint_bits: (raw.is_fingerprinted != 0).then_some(raw.fingerprint_bits),
            },
            table_rows: raw.table_rows,
            home_slots: raw.home_slots,
        };
        if parts.is_empty() || header.encoding.bits() > MAX_PACKED_BITS {
            return Err("its key has an impossible width");
        }
        if slots.len() % header.slot_bytes() != 0 || ((slots.len() / header.slot_bytes()) as u64) < header.home_slots {
            return Err("its slots are cut short");
        }
        if slots.len() / header.slot_bytes() > MAX_SLOTS as usize {
            return Err("it has too many slots");
        }
        Ok(header)
    }
}
