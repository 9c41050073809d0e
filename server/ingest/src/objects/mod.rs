//! Files in object storage and on the web.

mod bucket;
mod connect;

use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{GetOptions, OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStoreExt, coalesce_ranges};
use parking_lot::Mutex;
use refmap_store::{Lease, Store};

pub use self::bucket::Bucket;
use self::bucket::key;
use crate::side_files::side_components;
use crate::{Error, Result};

pub fn is_url(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| connect::SCHEMES.contains(&scheme))
}

/// A URL in object storage, which unlike the web can be listed and written to.
pub fn is_bucket(text: &str) -> bool {
    is_url(text) && !is_web(text)
}

fn is_web(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

/// A web address without its user, password and query, any of which may be a secret. Other text is unchanged.
pub fn without_secrets(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://").filter(|_| is_web(text)) else { return text.into() };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

/// One version of an object.
pub(crate) struct Object {
    /// It may hold a secret.
    pub url: String,
    bucket: Arc<Bucket>,
    meta: ObjectMeta,
    store: Store,
    copy: Mutex<Option<Lease>>,
}

/// The object of that name, else those beneath it or that match it.
pub(crate) fn find_objects(store: &Store, url: &str) -> Result<Vec<Object>> {
    let find = || {
        let (bucket, pattern) = Bucket::open(url)?;
        let (objects, bucket) = (matching(&bucket, &pattern)?, Arc::new(bucket));
        let object = |meta: ObjectMeta| {
            let url = if is_web(url) { url.into() } else { format!("{}/{}", bucket.root, meta.location) };
            Object { url, bucket: bucket.clone(), meta, store: store.clone(), copy: Mutex::default() }
        };
        Ok(objects.into_iter().map(object).collect())
    };
    find()
        .map_err(|error: io::Error| Error::Unreadable { file: without_secrets(url).into(), problem: error.to_string() })
}

fn matching(bucket: &Bucket, pattern: &str) -> io::Result<Vec<ObjectMeta>> {
    if is_web(&bucket.root) {
        // A signed address is signed for GET alone.
        return Ok(vec![bucket.call(bucket.client.get(&key("")?))?.meta]);
    }
    let wildcard = pattern.find(['*', '?', '[']);
    if wildcard.is_none() && !pattern.is_empty() {
        match bucket.call(bucket.client.head(&key(pattern)?)) {
            Ok(object) if object.size > 0 => return Ok(vec![object]),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    let folder = wildcard.map_or(pattern, |at| &pattern[..pattern[..at].rfind('/').unwrap_or(0)]);
    let glob = wildcard.map(|_| glob::Pattern::new(pattern)).transpose().map_err(io::Error::other)?;
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let mut objects = bucket.list_all(folder)?;
    objects.retain(|object| {
        let path = Path::new(object.location.as_ref());
        let is_named = |glob: &glob::Pattern| path.ancestors().any(|folder| glob.matches_path_with(folder, options));
        // Consoles mark a folder with an empty object.
        object.size > 0
            && side_components(path) <= side_components(Path::new(pattern))
            && glob.as_ref().is_none_or(is_named)
    });
    Ok(objects)
}

impl Object {
    pub fn bytes(&self) -> u64 {
        self.meta.size
    }

    pub fn stamp(&self) -> String {
        let ObjectMeta { e_tag, last_modified, size, .. } = &self.meta;
        // A server that gives neither a tag nor a time may have changed the file at any moment.
        let time = if last_modified.timestamp() > 0 { *last_modified } else { chrono::Utc::now() };
        format!("{size} {}", e_tag.as_ref().map_or(time.to_string(), |tag| tag.replace('"', "")))
    }

    /// Many web servers serve no ranges.
    pub fn is_read_whole(&self) -> bool {
        is_web(&self.bucket.root)
    }

    fn pinned(&self) -> GetOptions {
        // A weak tag never matches.
        let if_match = self.meta.e_tag.clone().filter(|tag| !tag.starts_with("W/"));
        GetOptions { if_match, ..GetOptions::default() }
    }

    pub fn read(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.end > self.meta.size) {
            return Err(io::Error::other("it is cut short"));
        }
        let fetch = async |range: Range<u64>| {
            let options = self.pinned().with_range(Some(range));
            self.bucket.client.get_opts(&self.meta.location, options).await?.bytes().await
        };
        self.bucket.call(coalesce_ranges(ranges, fetch, OBJECT_STORE_COALESCE_DEFAULT))
    }

    /// The path of a copy in the store, which is made on the first call and lasts as long as this.
    pub fn download(&self) -> io::Result<PathBuf> {
        let path = |scratch: &Lease| scratch.path().join("download");
        let mut copy = self.copy.lock();
        if let Some(scratch) = &*copy {
            return Ok(path(scratch));
        }
        let scratch = self.store.scratch().map_err(io::Error::other)?;
        let response = self.bucket.call(self.bucket.client.get_opts(&self.meta.location, self.pinned()))?;
        if (response.meta.size, response.meta.last_modified) != (self.meta.size, self.meta.last_modified) {
            return Err(io::Error::other("it changed while it was being read\nhint: run the command again"));
        }
        let (mut file, mut body) = (fs_err::File::create_new(path(&scratch))?, response.into_stream());
        while let Some(bytes) = self.bucket.call(body.try_next())? {
            file.write_all(&bytes)?;
        }
        Ok(path(copy.insert(scratch)))
    }
}
