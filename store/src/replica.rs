//! Offering a store's files to another, and taking in those of another. Nothing that arrives is trusted until it
//! has been checked, and no name that comes with it is used as a path unless refmap could have chosen it.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use fs_err::{File, OpenOptions};
use refmap_schemas::offer::{ARRAY_FILE, FileTarget, Offer, OfferedArray, Wish};
use refmap_schemas::{DATA_FILE, FORMAT_VERSION, FileEntry, Manifest, TableEntry, TableName};
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use crate::disk::{BLOCK_BYTES, checksum_of, hash_file, make_read_only};
use crate::ipc::Layout;
use crate::lease::{Pin, ignore_missing};
use crate::mapping::Mapping;
use crate::publish::sync_directory;
use crate::store::{INCOMING, VERSIONS};
use crate::{Error, Lease, Result, SharedArray, Snapshot, Store};

/// Hands over a file's bytes, in order, from the target's start to the end.
pub type Fetch<'a, E> = &'a dyn Fn(&FileTarget, &FileEntry, &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<(), E>;

#[derive(Debug, Default)]
pub struct Pulled {
    /// The tables and arrays that changed here.
    pub changed: Vec<TableName>,
    pub dropped: Vec<TableName>,
    pub fetched_bytes: u64,
}

impl Store {
    /// Also returns the snapshot that pins the tables.
    pub fn offer(&self, wish: &Wish) -> Result<(Offer, Snapshot)> {
        let snapshot =
            if wish.versions.is_empty() { self.snapshot()? } else { self.snapshot_of(wish.versions.clone())? };
        let mut arrays = BTreeMap::new();
        for name in
            self.array_names().into_iter().filter(|name| wish.is_for_all() || wish.names.contains(&name.to_string()))
        {
            if let Some(array) = self.array(name.as_str()).ok().filter(|array| array.is_sealed().unwrap_or(false)) {
                arrays.insert(name, offer_array(&array)?);
            }
        }
        let Manifest { snapshot: id, tables, .. } = snapshot.manifest().clone();
        let mut offer = Offer { format: FORMAT_VERSION, snapshot: id, tables, arrays };
        offer.narrow(wish).map_err(Error::Setting)?;
        Ok((offer, snapshot))
    }

    /// Opens a file that an offer of this store names.
    pub fn offered_file(&self, target: &FileTarget) -> Result<File> {
        if target.file == ARRAY_FILE {
            let array = self.array_with_id(target.owner.as_str(), Some(target.id))?;
            return array.sealed_bytes().and_then(|_| Ok(File::open(array.path())?));
        }
        let snapshot = self.snapshot_of([(target.owner.clone(), target.id)])?;
        let known = snapshot.manifest().tables[&target.owner].files().find(|(name, _)| *name == target.file);
        let (name, _) = known.ok_or_else(|| Error::Setting(format!("`{}` has no such file", target.owner)))?;
        Ok(File::open(self.version_path(target.id).join(name))?)
    }

    /// Fetches what this store lacks of an offer, and publishes all its tables at once. What a failed pull had
    /// fetched is kept for the next. If the offer `is_whole`, tables that the source no longer has are dropped.
    pub fn pull<E: From<Error>>(
        &self,
        source: &str,
        offer: &Offer,
        is_whole: bool,
        replace: bool,
        fetch: Fetch<'_, E>,
    ) -> Result<Pulled, E> {
        let _pulling = self.lock_file("pull")?;
        self.check_offer(offer, replace)?;
        let (mut pulled, mut pins, mut leases) = (Pulled::default(), Vec::new(), Vec::new());
        let mut receive = |id: Uuid| {
            let mut files = offer.files().filter(|(target, _)| target.id == id);
            files.try_for_each(|(target, file)| {
                self.receive(target, file, fetch).map(|bytes| pulled.fetched_bytes += bytes)
            })
        };
        std::thread::scope(|scope| {
            let mut validating = Vec::new();
            for entry in offer.tables.values() {
                let listed = self.manifest()?.entries().any(|known| known.version == entry.version);
                match Pin::acquire(self.version_path(entry.version)).map_err(Error::from)?.filter(|_| listed) {
                    Some(pin) => pins.push(pin),
                    // Each is validated while the next arrives.
                    None => validating.push(receive(entry.version).map(|()| scope.spawn(|| self.admit_table(entry)))?),
                }
            }
            for thread in validating {
                leases.push(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok::<_, E>(())
        })?;
        let is_new =
            |(name, array): &(&TableName, &OfferedArray)| self.array_with_id(name.as_str(), Some(array.id)).is_err();
        let arrays: Vec<_> = offer.arrays.iter().filter(is_new).collect();
        arrays.iter().try_for_each(|(_, array)| receive(array.id))?;
        for (name, array) in arrays {
            self.admit_array(name, array)?;
            pulled.changed.push(name.clone());
        }
        self.publish_offer(source, offer, is_whole, &mut leases, &mut pulled)?;
        ignore_missing(fs_err::remove_dir_all(self.path().join(INCOMING))).map_err(Error::from)?;
        Ok(pulled)
    }

    fn check_offer(&self, offer: &Offer, replace: bool) -> Result<()> {
        if offer.format != FORMAT_VERSION {
            return Err(Error::UnknownFormat { path: "the source".into(), found: offer.format });
        }
        let is_index = |name: &str| {
            name.split_once('.').is_some_and(|(number, kind)| {
                number.bytes().all(|digit| digit.is_ascii_digit())
                    && !number.is_empty()
                    && ["index", "order", "members"].contains(&kind)
            })
        };
        let mut seen = HashSet::new();
        for (FileTarget { owner, id, file, .. }, _) in offer.files() {
            if !(is_index(&file) || [DATA_FILE, ARRAY_FILE].contains(&&*file)) || !seen.insert((id, file)) {
                return Err(Error::Setting(format!(
                    "the source lists a file of `{owner}` that refmap would not have written"
                )));
            }
        }
        let manifest = self.manifest()?;
        let is_own_table = |name: &&TableName| {
            let ours = manifest.tables.get(*name);
            ours.is_some_and(|ours| ours.origin.pulled_from.is_none() && ours.version != offer.tables[*name].version)
        };
        let is_own_array =
            |name: &&TableName| self.array(name.as_str()).is_ok_and(|ours| !ours.is_sealed().unwrap_or(true));
        let own = offer.tables.keys().find(is_own_table).or_else(|| offer.arrays.keys().find(is_own_array));
        own.filter(|_| !replace).map_or(Ok(()), |name| Err(Error::OwnTable(name.clone())))
    }

    fn incoming(&self, id: Uuid) -> PathBuf {
        self.path().join(INCOMING).join(id.to_string())
    }

    /// Completes one file in `incoming/`, and returns how much of it had to be fetched.
    fn receive<E: From<Error>>(
        &self,
        mut target: FileTarget,
        expected: &FileEntry,
        fetch: Fetch<'_, E>,
    ) -> Result<u64, E> {
        let path = self.incoming(target.id).join(&target.file);
        let mut file = Arriving::open(&path, expected)?;
        target.start = file.bytes;
        if file.bytes < expected.bytes {
            self.check_room(expected.bytes - file.bytes)?;
            fetch(&target, expected, &mut |bytes| file.append(bytes))?;
        }
        Ok(file.finish().map(|()| expected.bytes - target.start)?)
    }

    /// Validates a version that has arrived, and moves it among the others.
    fn admit_table(&self, entry: &TableEntry) -> Result<Lease> {
        let (incoming, directory) = (self.incoming(entry.version), self.version_path(entry.version));
        let validate = || {
            let mapping = Mapping::open(&incoming.join(DATA_FILE), entry.data.bytes)?;
            let rows = Layout::parse(&mapping)?.decode_untrusted(&entry.layout_checksum)?;
            if rows.num_rows() as u64 != entry.rows {
                return Err(mapping.damaged("it does not have the rows that its source says"));
            }
            let columns = crate::gather::Columns::new(rows, mapping);
            entry.indexes.iter().try_for_each(|index| crate::index::Index::open(&incoming, index, &columns).map(drop))
        };
        validate().inspect_err(|_| _ = fs_err::remove_dir_all(&incoming))?;
        // A pull that was killed may have left one.
        ignore_missing(fs_err::remove_dir_all(&directory))?;
        let lease = self.lease(directory)?;
        for (name, _) in entry.files() {
            // A link, so that the files stay in `incoming/` until they are published.
            fs_err::hard_link(incoming.join(name), lease.path().join(name))?;
            make_read_only(&File::open(lease.path().join(name))?)?;
        }
        sync_directory(lease.path()).map(|()| lease)
    }

    fn admit_array(&self, name: &TableName, offered: &OfferedArray) -> Result<()> {
        let file = File::open(self.incoming(offered.id).join(ARRAY_FILE))?;
        if SharedArray::open(name.clone(), &file)?.id() != offered.id {
            return Err(Error::Damaged { path: file.path().into(), problem: "it is another array".into() });
        }
        make_read_only(&file)?;
        fs_err::rename(file.path(), self.array_path(name))?;
        sync_directory(self.array_path(name).parent().unwrap_or(self.path()))
    }

    fn publish_offer(
        &self,
        source: &str,
        offer: &Offer,
        is_whole: bool,
        leases: &mut [Lease],
        pulled: &mut Pulled,
    ) -> Result<()> {
        let _lock = self.lock()?;
        let mut manifest = self.manifest()?;
        let before = manifest.versions();
        for (name, entry) in offer.tables.iter().filter(|(name, entry)| before.get(*name) != Some(&entry.version)) {
            // What this store has already is as its own manifest describes it.
            let mut entry = manifest.entries().find(|known| known.version == entry.version).unwrap_or(entry).clone();
            entry.origin.pulled_from = Some(source.into());
            manifest.retired.retain(|retired| retired.entry.version != entry.version);
            self.install(&mut manifest, name, entry)?;
            pulled.changed.push(name.clone());
        }
        let is_gone = |(name, entry): &(&TableName, &TableEntry)| {
            is_whole && entry.origin.pulled_from.as_deref() == Some(source) && !offer.tables.contains_key(*name)
        };
        pulled.dropped = manifest.tables.iter().filter(is_gone).map(|(name, _)| name.clone()).collect();
        pulled.dropped.iter().for_each(|name| crate::publish::remove(&mut manifest, name));
        if manifest.versions() == before {
            return Ok(());
        }
        sync_directory(&self.path().join(VERSIONS))?;
        leases.iter_mut().for_each(Lease::keep);
        let is_copy = is_whole && manifest.tables.len() == offer.tables.len();
        self.commit_as(&mut manifest, if is_copy { offer.snapshot } else { Uuid::now_v7() })
    }
}

fn offer_array(array: &SharedArray) -> Result<OfferedArray> {
    // A sealed array never changes, and followers ask every few seconds.
    static CHECKSUMS: Mutex<BTreeMap<Uuid, String>> = Mutex::new(BTreeMap::new());
    let checksums = || CHECKSUMS.lock().unwrap_or_else(PoisonError::into_inner);
    let known = checksums().get(&array.id()).cloned();
    let checksum = known.map_or_else(|| hash_file(array.path()).map(|hasher| checksum_of(&hasher)), Ok)?;
    checksums().insert(array.id(), checksum.clone());
    Ok(OfferedArray { id: array.id(), file: FileEntry { bytes: fs_err::metadata(array.path())?.len(), checksum } })
}

/// A file that is being fetched, perhaps not for the first time.
struct Arriving<'a> {
    file: File,
    hasher: Xxh3,
    bytes: u64,
    expected: &'a FileEntry,
}

impl<'a> Arriving<'a> {
    fn open(path: &Path, expected: &'a FileEntry) -> Result<Self> {
        fs_err::create_dir_all(path.parent().unwrap_or(path))?;
        let is_whole = path.metadata().is_ok_and(|found| found.len() == expected.bytes);
        let file = OpenOptions::new().read(true).create(!is_whole).append(!is_whole).open(path)?;
        if !is_whole {
            // Writes that begin on a block let the kernel cache the file in huge pages.
            file.set_len(file.metadata()?.len().min(expected.bytes) / BLOCK_BYTES as u64 * BLOCK_BYTES as u64)?;
        }
        Ok(Self { hasher: hash_file(path)?, bytes: file.metadata()?.len(), file, expected })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.bytes;
        self.bytes += bytes.len() as u64;
        if self.bytes > self.expected.bytes {
            return Err(self.discard("its source sent more than it announced"));
        }
        self.hasher.update(bytes);
        self.file.write_all(bytes)?;
        crate::extent::start_writeback(self.file.file(), start, bytes.len());
        Ok(())
    }

    fn finish(self) -> Result<()> {
        if self.bytes != self.expected.bytes || checksum_of(&self.hasher) != self.expected.checksum {
            return Err(self.discard("what arrived does not have the checksum that its source announced"));
        }
        Ok(self.file.sync_all()?)
    }

    fn discard(&self, problem: &'static str) -> Error {
        let _ = fs_err::remove_file(self.file.path());
        Error::BadCopy { path: self.file.path().into(), problem }
    }
}
