//! Every kind of index against a plain map, with and without forced collisions.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit, UInt32Type, i256};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use refmap_schemas::{Duplicates, IndexSpec, TableSpec};

use super::Tuning;
use super::header::Header;
use crate::{Error, Store, Table, TableWriter};

/// Turns small numbers into distinct values of one key type.
#[derive(Clone, Debug)]
enum Part {
    Integer(DataType, i64),
    Decimal,
    WideDecimal,
    Boolean,
    /// Text of up to about this many bytes.
    Text(usize),
    Binary,
    FixedBinary,
}

impl Part {
    fn normalize(&self, id: i8) -> i8 {
        if matches!(self, Self::Boolean) { id & 1 } else { id }
    }

    fn array(&self, ids: impl Iterator<Item = Option<i8>>) -> ArrayRef {
        let each = ids.map(|id| id.map(|id| self.normalize(id)));
        match self {
            Self::Integer(data_type, stride) => {
                let wide: Int64Array = each.map(|id| Some(i64::from(id?).wrapping_mul(*stride))).collect();
                let physical = match data_type.primitive_width() {
                    Some(1) => DataType::Int8,
                    Some(2) => DataType::Int16,
                    Some(4) => DataType::Int32,
                    _ => DataType::Int64,
                };
                let bits = cast(&wide, &physical).unwrap().to_data().into_builder();
                make_array(bits.data_type(data_type.clone()).build().unwrap())
            }
            Self::Decimal => Arc::new(each.map(|id| Some(i128::from(id?) << 70)).collect::<Decimal128Array>()),
            Self::WideDecimal => Arc::new(each.map(|id| Some(i256::from(id?))).collect::<Decimal256Array>()),
            Self::Boolean => Arc::new(each.map(|id| Some(id? == 1)).collect::<BooleanArray>()),
            Self::Text(bytes) => {
                let text = |id: i8| format!("{}{id}", "é".repeat(id as u8 as usize % (bytes / 2 + 1)));
                Arc::new(
                    each.map(|id| id.map(|id| if id == 0 { String::new() } else { text(id) })).collect::<StringArray>(),
                )
            }
            // These differ only in how many zeros they end with, which padding must not hide.
            Self::Binary => Arc::new(
                each.map(|id| Some([vec![id? as u8 / 8], vec![0; id? as usize % 8]].concat())).collect::<BinaryArray>(),
            ),
            Self::FixedBinary => Arc::new(
                FixedSizeBinaryArray::try_from_sparse_iter_with_size(each.map(|id| Some([7, id? as u8, 0])), 3)
                    .unwrap(),
            ),
        }
    }
}

fn part() -> impl Strategy<Value = Part> {
    use DataType::*;
    let integers = [
        (Int8, 1),
        (UInt8, 1),
        (Int16, 200),
        (UInt16, 3),
        (Int32, 1),
        (UInt32, 16_000_000),
        (Int64, 2),
        (Int64, i64::MAX / 127),
        (UInt64, 0x9E37_79B9_7F4A_7C15_u64 as i64),
        (Date32, 30),
        (Time64(TimeUnit::Microsecond), 1_000_000),
        (Timestamp(TimeUnit::Nanosecond, Some("UTC".into())), 1 << 50),
    ];
    let others = [Part::Decimal, Part::WideDecimal, Part::Boolean, Part::Binary, Part::FixedBinary];
    let all = integers.map(|(data_type, stride)| Part::Integer(data_type, stride)).into_iter();
    prop::sample::select(all.chain([0, 5, 14, 22, 90].map(Part::Text)).chain(others).collect::<Vec<_>>())
}

fn tuning() -> impl Strategy<Value = Tuning> {
    let sizes = prop::option::of(prop::sample::select(vec![1, 16, 64]));
    let fingerprints = prop::sample::select(vec![(224, 64), (224, 64), (0, 0), (0, 2)]);
    (any::<u64>(), sizes, fingerprints, prop::sample::select(vec![4, 1 << 15])).prop_map(
        |(seed, home_slots, (max_packed_bits, fingerprint_bits), region_slots)| Tuning {
            seed,
            max_packed_bits,
            fingerprint_bits,
            home_slots,
            region_slots,
        },
    )
}

type Row = [Option<i8>; 3];

fn rows() -> impl Strategy<Value = Vec<Row>> {
    let id = || prop::option::weighted(0.93, prop_oneof![0..4i8, any::<i8>()]);
    prop::collection::vec([id(), id(), id()], 0..80)
}

fn columns(parts: &[Part], rows: &[Row]) -> Vec<ArrayRef> {
    parts.iter().enumerate().map(|(position, part)| part.array(rows.iter().map(|row| row[position]))).collect()
}

/// Loads the key's columns, and a last one that holds each row's original position.
fn load(store: &Store, key: Vec<ArrayRef>, tuning: Tuning, duplicates: Duplicates) -> crate::Result<Arc<Table>> {
    let names: Vec<String> = (0..key.len()).map(|part| format!("k{part}")).collect();
    let positions: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..key[0].len() as u32));
    let batch = RecordBatch::try_from_iter(names.iter().cloned().zip(key).chain([("position".into(), positions)]))?;
    let definition = TableSpec::indexed(IndexSpec { duplicates, ..IndexSpec::on(names) });
    let mut writer = TableWriter::new(store, "t".parse()?, batch.schema_ref(), &definition)?;
    writer.tuning = tuning;
    writer.append(&batch)?;

    store.publish(vec![writer.seal(Default::default())?])?.table("t")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_index_agrees_with_a_map(
        parts in prop::collection::vec(part(), 1..=3),
        stored in rows(),
        strangers in rows(),
        tuning in tuning(),
        duplicates in prop::sample::select(vec![Duplicates::First, Duplicates::First, Duplicates::Last, Duplicates::Fail]),
    ) {
        let key = |row: &Row| parts.iter().zip(row).map(|(part, id)| Some(part.normalize((*id)?))).collect::<Option<Vec<_>>>();
        let (mut model, mut repeats) = (HashMap::new(), Vec::new());
        for (position, key) in stored.iter().enumerate().filter_map(|(position, row)| Some((position, key(row)?))) {
            let kept = model.entry(key).or_insert(position);
            repeats.extend((*kept != position).then_some((*kept, position)));
            *kept = if duplicates == Duplicates::Last { position } else { *kept };
        }

        let folder = tempfile::tempdir().unwrap();
        let loaded = load(&Store::open(folder.path()).unwrap(), columns(&parts, &stored), tuning, duplicates);
        if duplicates == Duplicates::Fail && !repeats.is_empty() {
            let Err(Error::Unindexable { rows, .. }) = loaded else { panic!("the repeat was not refused") };
            prop_assert_eq!((rows[0], rows[1]), repeats[0]);
            return Ok(());
        }
        let table = loaded.unwrap();
        prop_assert_eq!(table.num_rows(), stored.len() - repeats.len());

        let probes = [&strangers[..], &stored[..]].concat();
        let skipped = probes.len().min(3);
        let sliced: Vec<_> = columns(&parts, &probes).iter().map(|part| part.slice(skipped, probes.len() - skipped)).collect();
        let found = table.gather(parts.len(), &table.probe(&sliced).unwrap()).unwrap();
        let expected: Vec<_> = probes[skipped..].iter().map(|row| model.get(&key(row)?).map(|&position| position as u32)).collect();
        prop_assert_eq!(found.as_primitive::<UInt32Type>().iter().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_table_past_every_buffer_finds_each_key() {
    let folder = tempfile::tempdir().unwrap();
    let keys = |range: std::ops::Range<u64>| -> Vec<ArrayRef> {
        vec![Arc::new(StringArray::from_iter_values(
            range.map(|n| format!("account-{}", n.wrapping_mul(0x9E37_79B9_7F4A_7C15))),
        ))]
    };
    let store = Store::open(folder.path()).unwrap();
    let table = load(&store, keys(0..700_000), Tuning::with_random_seed().unwrap(), Duplicates::Fail).unwrap();
    let expected: UInt32Array = (0..800_000).map(|row| (row < 700_000).then_some(row)).collect();
    assert!(table.probe(&keys(0..800_000)).unwrap() == expected);
}

/// The vectors of `FORMAT.md`, which were computed from its text by a separate implementation.
#[test]
fn keys_pack_and_hash_as_the_format_says() {
    fn encode<const WORDS: usize>(key: Vec<ArrayRef>) -> ([u64; WORDS], u64) {
        let folder = tempfile::tempdir().unwrap();
        let tuning = Tuning { seed: 42, ..Tuning::with_random_seed().unwrap() };
        let table = load(&Store::open(folder.path()).unwrap(), key.clone(), tuning, Duplicates::Fail).unwrap();
        let encoding = Header::parse(&std::fs::read(table.path().with_file_name("0.index")).unwrap()).unwrap().encoding;
        assert_eq!(encoding.words(), WORDS);
        let packed = encoding.pack(&super::key::Keys::new(&key)).keys[0];
        (packed, encoding.hash(&packed))
    }
    assert_eq!(encode(vec![create_array!(Int64, [1_000_000_000_000, -5])]), ([0xe8d4a51005, 0x0], 0x44f1a16e1beea622));
    assert_eq!(
        encode(vec![create_array!(Int32, [7, 2]), create_array!(Utf8, ["Zürich-Nord", "Bern"])]),
        ([0x6b431b4b95e61ad5, 0x4323937a71, 0x0], 0xd5f5575c143ceba9)
    );
    assert_eq!(
        encode(vec![create_array!(Utf8, ["123e4567-e89b-12d3-a456-426614174000"])]),
        ([0xb1695a92ce4b88ba, 0x0], 0x93bbeb52a19ac91e)
    );
}
