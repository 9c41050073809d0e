//! Finds the processes that hold a lock on a file, for an error message.

use std::fs::{Metadata, read_dir, read_to_string};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Such as "process 4711 (python)". Only Linux can say.
pub(super) fn describe_holders(file: &Metadata) -> String {
    let holds_lock = |process: &Path| {
        read_dir(process.join("fd")).into_iter().flatten().flatten().any(|descriptor| {
            let details = || read_to_string(process.join("fdinfo").join(descriptor.file_name()));
            descriptor.path().metadata().is_ok_and(|open| (open.dev(), open.ino()) == (file.dev(), file.ino()))
                && details().is_ok_and(|details| details.contains("FLOCK"))
        })
    };
    let describe = |process: std::fs::DirEntry| {
        let id: u32 = process.file_name().to_str()?.parse().ok()?;
        let name = holds_lock(&process.path()).then(|| read_to_string(process.path().join("comm")).ok())??;
        Some(format!("{}process {id} ({})", if id == std::process::id() { "this " } else { "" }, name.trim()))
    };
    let holders: Vec<String> = read_dir("/proc").into_iter().flatten().flatten().filter_map(describe).collect();
    if holders.is_empty() { "another process".into() } else { holders.join(" and ") }
}
