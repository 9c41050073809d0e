//! A job's output folder. Files are written under temporary names, and take their own only once all are durable.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::TryLockError;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use fs_err::File;
use parking_lot::Mutex;
use refmap_ingest::SourceFile;
use serde::{Deserialize, Serialize};

use crate::{Error, Format, Result};

const RECORD: &str = "_job.json";
const SUCCESS: &str = "_SUCCESS";
const TEMPORARY_PREFIX: &str = "_refmap-";
const DATA_EXTENSIONS: [&str; 12] =
    ["parquet", "pq", "csv", "tsv", "txt", "json", "jsonl", "ndjson", "arrow", "arrows", "feather", "ipc"];

/// Syncs wait on the disk, not on a core, and the file system commits concurrent ones together.
const SYNC_THREADS: usize = 8;

/// What refmap wrote in the folder, and from which tables.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    snapshot: String,
    /// Each file, and the inputs that it came from.
    outputs: BTreeMap<String, Vec<String>>,
}

/// An output name for each input: its own, with as many parent folders as tell it apart from the others.
pub(super) fn output_names<'a>(inputs: impl Iterator<Item = &'a SourceFile>, format: Format) -> Vec<String> {
    let paths: Vec<PathBuf> =
        inputs.map(|input| std::path::absolute(&input.path).unwrap_or(input.path.clone())).collect();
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
    stems.into_iter().map(|stem| format!("{stem}.{}", format.extension())).collect()
}

pub(super) struct Folder {
    path: PathBuf,
    names: Vec<String>,
    planned: BTreeMap<String, Vec<String>>,
    earlier: Record,
    /// Also the lock that keeps a second job out.
    directory: File,
    to_sync: Option<SyncSender<Arc<File>>>,
    syncers: Vec<JoinHandle<std::io::Result<()>>>,
}

impl Folder {
    /// Checks that writing these outputs, each from its inputs, would neither destroy other data nor be mixed with it.
    pub fn open(path: &Path, outputs: Vec<(String, Vec<&SourceFile>)>, overwrite: bool) -> Result<Self> {
        let refuse = |problem: String| Error::OutputFolder { folder: path.into(), problem };
        if path.is_file() {
            return Err(refuse("it is a file\nhint: name a folder, which gets one file for each input".into()));
        }
        fs_err::create_dir_all(path)?;
        let directory = File::open(path)?;
        if matches!(directory.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(refuse("another job is writing to it".into()));
        }
        let earlier: Record = match fs_err::read(path.join(RECORD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Record::default(),
            read => serde_json::from_slice(&read?)
                .map_err(|error| refuse(format!("its {RECORD} is not refmap's: {error}")))?,
        };
        let origin = |input: &&SourceFile| {
            if input.is_temporary { input.name.to_string() } else { input.location().display().to_string() }
        };
        let planned: BTreeMap<String, Vec<String>> =
            outputs.iter().map(|(name, inputs)| (name.clone(), inputs.iter().map(origin).collect())).collect();
        let (inputs, home): (BTreeSet<&String>, _) =
            (planned.values().flatten().collect(), fs_err::canonicalize(path)?);
        if let Some(name) = earlier.outputs.keys().find(|name| inputs.contains(&home.join(name).display().to_string()))
        {
            return Err(refuse(format!("this job's own input {name} would be replaced\nhint: choose another folder")));
        }
        let names: Vec<String> = outputs.into_iter().map(|(name, _)| name).collect();
        let extension = names.first().and_then(|name| Path::new(name).extension());
        for name in list(path)?.into_iter().filter(|name| !name.starts_with(['_', '.'])) {
            if !earlier.outputs.contains_key(&name) && Path::new(&name).extension() == extension {
                return Err(refuse(format!(
                    "it holds {name}, which refmap did not write\nhint: choose another folder"
                )));
            }
            let is_redone = |before: &Vec<String>| {
                planned.get(&name).is_some_and(|now| {
                    let now: BTreeSet<_> = now.iter().collect();
                    before.iter().all(|input| now.contains(input))
                })
            };
            if earlier.outputs.get(&name).is_some_and(|before| !is_redone(before)) && !overwrite {
                let hint = "hint: choose another folder, or pass --overwrite to remove the earlier results";
                return Err(refuse(format!(
                    "it holds {name} from an earlier job, on inputs that this one does not read\n{hint}"
                )));
            }
        }

        let (to_sync, files) = sync_channel::<Arc<File>>(SYNC_THREADS);
        let files = Arc::new(Mutex::new(files));
        let syncer = |_| {
            let files = files.clone();
            std::thread::Builder::new()
                .spawn(move || std::iter::from_fn(|| files.lock().recv().ok()).try_for_each(|file| file.sync_all()))
        };
        let syncers = (0..SYNC_THREADS.min(names.len())).map(syncer).collect::<Result<_, _>>()?;
        let folder = Self { path: path.into(), names, planned, earlier, directory, to_sync: Some(to_sync), syncers };
        folder.remove_temporaries()?;
        Ok(folder)
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    fn temporary(&self, name: impl std::fmt::Display) -> PathBuf {
        self.path.join(format!("{TEMPORARY_PREFIX}{name}.tmp"))
    }

    pub fn create(&self, output: usize) -> Result<Arc<File>> {
        Ok(Arc::new(File::create_new(self.temporary(output))?))
    }

    /// Syncs the file in the background. [`Self::commit`] reports any failure.
    pub fn close(&self, file: Arc<File>) {
        self.to_sync.iter().for_each(|queue| _ = queue.send(file.clone()));
    }

    pub fn commit(mut self, snapshot: String) -> Result<Vec<PathBuf>> {
        self.to_sync = None;
        std::mem::take(&mut self.syncers)
            .into_iter()
            .try_for_each(|syncer| syncer.join().expect("syncing does not panic"))?;
        // Old results go before new ones arrive, so that no moment shows a mixture. The record names both meanwhile.
        let outputs = std::mem::take(&mut self.planned);
        let present = list(&self.path)?;
        self.write_record(&Record {
            snapshot: snapshot.clone(),
            outputs: self.earlier.outputs.clone().into_iter().chain(outputs.clone()).collect(),
        })?;
        for name in present
            .iter()
            .filter(|name| *name == SUCCESS)
            .chain(present.iter().filter(|name| self.earlier.outputs.contains_key(*name)))
        {
            fs_err::remove_file(self.path.join(name))?;
        }
        let paths: Vec<PathBuf> = self.names.iter().map(|name| self.path.join(name)).collect();
        paths.iter().enumerate().try_for_each(|(output, path)| fs_err::rename(self.temporary(output), path))?;
        if self.earlier.outputs.keys().any(|name| !outputs.contains_key(name)) {
            self.write_record(&Record { snapshot, outputs })?;
        }
        self.directory.sync_all()?;
        File::create(self.path.join(SUCCESS))?;
        self.directory.sync_all()?;
        Ok(paths)
    }

    fn write_record(&self, record: &Record) -> Result<()> {
        let mut file = File::create(self.temporary("record"))?;
        file.write_all(&serde_json::to_vec_pretty(record).map_err(std::io::Error::other)?)?;
        file.sync_all()?;
        Ok(fs_err::rename(file.path(), self.path.join(RECORD))?)
    }

    fn remove_temporaries(&self) -> Result<()> {
        let is_temporary = |name: &String| name.starts_with(TEMPORARY_PREFIX) && name.ends_with(".tmp");
        Ok(list(&self.path)?
            .into_iter()
            .filter(is_temporary)
            .try_for_each(|name| fs_err::remove_file(self.path.join(name)))?)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.remove_temporaries();
        let _ = self.directory.unlock();
    }
}

fn list(folder: &Path) -> Result<BTreeSet<String>> {
    fs_err::read_dir(folder)?.map(|child| Ok(child?.file_name().to_string_lossy().into_owned())).collect()
}
