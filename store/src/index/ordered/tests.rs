//! Every ordered kind against a search of all the rows.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use arrow::array::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use refmap_schemas::*;

use crate::{Error, Search, Store, Table, TableWriter};

pub(super) fn config() -> ProptestConfig {
    ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Loads the columns `k`, `a` and perhaps `b` under a named index, which leaves every row where it is.
fn load(index: IndexSpec, columns: Vec<ArrayRef>) -> crate::Result<Table> {
    let folder = tempfile::tempdir()?;
    let (store, batch) =
        (Store::open(folder.path())?, RecordBatch::try_from_iter(["k", "a", "b"].iter().zip(columns))?);
    let definition = TableSpec { indexes: [("i".parse()?, index)].into(), ..TableSpec::default() };
    let mut writer = TableWriter::new(&store, "t".parse()?, batch.schema_ref(), &definition)?;
    writer.append(&batch)?;
    store.publish(vec![writer.seal(Default::default())?])?.table("t")?.through(Some("i"))
}

fn matches(table: &Table, parts: &[ArrayRef]) -> Vec<Vec<usize>> {
    let rows = table.probe(parts).unwrap();
    table.matches(&rows).unwrap().iter().map(|run| run.iter().map(|&row| row as usize).collect()).collect()
}

/// Of the rows that tie for the best rank, those that the rule keeps.
fn best<R: Ord>(ranks: impl Iterator<Item = Option<R>>, rule: Duplicates) -> Vec<usize> {
    let ranks: Vec<Option<R>> = ranks.collect();
    let Some(least) = ranks.iter().flatten().min() else { return Vec::new() };
    let ties = (0..ranks.len()).filter(|&row| ranks[row].as_ref() == Some(least));
    match rule {
        Duplicates::All => ties.collect(),
        Duplicates::Last => ties.rev().take(1).collect(),
        _ => ties.take(1).collect(),
    }
}

fn maybe<T: std::fmt::Debug>(values: impl Strategy<Value = T>) -> impl Strategy<Value = Option<T>> {
    prop::option::weighted(0.9, values)
}

fn rules() -> impl Strategy<Value = Duplicates> {
    select(vec![Duplicates::First, Duplicates::Last, Duplicates::All])
}

fn keys<T>(rows: &[(Option<i8>, T)]) -> ArrayRef {
    Arc::new(rows.iter().map(|row| row.0).collect::<Int8Array>())
}

/// Numbers of quarters, in types that hold them in different ways. The last spans more than a word.
fn quarters(values: impl Iterator<Item = Option<i64>>, layout: usize) -> ArrayRef {
    let decimals = |values: Decimal128Array, scale| Arc::new(values.with_precision_and_scale(38, scale).unwrap()) as _;
    match layout {
        0 => Arc::new(values.map(|value| Some(value? as i32 / 4)).collect::<Int32Array>()),
        1 => Arc::new(values.map(|value| Some(value? as f64 / 4.0)).collect::<Float64Array>()),
        2 => decimals(values.map(|value| Some(i128::from(value?) * 25)).collect(), 2),
        _ => decimals(values.map(|value| Some(i128::from(value?) * 25 * 10i128.pow(17))).collect(), 19),
    }
}

fn whole() -> impl Strategy<Value = i64> {
    prop_oneof![9 => -30..30i64, 1 => select(vec![-900_000, 900_000])].prop_map(|value| 4 * value)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn as_of_finds_the_nearest_row_on_its_side(
        rows in vec((maybe(0..3i8), maybe(whole())), 0..90),
        probes in vec((maybe(0..4i8), maybe(-130..130i64)), 80),
        (layout, probe_layout, duplicates) in (0..4usize, 1..3usize, rules()),
        direction in select(vec![Direction::Backward, Direction::Forward, Direction::Nearest]),
        (within, is_strict) in (prop::option::of(0..20i64), any::<bool>()),
    ) {
        let index = IndexSpec { asof: Some("a".into()), duplicates, ..IndexSpec::on(["k"]) };
        let table = load(index, vec![keys(&rows), quarters(rows.iter().map(|row| row.1), layout)]).unwrap();
        let asof = AsOf { direction, within: within.map(|within| Tolerance::Number(within as f64 / 4.0)) };
        let table = table.searching(Search { is_strict, ..asof.into() }).unwrap();
        let found = matches(&table, &[keys(&probes), quarters(probes.iter().map(|probe| probe.1), probe_layout)]);
        for (probe, found) in probes.iter().zip(found) {
            let rank = |row: &(Option<i8>, Option<i64>)| {
                let ahead = row.1? - probe.1?;
                let is_on_side = [ahead <= 0, ahead >= 0, true][direction as usize] && !(is_strict && ahead == 0);
                (row.0? == probe.0? && is_on_side && ahead.abs() <= within.unwrap_or(i64::MAX)).then_some((ahead.abs(), ahead))
            };
            prop_assert_eq!(found, best(rows.iter().map(rank), duplicates), "{:?}", probe);
        }
    }

    #[test]
    fn a_range_lookup_finds_the_declared_winner(
        rows in vec((maybe(0..3i8), (maybe(whole()), maybe(0..12i64))), 0..30),
        probes in vec((maybe(0..4i8), maybe(-130..170i64)), 120),
        layouts in (0..4usize, 0..4usize, 1..3usize),
        bounds in select(vec![Bounds::Both, Bounds::Low, Bounds::High]),
        overlaps in select(vec![Overlaps::Fail, Overlaps::Narrowest, Overlaps::First, Overlaps::Last]),
    ) {
        let rows = &rows[..if overlaps == Overlaps::Fail { rows.len() / 4 } else { rows.len() }];
        let ends: Vec<_> = rows.iter().map(|(_, (low, width))| (*low, width.map(|width| low.unwrap_or(0) + 4 * width))).collect();
        let [has_low, has_high] = bounds.includes();
        let holds = |row: usize, key: Option<i8>, value: i64| {
            rows[row].0.is_some() && rows[row].0 == key
                && ends[row].0.is_none_or(|low| value > low || (has_low && value == low))
                && ends[row].1.is_none_or(|high| value < high || (has_high && value == high))
        };
        let duplicates = if overlaps == Overlaps::Last { Duplicates::Last } else { Duplicates::First };
        let index = IndexSpec { range: Some(["a".into(), "b".into()]), bounds, overlaps, duplicates, ..IndexSpec::on(["k"]) };
        let (low, high) = (quarters(ends.iter().map(|ends| ends.0), layouts.0), quarters(ends.iter().map(|ends| ends.1), layouts.1));
        let loaded = load(index, vec![keys(rows), low, high]);
        let samples = || ends.iter().flat_map(|ends| [ends.0, ends.1]).flatten().flat_map(|end| end - 1..=end + 1);
        let overlap = |one, two| ends[one] != ends[two] && samples().any(|at| holds(one, rows[one].0, at) && holds(two, rows[one].0, at));
        if overlaps == Overlaps::Fail && (0..rows.len()).any(|one| (0..one).any(|two| overlap(one, two))) {
            let Err(Error::Unindexable { rows, .. }) = loaded else { panic!("the overlap was not refused") };
            prop_assert!(overlap(rows[0], rows[1]));
            return Ok(());
        }
        let found = matches(&loaded.unwrap(), &[keys(&probes), quarters(probes.iter().map(|probe| probe.1), layouts.2)]);
        for (probe, found) in probes.iter().zip(found) {
            let rank = |row: usize| {
                let (low, high) = ends[row];
                let width = low.zip(high).map_or(i64::MAX, |(low, high)| high - low);
                holds(row, probe.0, probe.1?).then(|| (overlaps == Overlaps::Narrowest).then_some((width, Reverse(low), high.unwrap_or(i64::MAX))))
            };
            prop_assert_eq!(found, best((0..rows.len()).map(rank), duplicates), "{:?}", probe);
        }
    }

    #[test]
    fn cidr_finds_the_longest_network_of_the_family(
        rows in vec((maybe(0..2i8), (address(), 0..=128u32)), 0..60),
        probes in vec((maybe(0..2i8), address()), 120),
        duplicates in rules(),
    ) {
        let network = |&(_, ((is_v6, bits), length)): &(_, ((bool, u128), u32))| {
            let length = if is_v6 { length } else { length / 4 };
            (is_v6, bits & !u128::MAX.unbounded_shr(length), length)
        };
        let text = rows.iter().map(network).map(|(is_v6, bits, length)| Some(format!("{}/{length}", show((is_v6, bits)))));
        let index = IndexSpec { cidr: Some("a".into()), duplicates, ..IndexSpec::on(["k"]) };
        let table = load(index, vec![keys(&rows), Arc::new(text.collect::<StringArray>())]).unwrap();
        let addresses: StringArray = probes.iter().map(|probe| Some(show(probe.1).to_string())).collect();
        for (probe, found) in probes.iter().zip(matches(&table, &[keys(&probes), Arc::new(addresses)])) {
            let rank = |row: &(Option<i8>, _)| {
                let (is_v6, bits, length) = network(row);
                (row.0? == probe.0? && is_v6 == probe.1.0 && (bits ^ probe.1.1).leading_zeros() >= length).then_some(Reverse(length))
            };
            prop_assert_eq!(found, best(rows.iter().map(rank), duplicates), "{:?}", probe);
        }
    }

    #[test]
    fn a_prefix_lookup_finds_the_longest(
        rows in vec((maybe(0..2i8), maybe("\\+?[2-4]{0,4}|2{25,28}[2-4]{0,2}")), 0..60),
        probes in vec((maybe(0..2i8), maybe("\\+?[1-5é]{0,6}|2{24,29}[1-5]{0,4}")), 120),
        duplicates in rules(),
    ) {
        let text = |rows: &[(_, Option<String>)]| Arc::new(rows.iter().map(|row| row.1.clone()).collect::<StringArray>()) as _;
        let index = IndexSpec { prefix: Some("a".into()), duplicates, ..IndexSpec::on(["k"]) };
        let table = load(index, vec![keys(&rows), text(&rows)]).unwrap();
        for (probe, found) in probes.iter().zip(matches(&table, &[keys(&probes), text(&probes)])) {
            let rank = |row: &(Option<i8>, Option<String>)| {
                let (prefix, text) = (row.1.as_ref()?.trim_start_matches('+'), probe.1.as_ref()?.trim_start_matches('+'));
                (row.0? == probe.0? && text.starts_with(prefix)).then_some(Reverse(prefix.len()))
            };
            prop_assert_eq!(found, best(rows.iter().map(rank), duplicates), "{:?}", probe);
        }
    }

    #[test]
    fn text_ranges_compare_as_text(
        cuts in prop::collection::btree_set("[b-d]{1,3}|c{30}[b-d]", 2..20),
        probes in vec("[a-e]{0,4}|c{29,31}[a-e]{0,2}", 120),
    ) {
        let cuts = Vec::from_iter(cuts);
        let end = |end: usize| Arc::new(StringArray::from_iter_values(cuts.chunks_exact(2).map(|ends| &ends[end]))) as _;
        let index = IndexSpec { range: Some(["a".into(), "b".into()]), ..IndexSpec::default() };
        let table = load(index, vec![end(0), end(0), end(1)]).unwrap();
        for (probe, found) in probes.iter().zip(matches(&table, &[Arc::new(StringArray::from(probes.clone()))])) {
            let expected = cuts.chunks_exact(2).position(|ends| (&ends[0]..=&ends[1]).contains(&probe));
            prop_assert_eq!(found, Vec::from_iter(expected), "{}", probe);
        }
    }
}

/// Few bits vary, so that networks nest and hold many of the probes.
fn address() -> impl Strategy<Value = (bool, u128)> {
    const VARYING: u128 = 0xC001_0003_0000_0001_8000_0000_0000_0003;
    (any::<bool>(), any::<u128>(), select(vec![0, 0, !VARYING]))
        .prop_map(|(is_v6, bits, rest)| (is_v6, bits & VARYING | rest))
}

fn show((is_v6, bits): (bool, u128)) -> IpAddr {
    if is_v6 { Ipv6Addr::from_bits(bits).into() } else { Ipv4Addr::from_bits((bits >> 96) as u32).into() }
}
