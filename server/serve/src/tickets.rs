//! What the server keeps between giving out a ticket and its use.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use refmap_schemas::wire::Statement;
use refmap_store::Snapshot;
use uuid::Uuid;

const LIFETIME: Duration = Duration::from_secs(600);

/// A query that has been given a ticket, with the snapshot that its schema came from. Its plan may be far larger
/// than its text, and so is made again when the ticket is used.
pub(crate) struct Pending {
    pub statement: Statement,
    pub snapshot: Snapshot,
    pub is_cancelled: Arc<AtomicBool>,
}

impl Pending {
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

/// Values that last ten minutes after their last use. When it is full, the least recently used goes.
pub(crate) struct Held<T> {
    values: Mutex<HashMap<Uuid, (Instant, T)>>,
    capacity: usize,
}

impl<T: Clone> Held<T> {
    pub fn new(capacity: usize) -> Self {
        Self { values: Mutex::default(), capacity }
    }

    pub fn insert(&self, id: Uuid, value: T) {
        let mut values = self.values.lock();
        values.insert(id, (Instant::now(), value));
        if values.len() > self.capacity {
            let oldest = values.iter().min_by_key(|(_, (used, _))| *used).map(|(id, _)| *id);
            oldest.and_then(|id| values.remove(&id));
        }
    }

    pub fn get(&self, id: Uuid) -> Option<T> {
        let mut values = self.values.lock();
        let (used, value) = values.get_mut(&id)?;
        *used = Instant::now();
        Some(value.clone())
    }

    pub fn remove(&self, id: Uuid) -> Option<T> {
        self.values.lock().remove(&id).map(|(_, value)| value)
    }

    pub fn expire(&self) {
        self.values.lock().retain(|_, (used, _)| used.elapsed() < LIFETIME);
    }
}
