use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use arrow::array::{create_array, record_batch};
use refmap_store::{Error, Store};

use crate::{load, new_store};

fn replace(path: &Path, bytes: &[u8]) {
    std::fs::remove_file(path).unwrap();
    std::fs::write(path, bytes).unwrap();
}

fn read_everything(store: &Store) -> refmap_store::Result<()> {
    let table = store.table("t")?;
    let rows = table.probe(&[create_array!(Utf8, ["alpha", "béta", "gamma", "none"])])?;
    for batch in table.gather_batches(&[0, 1], &rows)? {
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    }
    Ok(())
}

#[test]
fn a_damaged_file_gives_an_error_or_valid_arrays_and_never_a_crash() {
    let (_folder, store) = new_store();
    let batch = record_batch!(("k", Utf8, ["alpha", "béta", "gamma"]), ("v", Int64, [Some(1), None, Some(3)])).unwrap();
    let data = load(&store, &[batch], &["k"]).path();
    for path in [data.clone(), data.with_file_name("0.index")] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o222, 0, "published files are read-only");
        let whole = std::fs::read(&path).unwrap();
        let mut refused = 0;
        for position in 0..whole.len() {
            replace(&path, &whole[..position]);
            assert!(matches!(read_everything(&store), Err(Error::Damaged { .. })));
            let mut flipped = whole.clone();
            flipped[position] ^= 0x81;
            replace(&path, &flipped);
            refused += usize::from(read_everything(&store).is_err());
        }
        assert!(refused > whole.len() / 2, "most of a small file is metadata, which is checksummed");
        replace(&path, &whole);
    }
    read_everything(&store).unwrap();
}

#[test]
fn a_later_format_is_refused_by_name() {
    let (_folder, store) = new_store();
    load(&store, &[record_batch!(("k", Int64, [1])).unwrap()], &["k"]);
    std::fs::write(store.path().join("manifest.json"), r#"{"format": 99, "tables": []}"#).unwrap();
    assert!(matches!(store.snapshot(), Err(Error::UnknownFormat { found: 99, .. })));
}
