//! Named n-dimensional arrays that many processes write in place, until one seals them.
//!
//! An array is a whole Arrow IPC file from its creation. A writer holds a shared `flock` on it. Sealing takes the
//! exclusive one, so no writer remains, and removes the write permission, which every later writer checks.

mod spec;

use std::fs::TryLockError;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::buffer::Buffer;
use fs_err::os::unix::fs::FileExt;
use fs_err::{File, OpenOptions};
use refmap_schemas::{NameError, TableName};
use uuid::Uuid;

pub use self::spec::ArraySpec;
use crate::disk::make_read_only;
use crate::holders::describe_holders;
use crate::ipc::Layout;
use crate::mapping::Mapping;
use crate::publish::sync_directory;
use crate::reserve::reserve;
use crate::store::ARRAYS;
use crate::{Error, Result, Store, WritableBytes};

const SEAL_POLL: Duration = Duration::from_millis(2);

/// A handle to an array. It holds no lock, so it never delays a seal, however long it lives or often it is forked.
pub struct SharedArray {
    name: TableName,
    id: Uuid,
    spec: ArraySpec,
    path: PathBuf,
    /// The mapping keeps the inode from being reused, so this tells the file from a later one of the same name.
    inode: u64,
    elements: Range<usize>,
    mapping: Mapping,
    /// Kept between writes, so that each does not fault its pages in again.
    writable: OnceLock<Arc<WritableBytes>>,
}

/// The right to write. The array cannot be sealed while this lives, in this process or in a fork of it.
pub struct ArrayWriter {
    bytes: Arc<WritableBytes>,
    lock: File,
}

impl ArrayWriter {
    pub fn bytes(&self) -> &Arc<WritableBytes> {
        &self.bytes
    }

    /// Ends a brief write. Unlike dropping, this also releases a child that another thread forked meanwhile.
    pub fn finish(self) -> Result<()> {
        Ok(self.lock.unlock()?)
    }
}

impl Store {
    pub(crate) fn array_path(&self, name: &TableName) -> PathBuf {
        self.path().join(ARRAYS).join(format!("{name}.arrow"))
    }

    /// Creates an array of zeros. Its space is reserved, but nothing is written to it.
    pub fn create_array(&self, name: &TableName, spec: &ArraySpec) -> Result<SharedArray> {
        let path = self.array_path(name);
        if path.exists() {
            return Err(Error::ArrayExists(name.clone()));
        }
        let scratch = self.scratch()?;
        let file = File::create_new(scratch.path().join("array"))?;
        let bytes = u64::try_from(spec.bytes()).unwrap_or(u64::MAX).min(i64::MAX as u64 / 2);
        let (head, tail_start, tail) = spec.framing(Uuid::now_v7(), bytes);
        self.check_room(bytes)?;
        reserve(&file, spec.bytes().max(u128::from(tail_start) + tail.len() as u128))?;
        file.write_all_at(&head, 0)?;
        file.write_all_at(&tail, tail_start)?;
        // A link, unlike a rename, fails if another process has taken the name meanwhile.
        match fs_err::hard_link(file.path(), &path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(Error::ArrayExists(name.clone())),
            linked => linked?,
        }
        self.array(name.as_str())
    }

    pub fn array(&self, name: &str) -> Result<SharedArray> {
        let name: TableName = name.parse()?;
        match File::open(self.array_path(&name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(self.unknown_array(&name)),
            file => SharedArray::open(name, &file?),
        }
    }

    /// Like [`Self::array`], but with an id, a later array of the same name is not accepted.
    pub fn array_with_id(&self, name: &str, id: Option<Uuid>) -> Result<SharedArray> {
        match self.array(name) {
            Ok(array) if id.is_none_or(|id| id == array.id) => Ok(array),
            Ok(_) | Err(Error::UnknownArray(_)) if id.is_some() => Err(Error::ArrayDropped(name.parse()?)),
            other => other,
        }
    }

    pub fn array_names(&self) -> Vec<TableName> {
        let children = std::fs::read_dir(self.path().join(ARRAYS)).into_iter().flatten().flatten();
        let mut names: Vec<TableName> =
            children.filter_map(|child| child.file_name().to_str()?.strip_suffix(".arrow")?.parse().ok()).collect();
        names.sort();
        names
    }

    /// Removes the name. The space is freed once nothing maps the array.
    pub fn drop_array(&self, name: &str) -> Result<()> {
        let name: TableName = name.parse()?;
        match fs_err::remove_file(self.array_path(&name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(self.unknown_array(&name)),
            removed => Ok(removed?),
        }
    }

    fn unknown_array(&self, name: &TableName) -> Error {
        Error::UnknownArray(NameError::unknown(
            "array",
            name.as_str(),
            self.array_names().iter().map(TableName::as_str),
        ))
    }
}

impl SharedArray {
    pub(crate) fn open(name: TableName, file: &File) -> Result<Self> {
        let metadata = file.metadata()?;
        let mapping = Mapping::of_file(file, metadata.len())?;
        let schema = Layout::parse(&mapping)?.schema()?;
        let locate = |(id, spec): (Uuid, ArraySpec)| {
            let bytes = u64::try_from(spec.bytes()).ok().filter(|&bytes| bytes < metadata.len())?;
            let start = spec.framing(id, bytes).0.len();
            let elements = start..start + bytes as usize;
            (elements.end as u64 <= metadata.len()).then_some((id, spec, elements))
        };
        let (id, spec, elements) =
            ArraySpec::from_schema(&schema).and_then(locate).ok_or_else(|| mapping.damaged("it is not an array"))?;
        Ok(Self {
            name,
            id,
            spec,
            path: file.path().into(),
            inode: metadata.ino(),
            elements,
            mapping,
            writable: OnceLock::new(),
        })
    }

    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// Differs between two arrays that had the same name.
    pub fn id(&self) -> Uuid {
        self.id
    }

    pub fn spec(&self) -> &ArraySpec {
        &self.spec
    }

    /// The Arrow IPC file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens the file again, for a lock of its own.
    fn reopen(&self, for_writing: bool) -> Result<File> {
        let file = match OpenOptions::new().read(true).write(for_writing).open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) if error.kind() == ErrorKind::PermissionDenied && for_writing && self.is_sealed()? => {
                return Err(Error::Sealed(self.name.clone()));
            }
            opened => Some(opened?),
        };
        file.filter(|file| file.metadata().is_ok_and(|found| found.ino() == self.inode))
            .ok_or_else(|| Error::ArrayDropped(self.name.clone()))
    }

    pub fn is_sealed(&self) -> Result<bool> {
        is_sealed(&self.reopen(false)?)
    }

    /// The elements as they are now, read-only. Until the array is sealed, other processes may be changing them.
    pub fn live_bytes(&self) -> *const [u8] {
        std::ptr::slice_from_raw_parts(self.mapping.address().wrapping_add(self.elements.start), self.elements.len())
    }

    /// The elements of a sealed array.
    pub fn sealed_bytes(&self) -> Result<Buffer> {
        if !self.is_sealed()? {
            return Err(Error::NotSealed(self.name.clone()));
        }
        Ok(self.mapping.buffer().slice_with_length(self.elements.start, self.elements.len()))
    }

    /// A copy of some of the elements' bytes.
    pub fn read(&self, start: u64, length: usize) -> Result<Vec<u8>> {
        let position = self.position(start, length)?;
        let mut bytes = vec![0; length];
        self.reopen(false)?.read_exact_at(&mut bytes, position)?;
        Ok(bytes)
    }

    /// Writes runs of bytes, each from its offset within the elements. If one does not fit, none is written.
    pub fn write<'a>(&self, runs: impl Iterator<Item = (u64, &'a [u8])>) -> Result<()> {
        let runs =
            runs.map(|(start, bytes)| Ok((self.position(start, bytes.len())?, bytes))).collect::<Result<Vec<_>>>()?;
        let writer = self.writer()?;
        runs.into_iter().try_for_each(|(position, bytes)| writer.lock.write_all_at(bytes, position))?;
        writer.finish()
    }

    fn position(&self, start: u64, length: usize) -> Result<u64> {
        if start.saturating_add(length as u64) > self.elements.len() as u64 {
            return Err(Error::OutsideArray { name: self.name.clone(), start, length, bytes: self.elements.len() });
        }
        Ok(self.elements.start as u64 + start)
    }

    pub fn writer(&self) -> Result<ArrayWriter> {
        let lock = self.reopen(true)?;
        lock.lock_shared()?;
        if is_sealed(&lock)? {
            return Err(Error::Sealed(self.name.clone()));
        }
        if self.writable.get().is_none() {
            // Mapped through another descriptor, since a mapping would keep this one's lock alive.
            let _ = self.writable.set(Arc::new(WritableBytes::new(&self.reopen(true)?, self.elements.clone())?));
        }
        Ok(ArrayWriter { bytes: self.writable.get().expect("it was just set").clone(), lock })
    }

    /// Makes the array durable and read-only for good, waiting up to `patience` for writers to finish.
    pub fn seal(&self, patience: Duration) -> Result<()> {
        let (file, start) = (self.reopen(false)?, Instant::now());
        loop {
            match file.try_lock() {
                _ if is_sealed(&file)? => break,
                Err(TryLockError::WouldBlock) if start.elapsed() < patience => std::thread::sleep(SEAL_POLL),
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::ArrayBusy { name: self.name.clone(), holders: describe_holders(&self.path) });
                }
                locked => {
                    locked.map_err(std::io::Error::from)?;
                    // The elements first, so that a crash never leaves an array that is sealed but incomplete.
                    file.sync_all()?;
                    make_read_only(&file)?;
                    file.sync_all()?;
                    sync_directory(self.path.parent().expect("an array is in a directory"))?;
                    break;
                }
            }
        }
        Ok(file.unlock()?)
    }
}

fn is_sealed(file: &File) -> Result<bool> {
    Ok(file.metadata()?.permissions().readonly())
}
