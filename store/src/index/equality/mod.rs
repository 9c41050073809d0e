//! The stored equality index.
//!
//! A key is packed into one to four words ([`key`]). Those words either number a slot directly, or are hashed to
//! a slot that holds them beside the row id, so that most probes touch one cache line and never the table.

mod build;
mod header;
mod key;
mod probe;
#[cfg(test)]
mod tests;

pub(crate) use build::Tuning;
pub(super) use build::build_key_index;
pub(super) use key::MAX_KEY_PARTS;
pub(super) use probe::KeyIndex;

use super::BLOCK_ROWS;

/// A slot holds its row id plus one in the upper half of its last word, so that zero means empty.
const ROW_SHIFT: u32 = 32;
const KEY_MASK: u64 = u32::MAX as u64;

/// The slots of a hashed index come in buckets of at most a cache line, and a search reads a bucket at a time.
const fn bucket_slots(words: usize) -> usize {
    if words <= 2 { 4 } else { 2 }
}

/// Whether a slot holds this packed key. An empty slot "holds" the all-zero key.
#[inline(always)]
fn holds<const WORDS: usize>(slot: &[u64; WORDS], key: &[u64; WORDS]) -> bool {
    let last = (slot[WORDS - 1] ^ key[WORDS - 1]) & KEY_MASK;
    (0..WORDS - 1).fold(last, |difference, word| difference | (slot[word] ^ key[word])) == 0
}

/// The slot's row id plus one, or zero if it is empty.
#[inline(always)]
fn occupant<const WORDS: usize>(slot: &[u64; WORDS]) -> u32 {
    (slot[WORDS - 1] >> ROW_SHIFT) as u32
}

/// Calls `$function::<WORDS>` for a word count known only at run time.
macro_rules! with_words {
    ($words:expr, $receiver:ident.$function:ident($($argument:expr),*)) => {
        match $words {
            1 => $receiver.$function::<1>($($argument),*),
            2 => $receiver.$function::<2>($($argument),*),
            3 => $receiver.$function::<3>($($argument),*),
            _ => $receiver.$function::<4>($($argument),*),
        }
    };
}
use with_words;
