//! Enriches files as they arrive.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use refmap_engine::Folder;
use refmap_ingest::{Error, SourceFile, find_files};
use refmap_store::Snapshot;

use super::prepared::Prepared;

/// A file is taken to be whole once it has not changed for this long. If it does after all, its results are replaced.
const SETTLING: Duration = Duration::from_secs(2);

/// What programs call a file that they are still writing.
const UNFINISHED: [&str; 5] = ["tmp", "part", "partial", "crdownload", "inprogress"];

pub fn run(prepared: &Prepared<'_>, mut snapshot: Snapshot, patterns: &[PathBuf], folder: Folder) -> Result<()> {
    let (context, mut folder) = (prepared.context, Folder { append: true, ..folder });
    let (mut seen, mut taken) = (HashSet::new(), HashSet::new());
    context.terminal.inform("Watching for files; Ctrl-C stops");
    loop {
        let find = |pattern| match find_files(&context.store, &[pattern], Some(&folder.path)) {
            // There is none yet, or one was renamed while the folder was being read.
            Err(Error::NoFiles { .. }) => Ok(Vec::new()),
            Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
            found => found,
        };
        let is_whole = |file: &SourceFile| {
            file.bytes > 0 && !file.path.extension().is_some_and(|end| UNFINISHED.iter().any(|known| end == *known))
        };
        let files = patterns.iter().map(find).collect::<Result<Vec<_>, _>>()?.concat();
        let present: HashSet<(PathBuf, String)> =
            files.into_iter().filter(is_whole).map(|file| (file.path, file.stamp)).collect();
        taken.retain(|file| present.contains(file));
        let settled: Vec<_> = present.intersection(&seen).filter(|file| !taken.contains(*file)).cloned().collect();
        if !settled.is_empty() {
            match prepared.tables(Some(&folder)) {
                Ok(latest) => snapshot = latest,
                Err(error) => context.terminal.warn(&format!("error: {error}\nGoing on with the last good tables")),
            }
            let mut inputs: Vec<PathBuf> = settled.iter().map(|(path, _)| path.clone()).collect();
            inputs.sort();
            match prepared.write_folder(&snapshot, &inputs, &folder) {
                Err(error) if is_bad_input(&error) => context.terminal.warn(&format!("error: {error}")),
                written => drop(written?),
            }
            folder.overwrite = false;
            taken.extend(settled);
        }
        seen = present;
        std::thread::sleep(SETTLING);
    }
}

fn is_bad_input(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref().map(refmap_engine::Error::root), Some(refmap_engine::Error::Ingest(cause)) if cause.is_fault_of_file())
}
