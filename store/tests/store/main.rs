//! The store through its public interface, on real files.

mod columns;
mod damage;
mod probes;
mod versions;

use std::sync::Arc;

use arrow::array::RecordBatch;
use refmap_schemas::{IndexSpec, TableSpec};
use refmap_store::{SealedTable, Store, Table, TableWriter};

fn new_store() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path().join("store")).unwrap();
    (folder, store)
}

fn seal(store: &Store, name: &str, batches: &[RecordBatch], key: &[&str]) -> refmap_store::Result<SealedTable> {
    let key = TableSpec::indexed(IndexSpec::on(key));
    let mut writer = TableWriter::new(store, name.parse()?, batches[0].schema_ref(), &key)?;
    batches.iter().try_for_each(|batch| writer.append(batch))?;
    writer.seal(Default::default())
}

fn load(store: &Store, batches: &[RecordBatch], key: &[&str]) -> Arc<Table> {
    store.publish(vec![seal(store, "t", batches, key).unwrap()]).unwrap().table("t").unwrap()
}
