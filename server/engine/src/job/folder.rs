//! Where a job writes, and which share of the inputs it takes.

use std::path::PathBuf;

use crate::{Error, Format, Result};

/// Where a job writes one file for each input.
#[derive(Clone, Debug)]
pub struct Folder {
    /// A path, or a URL in object storage.
    pub path: PathBuf,
    pub format: Format,
    /// Remove all earlier results, and do everything again.
    pub overwrite: bool,
    /// Keep the earlier results of inputs that this job does not name.
    pub append: bool,
    pub shard: Option<Shard>,
}

/// One of several jobs that divide the same inputs, and write one folder. They count from one.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    pub number: usize,
    pub count: usize,
}

impl std::str::FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = text
            .split_once('/')
            .and_then(|(number, count)| Some(Self { number: number.parse().ok()?, count: count.parse().ok()? }));
        let unfit = || Error::Invalid(format!("`{text}` is not a shard such as 3/8"));
        let Self { number, count } = parsed.filter(|shard| shard.count >= shard.number.max(1)).ok_or_else(unfit)?;
        // Kubernetes counts from 0, and other schedulers from 1.
        Ok(Self { number: if number == 0 { count } else { number }, count })
    }
}
