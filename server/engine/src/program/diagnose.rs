//! Names the likely causes of a lookup's misses, by trying remedies on a sample of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, concat};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use arrow::util::display::array_value_to_string;
use refmap_ingest::BATCH_ROWS;
use refmap_schemas::Normalization::{self, *};
use refmap_schemas::report::StageCounts;
use refmap_schemas::{AsOf, Direction, IndexKind};
use refmap_store::{Search, Table, convert_probe, normalize, plain_type};

use crate::Result;

/// Trying other spellings reads all of a table's keys. Past this many, that needs a reason.
const SMALL_TABLE_ROWS: usize = 20_000;
const MAX_MISSED_KEYS: usize = 10;

const SPELLINGS: [(&[Normalization], &str); 5] = [
    (&[Trim], "after trimming"),
    (&[Case], "ignoring case"),
    (&[Zeros], "with leading zeros restored or removed"),
    (&[Nfkc], "with Unicode forms unified"),
    (&[Trim, Case], "after trimming and ignoring case"),
];
const EVERY_RULE: [Normalization; 4] = [Trim, Case, Zeros, Nfkc];

#[derive(Clone, Copy, Debug, Default)]
pub struct Diagnosis {
    /// Try other spellings even in a large table that few rows missed.
    pub is_thorough: bool,
    /// Report the commonest missed keys, which are often personal data.
    pub shows_keys: bool,
}

/// The causes, and the commonest missed keys.
type Findings = (Vec<String>, Vec<(String, u64)>);

pub(super) fn diagnose(
    table: &Table,
    samples: &[Vec<ArrayRef>],
    counts: &StageCounts,
    diagnosis: Diagnosis,
) -> Result<Findings> {
    let (Some(first), Some(definition)) = (samples.first(), table.definition()) else { return Ok(Findings::default()) };
    let join = |part: usize| {
        let plain = samples.iter().map(|sample| cast(&sample[part], &plain_type(sample[part].data_type())));
        concat(&plain.collect::<Result<Vec<_>, _>>()?.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    };
    let parts = (0..first.len()).map(join).collect::<Result<Vec<_>, _>>()?;
    let mut causes = Causes { of_probe: vec![None; parts[0].len()] };

    // A probe that an index finds here was ruled out by a further condition of a join.
    let found = table.find(&parts)?;
    causes.note(hits(&found.rows), "have a row that fails the join's other conditions");
    let wanted = if definition.kind() == IndexKind::Cidr { "addresses" } else { "values of the index's type" };
    causes.note(found.invalid, &format!("are not {wanted}"));
    let keyed = table.probe_key(&parts)?;
    let has_key: Vec<usize> = keyed.as_ref().map_or_else(|| (0..parts[0].len()).collect(), hits);
    let exists = if keyed.is_some() { "have a key that exists, but" } else { "miss because" };
    if definition.kind() == IndexKind::AsOf {
        let AsOf { direction, .. } = table.search().asof;
        let unlimited = table.searching(Search { asof: AsOf { direction, within: None }, ..table.search() })?;
        causes.note(hits(&unlimited.probe(&parts)?), "would match a row that is further away than `within`");
        let column = definition.asof.as_deref().unwrap_or_default();
        let side = if direction == Direction::Forward { "last" } else { "first" };
        let when = if direction == Direction::Forward { "earlier" } else { "later" };
        causes.note(has_key, &format!("{exists} the {side} `{column}` is {when}"));
    } else if keyed.is_some() {
        causes.note(has_key, &format!("{exists} no {} under it holds the value", table.index_method()));
    }

    let misses_many = 5 * counts.missed >= counts.rows - counts.skipped;
    if diagnosis.is_thorough || misses_many || table.num_rows() <= SMALL_TABLE_ROWS {
        try_spellings(table, &parts, &mut causes)?;
    }
    Ok((causes.summarize(), if diagnosis.shows_keys { commonest(&parts)? } else { Vec::new() }))
}

fn hits(rows: &UInt32Array) -> Vec<usize> {
    (0..rows.len()).filter(|&row| rows.is_valid(row)).collect()
}

struct Causes {
    of_probe: Vec<Option<String>>,
}

impl Causes {
    /// The first cause noted for a probe stands.
    fn note(&mut self, probes: impl IntoIterator<Item = usize>, cause: &str) {
        probes.into_iter().for_each(|probe| _ = self.of_probe[probe].get_or_insert_with(|| cause.into()));
    }

    fn summarize(&self) -> Vec<String> {
        let shares = by_frequency(self.of_probe.iter().flatten().cloned()).into_iter();
        let shares = shares.map(|(cause, probes)| (cause, 100 * probes / self.of_probe.len() as u64));
        shares.filter(|(_, share)| *share > 0).map(|(cause, share)| format!("{share}% of misses {cause}")).collect()
    }
}

fn by_frequency(values: impl Iterator<Item = String>) -> Vec<(String, u64)> {
    let mut counts = BTreeMap::<String, u64>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}

fn commonest(parts: &[ArrayRef]) -> Result<Vec<(String, u64)>> {
    let show = |row| parts.iter().map(|part| array_value_to_string(part, row)).collect::<Result<Vec<_>, _>>();
    let keys = (0..parts[0].len()).map(|row| Ok(show(row)?.join(", "))).collect::<Result<Vec<_>>>()?;
    Ok(by_frequency(keys.into_iter()).into_iter().take(MAX_MISSED_KEYS).collect())
}

/// Either side may be the untidy one, so both are normalized, as `normalize` on the table would do.
fn try_spellings(table: &Table, parts: &[ArrayRef], causes: &mut Causes) -> Result<()> {
    let (key, declared) = (table.key_columns(), table.definition().map_or(&[][..], |index| &index.normalize));
    if !(0..key.len()).any(|part| table.wants_text(part)) {
        return Ok(());
    }
    let types: Vec<&DataType> = key.iter().map(|&column| table.schema().field(column).data_type()).collect();
    let converter = RowConverter::new(types.iter().map(|&data_type| SortField::new(data_type.clone())).collect())?;
    let spell = |parts: &[ArrayRef], rules: &[Normalization]| -> Result<Rows> {
        let rules = [declared, rules].concat();
        let spell = |(part, data_type): (&ArrayRef, &&DataType)| {
            Ok(cast(&normalize(&convert_probe(part, data_type)?, &rules)?, data_type)?)
        };
        Ok(converter.convert_columns(&parts.iter().zip(&types).map(spell).collect::<Result<Vec<_>>>()?)?)
    };
    // One pass finds the few rows that any remedy could reach.
    let loosest = spell(parts, &EVERY_RULE)?;
    let wanted: HashSet<_, foldhash::fast::FixedState> = loosest.iter().collect();
    let mut near = Vec::new();
    for start in (0..table.num_rows() as u32).step_by(BATCH_ROWS) {
        let rows = UInt32Array::from_iter_values(start..(table.num_rows() as u32).min(start + BATCH_ROWS as u32));
        let keys = key.iter().map(|&column| table.gather(column, &rows)).collect::<Result<Vec<_>, _>>()?;
        near.extend(
            (start..).zip(&spell(&keys, &EVERY_RULE)?).filter(|(_, key)| wanted.contains(key)).map(|(row, _)| row),
        );
    }
    let near = UInt32Array::from(near);
    let near = key.iter().map(|&column| table.gather(column, &near)).collect::<Result<Vec<_>, _>>()?;
    for (rules, remedy) in SPELLINGS.into_iter().chain([(&EVERY_RULE[..], "however they are spelled")]) {
        let (stored, probes) = (spell(&near, rules)?, spell(parts, rules)?);
        let stored: HashSet<_> = stored.iter().collect();
        let setting = serde_json::to_string(&[declared, rules].concat()).map_err(std::io::Error::other)?;
        let outcome = if parts.len() > key.len() { "find their key" } else { "match" };
        let cause = format!("would {outcome} {remedy}: give the table `normalize = {}`", setting.replace(',', ", "));
        causes.note((0..probes.num_rows()).filter(|&probe| stored.contains(&probes.row(probe))), &cause);
    }
    let is_decimal = |probe: usize| {
        let mut texts = parts[..key.len()].iter().filter_map(|part| part.as_string_opt::<i32>());
        texts.any(|text| text.value(probe).strip_suffix(".0").is_some_and(|whole| whole.parse::<i64>().is_ok()))
    };
    causes.note(
        (0..parts[0].len()).filter(|&probe| is_decimal(probe)),
        "end in `.0`, as codes do that were saved as floats",
    );
    Ok(())
}
