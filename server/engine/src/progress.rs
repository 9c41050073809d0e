//! How long work reports on itself. Libraries never print.

use crate::Result;

pub trait Progress: Send + Sync {
    /// A phase begins that will read this many bytes.
    fn begin(&self, _phase: &str, _bytes: u64) {}

    /// Some of the phase is done. An error stops the work.
    fn advance(&self, _bytes: u64, _rows: u64) -> Result<()> {
        Ok(())
    }

    /// Something was decided that the user should know of.
    fn notice(&self, _message: &str) {}
}

pub struct Silent;

impl Progress for Silent {}
