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
                    locks.push((
                        file,
                        Process {
                            pid,
                            name: read(Path::new("comm")).trim().into(),
                            private_bytes: field(&read(Path::new("status")), "RssAnon"),
                        },
                    ));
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
        processes.dedup_by_key(|process| process.pid);
        processes
    }
}

/// Such as "process 4711 (python)".
pub(crate) fn describe_holders(file: &Path) -> String {
    let describe = |Process { pid, name, .. }| {
        format!("{}process {pid} ({name})", if pid == std::process::id() { "this " } else { "" })
    };
    let holders: Vec<String> = Holders::find(file).of(file).into_iter().map(describe).collect();
    if holders.is_empty() { "another process".into() } else { holders.join(" and ") }
}

/// This process's use of memory, as the kernel counts it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessMemory {
    pub private_bytes: u64,
    pub mapped_bytes: u64,
    pub disk_read_bytes: u64,
}

impl ProcessMemory {
    pub fn now() -> Option<Self> {
        let (status, io) =
            (read_to_string("/proc/self/status").ok()?, read_to_string("/proc/self/io").unwrap_or_default());
        let mapped_bytes = field(&status, "RssFile") + field(&status, "RssShmem");
        Some(Self { private_bytes: field(&status, "RssAnon"), mapped_bytes, disk_read_bytes: field(&io, "read_bytes") })
    }
}

/// The bytes on a line such as `RssAnon: 12 kB`.
fn field(text: &str, name: &str) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().trim();
    let (number, unit) = value.strip_suffix(" kB").map_or((value, 1), |number| (number, 1024));
    number.parse().unwrap_or(0) * unit
}
