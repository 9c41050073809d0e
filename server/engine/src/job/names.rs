//! The names of a job's output files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use refmap_ingest::SourceFile;
use xxhash_rust::xxh3::xxh3_64;

use crate::Format;

const DATA_EXTENSIONS: [&str; 15] = [
    "parquet", "pq", "csv", "tsv", "txt", "json", "jsonl", "ndjson", "arrow", "arrows", "feather", "ipc", "xlsx",
    "xls", "ods",
];

/// An output name for each input: its own, with as many parent folders as tell it apart from the others.
pub(super) fn output_names<'a>(
    inputs: impl Iterator<Item = &'a SourceFile>,
    format: Format,
    is_taken: impl Fn(&str) -> bool,
) -> Vec<String> {
    let paths: Vec<PathBuf> =
        inputs.map(|input| if input.is_temporary() { "stdin".into() } else { input.location().into() }).collect();
    let name = |path: &Path, depth: usize| {
        let mut parts: Vec<_> =
            path.iter().rev().take(depth.max(1)).map(|part| part.to_string_lossy().replace('/', "")).collect();
        for endings in [&["gz", "zst"][..], &DATA_EXTENSIONS].into_iter().filter(|_| depth > 0) {
            if let Some((stem, _)) =
                parts[0].rsplit_once('.').filter(|(_, ending)| endings.contains(&&*ending.to_lowercase()))
            {
                parts[0] = stem.into();
            }
        }
        parts.reverse();
        // Readers of the folder would pass over a name that begins like a side file's.
        let stem = parts.join("-");
        format!("{}{stem}", if stem.starts_with(['_', '.', '-']) || stem.is_empty() { "part" } else { "" })
    };
    let mut stems: Vec<String> = paths.iter().map(|path| name(path, 1)).collect();
    for depth in [2, 3, 4, 0].map(Some).into_iter().chain([None, None]) {
        let mut uses = HashMap::<String, usize>::new();
        stems.iter().for_each(|stem| *uses.entry(stem.to_lowercase()).or_default() += 1);
        let is_final = depth.is_none() && uses.len() < stems.len();
        for (position, stem) in stems.iter_mut().enumerate() {
            match depth {
                Some(depth) if uses[&stem.to_lowercase()] > 1 => *stem = name(&paths[position], depth),
                None if is_final => *stem = format!("{stem}-{position}"),
                _ => {}
            }
        }
    }
    let named = |(stem, path): (String, &PathBuf)| match format!("{stem}.{}", format.extension()) {
        name if is_taken(&name) => {
            format!("{stem}-{:08x}.{}", xxh3_64(path.as_os_str().as_encoded_bytes()) as u32, format.extension())
        }
        name => name,
    };
    stems.into_iter().zip(&paths).map(named).collect()
}

/// Where the rejected rows of an output go. No output has that extension.
pub(super) fn rejects_name(output: &str) -> String {
    format!("{REJECTS}/{}.ndjson", output.rsplit_once('.').map_or(output, |(stem, _)| stem))
}

pub(super) const REJECTS: &str = "_rejects";
