//! The layout of an order file. `FORMAT.md` specifies it.

use std::path::Path;

use bytemuck::{Pod, Zeroable};
use refmap_schemas::FileEntry;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::scale::Form;
use super::text::MAX_TEXT_BYTES;
use crate::Result;
use crate::disk::BlockWriter;

const MAGIC: &[u8; 8] = b"REFMAPOR";
const HEADER_BYTES: usize = 1024;
const SECTION_ALIGNMENT: usize = 64;

/// A search compares this many steps at once, so the file ends with as many empty ones.
pub(super) const WINDOW: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub form: Form,
    /// The column whose type the points are counted in.
    pub column: usize,
    pub table_rows: u64,
    /// The words of a point past the first that some step needs.
    pub tail_words: usize,
    /// The length of each section, in the order of [`Sections`].
    pub section_bytes: [usize; 5],
}

/// From one point on, until the next step, a lookup gives one row or none.
///
/// From the top: the point's first word, whether it lies just after its words, and the row id plus one.
pub(super) type Step = u128;

#[inline(always)]
pub(super) fn step(head: u64, is_after: bool, occupant: u32) -> Step {
    u128::from(head) << 64 | u128::from(is_after) << 32 | u128::from(occupant)
}

#[inline(always)]
pub(super) fn head(step: Step) -> u64 {
    (step >> 64) as u64
}

pub(super) fn is_after(step: Step) -> bool {
    step >> 32 & 1 == 1
}

/// The steps of one key, and of one address family. Its buckets divide the span of their first words evenly.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Group {
    pub least: u64,
    pub first_bucket: u32,
    /// Counted from the first.
    pub last_bucket: u32,
    pub shift: u64,
}

impl Group {
    #[inline(always)]
    pub fn bucket(&self, head: u64) -> u32 {
        let within = head.saturating_sub(self.least).wrapping_shr(self.shift as u32).min(self.last_bucket.into());
        self.first_bucket.wrapping_add(within as u32)
    }
}

pub(super) struct Sections<'a> {
    /// For each row of a table with a key, its group. Group zero has no rows.
    pub group_of: &'a [u32],
    pub groups: &'a [Group],
    /// The first step of each bucket, and one more that ends the last.
    pub buckets: &'a [u32],
    pub steps: &'a [Step],
    pub tails: &'a [u64],
}

impl<'a> Sections<'a> {
    pub fn write(&self, path: &Path, mut header: Header) -> Result<(FileEntry, fs_err::File)> {
        use bytemuck::cast_slice as bytes;
        let sections: [&[u8]; 5] =
            [bytes(self.group_of), bytes(self.groups), bytes(self.buckets), bytes(self.steps), bytes(self.tails)];
        header.section_bytes = sections.map(<[u8]>::len);
        let mut json = serde_json::to_vec(&header).map_err(std::io::Error::other)?;
        json.resize(HEADER_BYTES - 2 * MAGIC.len(), b' ');
        let mut file = BlockWriter::create(path)?;
        file.write(&[&MAGIC[..], &xxh3_64(&json).to_le_bytes(), &json].concat())?;
        for section in sections {
            file.write(section)?;
            file.pad_to(SECTION_ALIGNMENT as u64)?;
        }
        file.finish()
    }

    /// None if the file is not as its header says.
    pub fn of(file: &'a [u8], header: &Header) -> Option<Self> {
        let mut rest = file.get(HEADER_BYTES..)?;
        let [group_of, groups, buckets, steps, tails] = header.section_bytes.map(|bytes| {
            let section = rest.get(..bytes)?;
            rest = rest.get(bytes.next_multiple_of(SECTION_ALIGNMENT)..)?;
            Some(section)
        });
        let sections = Self {
            group_of: bytemuck::try_cast_slice(group_of?).ok()?,
            groups: bytemuck::try_cast_slice(groups?).ok()?,
            buckets: bytemuck::try_cast_slice(buckets?).ok()?,
            steps: bytemuck::try_cast_slice(steps?).ok()?,
            tails: bytemuck::try_cast_slice(tails?).ok()?,
        };
        let steps = sections.steps.len();
        (steps > WINDOW && Some(sections.tails.len()) == steps.checked_mul(header.tail_words)).then_some(sections)
    }
}

impl Header {
    pub fn parse(file: &[u8]) -> Option<Self> {
        let (checksum, json) = file.get(..HEADER_BYTES)?.strip_prefix(MAGIC)?.split_first_chunk()?;
        let header: Self = serde_json::from_slice(json).ok().filter(|_| xxh3_64(json).to_le_bytes() == *checksum)?;
        let words = match header.form {
            Form::Text(alphabet) => (alphabet.longest <= MAX_TEXT_BYTES).then(|| alphabet.writer().words())?,
            Form::Address | Form::Exact { is_wide: true, .. } => 2,
            _ => 1,
        };
        (header.tail_words < words && Sections::of(file, &header).is_some()).then_some(header)
    }
}
