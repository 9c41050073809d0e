//! A store's directory, and reading what is current in it.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fs_err::File;
use refmap_schemas::{FORMAT_VERSION, Manifest, TableEntry, TableName, find_name};
use uuid::Uuid;

use crate::{Error, Lease, Result, Snapshot, Table, split_address};

const DEFAULT_DIRECTORY: &str = ".refmap";
pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const VERSIONS: &str = "versions";
pub(crate) const CURRENT: &str = "current";
pub(crate) const SCRATCH: &str = "scratch";
pub(crate) const ARRAYS: &str = "arrays";
pub(crate) const SNAPSHOTS: &str = "snapshots";
pub(crate) const HOLDS: &str = "holds";
pub(crate) const INCOMING: &str = "incoming";
pub(crate) const LINKS: &str = "links";
pub(crate) const LOCKS: &str = "locks";

/// A directory of tables. Nothing is created until something is written; until then it reads as empty.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    pub fn open(root: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { root: std::path::absolute(root)? })
    }

    /// The store at `root`, else at `REFMAP_STORE`, else the nearest `.refmap` at or above the working directory,
    /// else a new one there.
    pub fn locate(root: Option<&Path>) -> Result<Self> {
        let from_environment = std::env::var_os("REFMAP_STORE").filter(|root| !root.is_empty()).map(PathBuf::from);
        if let Some(root) = root.or(from_environment.as_deref()) {
            return Self::open(root);
        }
        let here = std::env::current_dir()?;
        let nearest = here.ancestors().map(|folder| folder.join(DEFAULT_DIRECTORY)).find(|root| root.is_dir());
        Self::open(nearest.unwrap_or_else(|| here.join(DEFAULT_DIRECTORY)))
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    pub fn exists(&self) -> bool {
        self.root.join(VERSIONS).is_dir()
    }

    /// The latest manifest. It pins nothing.
    pub fn manifest(&self) -> Result<Manifest> {
        let path = self.root.join(MANIFEST);
        let text = match fs_err::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Manifest::default()),
            read => read?,
        };
        let parsed = serde_json::from_slice::<Manifest>(&text);
        // A later format may not parse at all, and should still be named as the cause.
        let format = parsed.as_ref().map(|manifest| manifest.format).ok().or_else(|| {
            serde_json::from_slice::<serde_json::Value>(&text).ok()?.get("format")?.as_u64()?.try_into().ok()
        });
        match format {
            Some(found) if found != FORMAT_VERSION => Err(Error::UnknownFormat { path, found }),
            _ => parsed.map_err(|error| Error::DamagedManifest { path, problem: error.to_string() }),
        }
    }

    /// A value that changes whenever the manifest is replaced. It costs one `stat`.
    pub fn manifest_stamp(&self) -> Option<(u64, i64, i64)> {
        let metadata = self.root.join(MANIFEST).metadata().ok()?;
        Some((metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
    }

    /// Pins every current table.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.pin_latest(|manifest| Snapshot::pin(self, manifest))
    }

    /// Pins and maps the current version of one table.
    pub fn table(&self, address: &str) -> Result<Arc<Table>> {
        self.pin_latest(|mut manifest| {
            let name = table_name(&manifest, split_address(address).0)?;
            manifest.tables.retain(|other, _| *other == name);
            Snapshot::pin(self, manifest)?.table(address)
        })
    }

    /// Pins exactly these versions, current or not. One that is gone is an error, and is never replaced by another.
    pub fn snapshot_of(&self, versions: impl IntoIterator<Item = (TableName, Uuid)>) -> Result<Snapshot> {
        let mut manifest = self.manifest()?;
        let find = |(name, version): (TableName, Uuid)| {
            let entry = manifest
                .entries()
                .find(|entry| entry.version == version)
                .ok_or_else(|| Error::Collected(name.clone()))?;
            Ok((name, entry.clone()))
        };
        manifest.tables = versions.into_iter().map(find).collect::<Result<_>>()?;
        Snapshot::pin(self, manifest)
    }

    pub(crate) fn snapshot_with(&self, name: &TableName, entry: &TableEntry) -> Result<Snapshot> {
        Snapshot::pin(self, Manifest { tables: [(name.clone(), entry.clone())].into(), ..Manifest::default() })
    }

    /// Why the store's file system suits it badly, if it does.
    pub fn file_system_warning(&self) -> Option<&'static str> {
        let kind = rustix::fs::statfs(&self.root).ok().filter(|_| cfg!(target_os = "linux"))?.f_type;
        // The magic numbers of tmpfs and ramfs, and of NFS, SMB, CIFS, Ceph, Lustre and 9P.
        match kind as u32 {
            0x0102_1994 | 0x8584_58F6 => {
                Some("the store is in memory (tmpfs), so its tables can never be paged out, and a restart loses them")
            }
            0x6969 | 0xFE53_4D42 | 0xFF53_4D42 | 0x00C3_6400 | 0x0BD0_0BD0 | 0x0102_1997 => Some(
                "the store is on a network disk, where cold reads are slow and locks may not hold; give each machine its own",
            ),
            _ => None,
        }
    }

    /// A version can be collected between reading the manifest and pinning it, but only if a newer one exists.
    fn pin_latest<T>(&self, pin: impl Fn(Manifest) -> Result<T>) -> Result<T> {
        let mut manifest = self.manifest()?;
        loop {
            let snapshot = manifest.snapshot;
            match pin(manifest) {
                Err(Error::Collected(name)) => {
                    manifest = self.manifest()?;
                    if manifest.snapshot == snapshot {
                        let path = self.version_path(manifest.tables[&name].version);
                        let problem = format!("the files of table `{name}` are missing; run `refmap drop {name}`");
                        return Err(Error::Damaged { path, problem });
                    }
                }
                pinned => return pinned,
            }
        }
    }

    /// A directory for temporary files, on the store's disk.
    pub fn scratch(&self) -> Result<Lease> {
        self.lease(self.root.join(SCRATCH).join(Uuid::now_v7().to_string()))
    }

    pub(crate) fn lease(&self, directory: PathBuf) -> Result<Lease> {
        let _lock = self.lock()?;
        Ok(Lease::create(directory)?)
    }

    pub(crate) fn version_path(&self, version: Uuid) -> PathBuf {
        self.root.join(VERSIONS).join(version.to_string())
    }

    /// Takes the store-wide lock, which is held only for moments.
    pub(crate) fn lock(&self) -> Result<Lock> {
        self.lock_file("store")
    }

    pub(crate) fn try_lock_file(&self, name: &str) -> Result<Option<Lock>> {
        let file = self.open_lock_file(name)?;
        match file.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => Ok(None),
            locked => Ok(Some(locked.map(|()| Lock(file)).map_err(io::Error::from)?)),
        }
    }

    fn open_lock_file(&self, name: &str) -> Result<File> {
        self.create()?;
        Ok(File::create(self.root.join(LOCKS).join(name))?)
    }

    pub(crate) fn lock_file(&self, name: &str) -> Result<Lock> {
        let file = self.open_lock_file(name)?;
        file.lock().map_err(|error| {
            io::Error::new(error.kind(), format!("{error}\nhint: a store needs a file system whose locks work"))
        })?;
        Ok(Lock(file))
    }

    fn create(&self) -> Result<()> {
        if self.exists() {
            return Ok(());
        }
        fs_err::create_dir_all(self.root.parent().unwrap_or(&self.root))?;
        match std::fs::DirBuilder::new().mode(0o700).create(&self.root) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                let message = format!("cannot create the store {}: {error}", self.root.display());
                return Err(io::Error::new(error.kind(), message).into());
            }
            _ => {}
        }
        for folder in [LOCKS, SCRATCH, ARRAYS, SNAPSHOTS, HOLDS, CURRENT, VERSIONS] {
            fs_err::create_dir_all(self.root.join(folder))?;
        }
        Ok(())
    }
}

/// An exclusive lock. Unlike a pin it is unlocked on drop, so that a child forked meanwhile does not keep it.
pub(crate) struct Lock(File);

/// A right that one holder has at a time, until this is dropped.
pub struct Exclusive(#[expect(dead_code, reason = "it is held, not read")] pub(crate) Lock);

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

pub(crate) fn table_name(manifest: &Manifest, name: &str) -> Result<TableName> {
    let position =
        find_name("table", name, manifest.tables.keys().map(TableName::as_str)).map_err(Error::UnknownTable)?;
    Ok(manifest.tables.keys().nth(position).expect("the position came from these keys").clone())
}
