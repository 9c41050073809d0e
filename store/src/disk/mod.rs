//! How bytes reach the store's files, whether they are a table's, an index's or an array's.

mod blocks;
mod framing;
mod spool;

pub(crate) use self::blocks::{BLOCK_BYTES, BlockWriter, checksum_of, hash_file, make_read_only};
pub(crate) use self::framing::{ALIGNMENT, Framing};
pub(crate) use self::spool::{Spool, StreamId};
