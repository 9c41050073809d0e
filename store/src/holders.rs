//! Finds the processes that hold locks in a store. Only Linux can say; elsewhere there seem to be none.

use std::fs::{read_dir, read_to_string};
use std::path::{Path, PathBuf};

use refmap_schemas::status::Process;

pub(crate) struct Holders(Vec<(PathBuf, Process)>);

impl Holders {
    /// Of locks on `path`, or on files beneath it.
    pub fn find(path: &Path) -> Self {
        let (mut locks, path) = (Vec::new(), path.canonicalize().unwrap_or(path.into()));
        for process in read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = process.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            let read = |file: &Path| read_to_string(process.path().join(file)).unwrap_or_default();
            for descriptor in read_dir(process.path().join("fd")).into_iter().flatten().flatten() {
                if let Ok(file) = descriptor.path().read_link()
                    && file.starts_with(&path)
                    && read(&Path::new("fdinfo").join(descriptor.file_name())).contains("FLOCK")
                {
                    locks.push((file, Process { pid, name: read(Path::new("comm")).trim().into() }));
                }
            }
        }
        Self(locks)
    }

    /// Each process once, of those that hold a lock on `path` or beneath it.
    pub fn of(&self, path: &Path) -> Vec<Process> {
        let path = path.canonicalize().unwrap_or(path.into());
        let holders = self.0.iter().filter(|(file, _)| file.starts_with(&path));
        let mut processes: Vec<Process> = holders.map(|(_, process)| process.clone()).collect();
        processes.dedup();
        processes
    }
}

/// Such as "process 4711 (python)".
pub(crate) fn describe_holders(file: &Path) -> String {
    let describe = |Process { pid, name }| {
        format!("{}process {pid} ({name})", if pid == std::process::id() { "this " } else { "" })
    };
    let holders: Vec<String> = Holders::find(file).of(file).into_iter().map(describe).collect();
    if holders.is_empty() { "another process".into() } else { holders.join(" and ") }
}
