//! Copies snapshots between stores: from a server, or to and from object storage.

use std::time::Duration;

use refmap_client::flight::{Options, Remote};
use refmap_engine::Progress;
use refmap_ingest::{Bucket, is_bucket};
use refmap_schemas::FileEntry;
use refmap_schemas::offer::{FileTarget, Offer, Wish};
use refmap_schemas::wire::ErrorKind;
use refmap_store::{Pulled, Store};

use crate::{Error, Result, engine_error};

/// It is written last, so the files that it names are all there.
const OFFER: &str = "snapshot.json";
const REQUEST_BYTES: u64 = 8 << 20;
const CONCURRENT_REQUESTS: usize = 4;

/// A link that fails is tried again after each of these, and goes on where it stopped.
const RETRIES: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(4)];

/// How often a follower asks its source.
pub const FOLLOW_INTERVAL: Duration = Duration::from_secs(2);

/// Where snapshots are pulled from.
pub enum Upstream {
    Server(Remote),
    Bucket(Shelf),
}

/// A prefix in object storage that holds a snapshot.
pub struct Shelf {
    url: String,
    bucket: Bucket,
    prefix: String,
}

fn unavailable(error: std::io::Error) -> Error {
    Error::new(
        if error.kind() == std::io::ErrorKind::NotFound { ErrorKind::NotFound } else { ErrorKind::Unavailable },
        error,
    )
}

impl Shelf {
    pub fn open(url: &str) -> Result<Self> {
        if !is_bucket(url) {
            return Err(Error::invalid("a snapshot is pushed to object storage, such as s3://bucket/refmap"));
        }
        let (bucket, prefix) = Bucket::open(url).map_err(unavailable)?;
        Ok(Self { url: url.trim_end_matches('/').into(), bucket, prefix })
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix).trim_matches('/').into()
    }

    /// Uploads the files that are not there yet. Returns the offer, and how many bytes that took.
    pub fn push(&self, store: &Store, wish: &Wish, progress: &dyn Progress) -> Result<(Offer, u64)> {
        let ((offer, _pinned), mut uploaded) = (store.offer(wish)?, 0);
        if offer.files().next().is_none() {
            return Err(Error::invalid("the store has nothing to push"));
        }
        progress.begin("pushing", offer.files().map(|(_, file)| file.bytes).sum());
        for (target, file) in offer.files() {
            let folder = self.key(&target.id.to_string());
            if !self.bucket.list(&folder).map_err(unavailable)?.contains(&(target.file.clone(), file.bytes)) {
                self.bucket
                    .upload(&format!("{folder}/{}", target.file), store.offered_file(&target)?.path())
                    .map_err(unavailable)?;
                uploaded += file.bytes;
            }
            progress.advance(file.bytes, 0).map_err(engine_error)?;
        }
        self.bucket.write(&self.key(OFFER), serde_json::to_vec(&offer)?, false).map_err(unavailable)?;
        Ok((offer, uploaded))
    }
}

impl Upstream {
    pub fn open(url: &str, options: Options) -> Result<Self> {
        if is_bucket(url) {
            Shelf::open(url).map(Self::Bucket)
        } else {
            Remote::connect(url, options).map(Self::Server)
        }
    }

    /// Without any credentials.
    pub fn url(&self) -> &str {
        match self {
            Self::Server(remote) => remote.url(),
            Self::Bucket(shelf) => &shelf.url,
        }
    }

    pub fn pull(&self, store: &Store, wish: &Wish, replace: bool, progress: &dyn Progress) -> Result<Pulled> {
        let mut waits = RETRIES.into_iter();
        loop {
            match (self.pull_once(store, wish, replace, progress), waits.next()) {
                // The source may have collected a version since it offered it.
                (Err(error), Some(wait)) if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Gone) => {
                    std::thread::sleep(wait)
                }
                (outcome, _) => return outcome,
            }
        }
    }

    pub(crate) fn pull_once(
        &self,
        store: &Store,
        wish: &Wish,
        replace: bool,
        progress: &dyn Progress,
    ) -> Result<Pulled> {
        let mut offer: Offer = serde_json::from_slice(&match self {
            Self::Server(remote) => remote.action("offer", serde_json::to_vec(wish)?)?,
            Self::Bucket(shelf) => shelf.bucket.read(&shelf.key(OFFER)).map_err(unavailable)?.into(),
        })?;
        offer.narrow(wish).map_err(|problem| Error::new(ErrorKind::NotFound, problem))?;
        let fetch =
            |target: &FileTarget, file: &FileEntry, append: &mut dyn FnMut(&[u8]) -> refmap_store::Result<()>| {
                progress.begin(&format!("pulling {}", target.owner), file.bytes - target.start);
                self.fetch(target, file, &mut |bytes| {
                    append(bytes)?;
                    progress.advance(bytes.len() as u64, 0).map_err(engine_error)
                })
            };
        // A source that has lost its store must not empty its replicas.
        store.pull(self.url(), &offer, wish.is_for_all() && !offer.tables.is_empty(), replace, &fetch)
    }

    fn fetch(&self, target: &FileTarget, file: &FileEntry, append: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let shelf = match self {
            Self::Server(remote) => return remote.fetch(target, append),
            Self::Bucket(shelf) => shelf,
        };
        let starts: Vec<u64> = (target.start..file.bytes).step_by(REQUEST_BYTES as usize).collect();
        for starts in starts.chunks(CONCURRENT_REQUESTS) {
            let ranges = starts.iter().map(|&start| start..file.bytes.min(start + REQUEST_BYTES));
            let parts = shelf.bucket.read_ranges(&shelf.key(&format!("{}/{}", target.id, target.file)), ranges);
            parts.map_err(unavailable)?.iter().try_for_each(|bytes| append(bytes))?;
        }
        Ok(())
    }
}
