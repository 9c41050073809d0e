//! Blocking calls to object storage.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Runtime;

use super::connect::{INSTANCE_CREDENTIALS, connect};
use super::{is_web, without_secrets};

/// The most parts of an upload, and their least size, in S3.
const MAX_PARTS: u64 = 10_000;
const PART_BYTES: u64 = 8 << 20;
const CONCURRENT_PARTS: usize = 4;

/// A bucket, or one address on the web. It has a thread of its own, so none outlives the job or meets a fork.
pub struct Bucket {
    pub(super) client: Arc<dyn ObjectStore>,
    /// The scheme and the bucket, or the whole of a web address.
    pub(super) root: String,
    is_unsigned: bool,
    runtime: Option<Runtime>,
}

impl Bucket {
    /// Also returns the rest of the URL: a key, a prefix or a glob.
    pub fn open(url: &str) -> io::Result<(Self, String)> {
        let end = url.match_indices('/').nth(2).filter(|_| !is_web(url)).map_or(url.len(), |(slash, _)| slash);
        let (root, key) = url.split_at(end);
        let (client, is_unsigned) = connect(root).map_err(|error| explain(root, false, error))?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok((Self { client, root: root.into(), is_unsigned, runtime: Some(runtime) }, key.trim_matches('/').into()))
    }

    pub(super) fn call<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        let outcome = self.runtime.as_ref().expect("it lasts until the drop").block_on(request);
        outcome.map_err(|error| explain(&self.root, self.is_unsigned, error))
    }

    /// Everything beneath a prefix, in order.
    pub(super) fn list_all(&self, prefix: &str) -> io::Result<Vec<ObjectMeta>> {
        let mut objects: Vec<ObjectMeta> = self.call(self.client.list(Some(&key(prefix)?)).try_collect())?;
        objects.sort_by(|one, other| one.location.cmp(&other.location));
        Ok(objects)
    }

    /// The name and size of each object directly in a folder.
    pub fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let objects = self.call(self.client.list_with_delimiter(Some(&key(folder)?)))?.objects;
        Ok(objects.iter().filter_map(|object| Some((object.location.filename()?.to_owned(), object.size))).collect())
    }

    pub fn read(&self, name: &str) -> io::Result<Bytes> {
        let key = key(name)?;
        self.call(async { self.client.get(&key).await?.bytes().await })
    }

    pub fn read_ranges(
        &self,
        name: &str,
        ranges: impl Iterator<Item = std::ops::Range<u64>>,
    ) -> io::Result<Vec<Bytes>> {
        let key = key(name)?;
        self.call(futures::future::try_join_all(ranges.map(|range| self.client.get_range(&key, range))))
    }

    /// If it must be new and is not, fails with `AlreadyExists`.
    pub fn write(&self, name: &str, bytes: Vec<u8>, must_be_new: bool) -> io::Result<()> {
        let mode = if must_be_new { PutMode::Create } else { PutMode::Overwrite };
        self.call(self.client.put_opts(&key(name)?, bytes.into(), mode.into())).map(drop)
    }

    /// The object appears whole or not at all, and a failure leaves no parts behind.
    pub fn upload(&self, name: &str, path: &std::path::Path) -> io::Result<()> {
        let mut file = fs_err::File::open(path)?;
        let bytes = file.metadata()?.len();
        let part_bytes = PART_BYTES.max(bytes.div_ceil(MAX_PARTS));
        let mut next_part = || {
            let mut part = Vec::new();
            file.by_ref().take(part_bytes).read_to_end(&mut part).map(|_| part)
        };
        if bytes <= part_bytes {
            return self.write(name, next_part()?, false);
        }
        let mut upload = self.call(self.client.put_multipart(&key(name)?))?;
        let mut send = || {
            for first in (0..bytes.div_ceil(part_bytes)).step_by(CONCURRENT_PARTS) {
                let turns = (first..bytes.div_ceil(part_bytes)).take(CONCURRENT_PARTS);
                let parts = turns.map(|_| Ok(upload.put_part(next_part()?.into()))).collect::<io::Result<Vec<_>>>()?;
                self.call(futures::future::try_join_all(parts))?;
            }
            self.call(upload.complete()).map(drop)
        };
        send().inspect_err(|_| _ = self.call(upload.abort()))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.call(self.client.delete(&key(name)?))
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        // Waiting for it would panic within another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) fn key(text: &str) -> io::Result<Key> {
    Key::parse(text).map_err(io::Error::other)
}

fn explain(root: &str, is_unsigned: bool, error: object_store::Error) -> io::Error {
    use object_store::Error::*;
    // The service's messages repeat the URL, in their own encoding of it.
    let text = error.to_string();
    let words = text.split(' ').map(|word| {
        word.find("http").map_or(word.into(), |at| format!("{}{}", &word[..at], without_secrets(&word[at..])))
    });
    let message = words.collect::<Vec<_>>().join(" ").replace(root, &without_secrets(root));
    // A request that is made again, because its body was cut off, has its own failure wrapped.
    let wrapped = if let Generic { source, .. } = &error { source.downcast_ref() } else { None };
    let (kind, message) = match wrapped.unwrap_or(&error) {
        NotFound { .. } => (io::ErrorKind::NotFound, message),
        AlreadyExists { .. } => (io::ErrorKind::AlreadyExists, message),
        Precondition { .. } => {
            (io::ErrorKind::Other, "it changed while it was being read\nhint: run the command again".into())
        }
        _ if is_unsigned => {
            let hint = format!(
                "hint: the environment has no credentials; set them, or {INSTANCE_CREDENTIALS}=1 to use this machine's"
            );
            (io::ErrorKind::Other, format!("{message}\n{hint}"))
        }
        PermissionDenied { .. } | Unauthenticated { .. } => {
            (io::ErrorKind::Other, format!("{message}\nhint: check the credentials, and what they may do"))
        }
        _ => (io::ErrorKind::Other, message),
    };
    io::Error::new(kind, message)
}
