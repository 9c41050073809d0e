use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{AsArray, record_batch};
use arrow::datatypes::Int64Type;
use refmap_store::{Retention, SealedTable, Snapshot, Store};

use crate::{new_store, seal};

fn generation(store: &Store, name: &str, number: i64) -> SealedTable {
    seal(store, name, &[record_batch!(("k", Int64, [number])).unwrap()], &["k"]).unwrap()
}

fn generation_of(snapshot: &Snapshot, name: &str) -> i64 {
    snapshot.table(name).unwrap().stored().column(0).as_primitive::<Int64Type>().value(0)
}

#[test]
fn tables_published_together_change_together_while_old_ones_are_collected() {
    let (_folder, store) = new_store();
    let publish =
        |number| store.publish(vec![generation(&store, "a", number), generation(&store, "b", number)]).unwrap();
    publish(0);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let snapshot = store.snapshot().unwrap();
                assert_eq!(generation_of(&snapshot, "a"), generation_of(&snapshot, "b"));
            }
        });
        for number in 1..60 {
            publish(number);
            store.collect(Retention::None).unwrap();
        }
        is_done.store(true, Ordering::Relaxed);
    });
    assert_eq!(generation_of(&store.snapshot().unwrap(), "b"), 59);
}

#[test]
fn collection_spares_what_is_pinned_or_being_built() {
    let (_folder, store) = new_store();
    let old = store.publish(vec![generation(&store, "t", 1)]).unwrap();
    store.publish(vec![generation(&store, "t", 2)]).unwrap();
    let unpublished = generation(&store, "t", 3);
    let collected = store.collect(Retention::None).unwrap();
    assert_eq!((collected.removed, collected.pinned), (0, 1));
    assert_eq!(generation_of(&old, "t"), 1);

    drop(old);
    assert_eq!(store.collect(Retention::None).unwrap().removed, 1);
    assert_eq!(generation_of(&store.publish(vec![unpublished]).unwrap(), "t"), 3);
}

#[test]
fn publishing_merges_into_the_latest_manifest() {
    let (_folder, store) = new_store();
    let slow = generation(&store, "slow", 1);
    store.publish(vec![generation(&store, "quick", 2)]).unwrap();
    assert_eq!(store.publish(vec![slow]).unwrap().manifest().tables.len(), 2);
    assert!(store.publish(vec![generation(&store, "SLOW", 1)]).is_err());
}

#[test]
fn the_current_link_follows_loads_and_drops_and_a_column_outlives_its_files() {
    let (_folder, store) = new_store();
    let link = store.path().join("current/t.arrow");
    store.publish(vec![generation(&store, "t", 1)]).unwrap();
    let table = store.publish(vec![generation(&store, "t", 2)]).unwrap().table("t").unwrap();
    assert_eq!(link.canonicalize().unwrap(), table.path().canonicalize().unwrap());
    assert_eq!(store.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let column = table.stored().column(0).clone();
    drop(table);
    store.drop_tables(&["t"]).unwrap();
    assert_eq!(store.collect(Retention::None).unwrap().removed, 2);
    assert!(!link.is_symlink());
    assert_eq!(column.as_primitive::<Int64Type>().value(0), 2);
}
