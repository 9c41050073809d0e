//! A consistent, pinned view of a store's tables.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use refmap_schemas::{Manifest, TableName};

use crate::lease::Pin;
use crate::store::table_name;
use crate::{Error, Result, Store, Table, split_address};

/// The tables that were current at one moment. They stay readable through later loads, drops and collections.
#[derive(Clone)]
pub struct Snapshot {
    store: Store,
    manifest: Arc<Manifest>,
    tables: Arc<BTreeMap<TableName, PinnedVersion>>,
}

#[derive(Clone)]
struct PinnedVersion {
    pin: Arc<Pin>,
    mapped: OnceLock<Arc<Table>>,
}

impl Snapshot {
    pub(crate) fn pin(store: &Store, manifest: Manifest) -> Result<Self> {
        let mut tables = BTreeMap::new();
        for (name, entry) in &manifest.tables {
            let pin = Pin::acquire(store.version_path(entry.version))?.ok_or_else(|| Error::Collected(name.clone()))?;
            tables.insert(name.clone(), PinnedVersion { pin: Arc::new(pin), mapped: OnceLock::new() });
        }
        Ok(Self { store: store.clone(), manifest: Arc::new(manifest), tables: Arc::new(tables) })
    }

    /// The same tables, under the id of the snapshot that they were current in.
    pub fn named(mut self, id: uuid::Uuid) -> Self {
        Arc::make_mut(&mut self.manifest).snapshot = id;
        self
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The store's latest snapshot, keeping this one's mappings of the versions that are in both.
    pub fn refreshed(&self) -> Result<Self> {
        let mut latest = self.store.snapshot()?;
        for (name, version) in Arc::make_mut(&mut latest.tables) {
            if let Some(ours) = self.tables.get(name).filter(|ours| ours.pin.directory() == version.pin.directory()) {
                *version = ours.clone();
            }
        }
        Ok(latest)
    }

    /// The same snapshot with only some of its tables, so that it pins no more than it needs.
    pub fn narrow(&self, is_kept: impl Fn(&TableName) -> bool) -> Self {
        let mut narrowed = self.clone();
        Arc::make_mut(&mut narrowed.manifest).tables.retain(|name, _| is_kept(name));
        Arc::make_mut(&mut narrowed.tables).retain(|name, _| is_kept(name));
        narrowed
    }

    /// A table, or `TABLE.INDEX`. It is mapped the first time that it is asked for.
    pub fn table(&self, address: &str) -> Result<Arc<Table>> {
        match split_address(address) {
            (name, None) => self.mapped(name),
            (name, index) => Ok(Arc::new(self.mapped(name)?.through(index)?)),
        }
    }

    fn mapped(&self, name: &str) -> Result<Arc<Table>> {
        let name = table_name(&self.manifest, name)?;
        let version = &self.tables[&name];
        if let Some(table) = version.mapped.get() {
            return Ok(table.clone());
        }
        let entry = self.manifest.tables[&name].clone();
        let table = Table::open(self.store.clone(), name, entry, version.pin.clone())?;
        Ok(version.mapped.get_or_init(|| Arc::new(table)).clone())
    }
}
