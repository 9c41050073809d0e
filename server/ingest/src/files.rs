//! Paths, folders and globs to a list of files, each stamped so that a change is noticed.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use refmap_schemas::nearest_name;
use refmap_store::{Lease, Store};

use crate::objects::{Object, find_objects, is_url, without_secrets};
use crate::side_files::{is_side_file, side_components};
use crate::{Error, Result};

#[derive(Clone)]
pub struct SourceFile {
    /// A path, or a URL that may hold a secret.
    pub path: PathBuf,
    /// How messages name the file.
    pub name: Arc<str>,
    pub bytes: u64,
    /// Changes whenever the contents do. It includes the ctime, which no program can set back.
    pub stamp: String,
    pub(crate) origin: Origin,
}

#[derive(Clone)]
pub(crate) enum Origin {
    Local,
    /// The copy of a stream, which lasts as long as this.
    Spooled(#[expect(dead_code, reason = "it is held, not read")] Arc<Lease>),
    Remote(Arc<Object>),
}

pub(crate) fn stamp(metadata: &Metadata) -> String {
    let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
    format!("{} {} {times:?}", metadata.ino(), metadata.len())
}

impl SourceFile {
    fn new(path: PathBuf, metadata: &Metadata) -> Self {
        let shown = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(&path);
        let name = shown.display().to_string().into();
        Self { path, name, bytes: metadata.len(), stamp: stamp(metadata), origin: Origin::Local }
    }

    fn of_object(object: Object) -> Self {
        let (path, name) = (PathBuf::from(&object.url), without_secrets(&object.url).into());
        Self { path, name, bytes: object.bytes(), stamp: object.stamp(), origin: Origin::Remote(Arc::new(object)) }
    }

    /// Whether this is the copy of a stream, which cannot be read again later.
    pub fn is_temporary(&self) -> bool {
        matches!(self.origin, Origin::Spooled(_))
    }

    /// The path, with its folder spelled one way however it was reached. It holds no secret.
    pub fn location(&self) -> String {
        if !matches!(self.origin, Origin::Local) {
            return self.name.to_string();
        }
        let path = std::path::absolute(&self.path).unwrap_or(self.path.clone());
        let canonical = path.parent().and_then(|folder| Some(folder.canonicalize().ok()?.join(path.file_name()?)));
        canonical.unwrap_or(path).display().to_string()
    }

    pub(crate) fn unreadable(&self, problem: impl ToString) -> Error {
        Error::Unreadable { file: self.name.clone(), problem: problem.to_string() }
    }
}

/// The files that these paths, folders, globs and URLs name: in the order given, sorted within each, and each once.
///
/// Folders and globs pass over names that begin with `.` or `_`, and over everything in `excluded`.
/// A lone `-` is standard input.
pub fn find_files(store: &Store, patterns: &[impl AsRef<Path>], excluded: Option<&Path>) -> Result<Vec<SourceFile>> {
    match patterns {
        [] => return Err(Error::Setting("no input was named".into())),
        [only] if only.as_ref().as_os_str() == "-" => return Ok(vec![spool_stdin(store)?]),
        _ => {}
    }
    let excluded_url = excluded.and_then(Path::to_str).map(|url| format!("{}/", url.trim_end_matches('/')));
    let excluded = excluded.and_then(|folder| folder.canonicalize().ok());
    let is_excluded = |path: &Path| {
        excluded.as_ref().is_some_and(|folder| path.canonicalize().is_ok_and(|path| path.starts_with(folder)))
    };
    let mut files = Vec::new();
    for pattern in patterns.iter().map(AsRef::as_ref) {
        let before = files.len();
        if let Some(url) = pattern.to_str().filter(|pattern| is_url(pattern)) {
            let is_output = |file: &SourceFile| excluded_url.as_ref().is_some_and(|url| file.name.starts_with(url));
            files.extend(
                find_objects(store, url)?.into_iter().map(SourceFile::of_object).filter(|file| !is_output(file)),
            );
        } else if pattern.exists() {
            add_path(pattern.into(), &is_excluded, &mut files)?;
        } else if let Ok(matches) = glob::glob(&pattern.to_string_lossy()) {
            // Side files that the pattern itself names are wanted.
            let named = side_components(pattern);
            for path in matches {
                let path = path.map_err(io::Error::from)?;
                if side_components(&path) <= named && !is_excluded(&path) {
                    add_path(path, &is_excluded, &mut files)?;
                }
            }
        }
        if files.len() == before && is_excluded(pattern) {
            return Err(Error::Setting(format!(
                "{} is in the output folder\nhint: write to another folder",
                pattern.display()
            )));
        }
        if files.len() == before {
            return Err(Error::NoFiles {
                pattern: without_secrets(&pattern.to_string_lossy()),
                near: nearest_file(pattern),
            });
        }
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.location()));
    Ok(files)
}

fn add_path(path: PathBuf, is_excluded: &impl Fn(&Path) -> bool, files: &mut Vec<SourceFile>) -> Result<()> {
    let metadata = fs_err::metadata(&path)?;
    if metadata.is_dir() {
        let mut children = fs_err::read_dir(&path)?.map(|child| Ok(child?.path())).collect::<Result<Vec<_>>>()?;
        children.retain(|child| !is_side_file(child) && !is_excluded(child));
        children.sort();
        return children.into_iter().try_for_each(|child| add_path(child, is_excluded, files));
    }
    let file = SourceFile::new(path, &metadata);
    if !metadata.is_file() {
        return Err(file.unreadable("it is not a regular file\nhint: pipe it to standard input, and give `-`"));
    }
    files.push(file);
    Ok(())
}

fn nearest_file(path: &Path) -> Option<String> {
    let folder = path.parent()?;
    let children = std::fs::read_dir(if folder.as_os_str().is_empty() { Path::new(".") } else { folder }).ok()?;
    let names: Vec<String> = children.flatten().filter_map(|child| child.file_name().into_string().ok()).collect();
    let near = nearest_name(path.file_name()?.to_str()?, names.iter().map(String::as_str))?;
    Some(folder.join(near).display().to_string())
}

/// Copies standard input into the store, so that it can be read in parallel, and again if a guess fails.
fn spool_stdin(store: &Store) -> Result<SourceFile> {
    let scratch = store.scratch().map_err(io::Error::other)?;
    let path = scratch.path().join("stdin");
    let mut file = fs_err::File::create_new(&path)?;
    io::copy(&mut io::stdin().lock(), &mut file)?;
    let (name, origin) = ("standard input".into(), Origin::Spooled(Arc::new(scratch)));
    Ok(SourceFile { name, origin, ..SourceFile::new(path, &file.metadata()?) })
}

/// A path or glob relative to `folder`, made absolute. The folder's own name is never taken for a glob.
pub fn anchor(folder: &Path, pattern: &str) -> String {
    if pattern == "-" || is_url(pattern) {
        return pattern.into();
    }
    let joined = |folder: &Path| folder.join(pattern).components().collect::<PathBuf>().display().to_string();
    let is_glob = pattern.contains(['*', '?', '[']) && !folder.join(pattern).exists();
    if is_glob { joined(Path::new(&glob::Pattern::escape(&folder.to_string_lossy()))) } else { joined(folder) }
}
