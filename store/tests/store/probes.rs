use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use refmap_store::Error;

use crate::{load, new_store, seal};

fn probe(key: ArrayRef, probes: ArrayRef) -> refmap_store::Result<Vec<Option<u32>>> {
    let (_folder, store) = new_store();
    let table = load(&store, &[RecordBatch::try_from_iter([("k", key)]).unwrap()], &["k"]);
    Ok(table.probe(&[probes])?.iter().collect())
}

fn decimals(values: Vec<i128>, scale: i8) -> ArrayRef {
    Arc::new(Decimal128Array::from(values).with_precision_and_scale(10, scale).unwrap())
}

fn typed(text: &[&str], data_type: &str) -> ArrayRef {
    cast(&StringArray::from(text.to_vec()), &data_type.parse().unwrap()).unwrap()
}

#[test]
fn a_number_that_does_not_fit_misses_and_is_never_wrapped_or_rounded() {
    let unsigned = create_array!(UInt64, [1 << 60, (1 << 60) + 1, u64::MAX]);
    assert_eq!(probe(unsigned, create_array!(Int64, [(1 << 60) + 1, -1])).unwrap(), [Some(1), None]);
    assert_eq!(probe(create_array!(Int32, [5]), create_array!(Int64, [(1 << 32) + 5, 5])).unwrap(), [None, Some(0)]);
    assert_eq!(
        probe(create_array!(Int64, [5]), create_array!(Int64, [(1 << 32) + 5, i64::MIN])).unwrap(),
        [None, None]
    );
    assert_eq!(probe(decimals(vec![250], 2), decimals(vec![2500, 2504], 3)).unwrap(), [Some(0), None]);
    let floats = create_array!(Float64, [-0.0, 2.0, 2.5, f64::NAN, 1e300]);
    assert_eq!(probe(create_array!(Int64, [0, 2]), floats).unwrap(), [Some(0), Some(1), None, None, None]);
}

#[test]
fn text_probes_other_keys_by_its_value() {
    let text = create_array!(Utf8, ["01001", "1001.0", "1001.5", "1001x", "", "1.001e3"]);
    assert_eq!(probe(create_array!(Int64, [1001]), text).unwrap(), [Some(0), Some(0), None, None, None, None]);
    assert_eq!(
        probe(decimals(vec![-250], 2), create_array!(Utf8, ["-2.500", "-2.504", "2.5"])).unwrap(),
        [Some(0), None, None]
    );
    let days = create_array!(Utf8, ["9999-12-31", "9999-12-31 00:00:01", "9999-12-31T00:00:00Z"]);
    assert_eq!(probe(typed(&["9999-12-31"], "Date32"), days).unwrap(), [Some(0), None, None]);
    let instants =
        create_array!(Utf8, ["2024-01-01T10:00:00+01:00", "2024-01-01T09:00:00", "2024-01-01T09:00:00.0000001Z"]);
    assert_eq!(
        probe(typed(&["2024-01-01T09:00:00Z"], "Timestamp(ms, \"UTC\")"), instants).unwrap(),
        [Some(0), None, None]
    );
}

#[test]
fn instants_match_across_units_and_zones() {
    let key = typed(&["2024-01-01T09:00:00Z"], "Timestamp(s, \"UTC\")");
    let probes = typed(&["2024-01-01T10:00:00+01:00", "2024-01-01T09:00:00.400Z"], "Timestamp(ns, \"Europe/Paris\")");
    assert_eq!(probe(key, probes).unwrap(), [Some(0), None]);
}

#[test]
fn every_text_layout_probes_alike() {
    let text = StringArray::from(vec![Some("b"), None, Some("a"), Some("b"), Some("c")]);
    for layout in
        [DataType::LargeUtf8, DataType::Utf8View, DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into())]
    {
        let found = probe(create_array!(Utf8, ["a", "b"]), cast(&text, &layout).unwrap()).unwrap();
        assert_eq!(found, [Some(1), None, Some(0), Some(1), None], "{layout}");
    }
}

#[test]
fn null_matches_nothing_not_even_the_zero_beneath_it() {
    let key = create_array!(Int64, [Some(0), None, Some(2), None]);
    assert_eq!(probe(key, create_array!(Int64, [None, Some(0), Some(3)])).unwrap(), [None, Some(0), None]);
}

#[test]
fn ambiguous_probes_and_float_keys_are_refused() {
    let error = probe(create_array!(Utf8, ["7", "07"]), create_array!(Int64, [7])).unwrap_err();
    assert!(error.to_string().contains("CAST(x AS TEXT)"), "{error}");
    let (zoned, naive) = (typed(&["2024-01-01"], "Timestamp(s, \"UTC\")"), typed(&["2024-01-01"], "Timestamp(s)"));
    assert!(matches!(probe(zoned, naive), Err(Error::ProbeType { .. })));
    let floats = record_batch!(("k", Float64, [0.5])).unwrap();
    assert!(matches!(seal(&new_store().1, "t", &[floats], &["k"]), Err(Error::UnusableKey { .. })));
}
