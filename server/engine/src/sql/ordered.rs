//! Recognizes the as-of and range joins that an ordered index answers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{AsOfMatch, BinaryExpr, Cast, Expr, ExprSchemable, Operator};
use refmap_schemas::{AsOf, Direction, IndexKind, Overlaps};
use refmap_store::{Search, Table};

use super::conditions::is_self_contained;
use super::indexed::IndexedJoin;

/// Completes an ASOF JOIN whose key has been matched.
pub(super) fn match_asof(join: &mut IndexedJoin<'_>, condition: &AsOfMatch) -> Result<(), String> {
    let (table, AsOfMatch { left, op, right }) = (&join.side.table, condition);
    let column = table.indexed_columns().last().copied().filter(|&column| join.table_column(right) == Some(column));
    if column.is_none() || table.definition().is_none_or(|index| index.kind() != IndexKind::AsOf) {
        return Err(format!("`{}` has no as-of index on `{right}`", table.name()));
    }
    if !join.conditions.is_empty() || !join.side.conditions.is_empty() || !is_self_contained(left) {
        return Err("its other conditions change which row is the nearest".into());
    }
    if table.has_many() || left.get_type(join.probing.schema()).is_ok_and(|probe| probe.is_floating()) {
        return Err("SQL has its own order for ties and for NaN".into());
    }
    let direction = if matches!(op, Operator::Gt | Operator::GtEq) { Direction::Backward } else { Direction::Forward };
    let is_strict = matches!(op, Operator::Gt | Operator::Lt);
    search_by(join, left.clone(), Search { is_strict, ..AsOf { direction, within: None }.into() })
}

/// Completes a join whose conditions hold one value between the ends of a range.
pub(super) fn match_range(join: &mut IndexedJoin<'_>) -> Result<(), String> {
    let table = join.side.table.clone();
    let (Some(definition), &[.., low, high]) = (table.definition(), table.indexed_columns()) else {
        unreachable!("a range index has two ends")
    };
    if definition.overlaps != Overlaps::Fail {
        return Err(format!("the ranges of `{}` may overlap, and its index keeps only the winner", table.name()));
    }
    let [has_low, has_high] = definition.bounds.includes();
    let limits = |column, side, is_included: bool| {
        let limit = |(position, condition)| Some((position, Limit::of(join, condition, column, side)?));
        let limits = join.conditions.iter().enumerate().filter_map(limit);
        limits.filter(|(_, limit)| is_included || !limit.is_included).collect::<Vec<_>>()
    };
    let (lows, highs) = (limits(low, Operator::GtEq, has_low), limits(high, Operator::LtEq, has_high));
    let mut pairs = lows.iter().flat_map(|low| highs.iter().map(move |high| (low, high)));
    let Some((above, below)) = pairs.find(|((_, low), (_, high))| low.value == high.value) else {
        let [from, to] = definition.range.as_ref().expect("this is a range index");
        let [at_least, at_most] = [if has_low { ">=" } else { ">" }, if has_high { "<=" } else { "<" }];
        return Err(format!("the index of `{}` answers `x {at_least} {from} AND x {at_most} {to}`", table.name()));
    };
    // The index has then checked the condition itself.
    let is_implied = |&((_, limit), column, is_included): &(&(usize, Limit), usize, bool)| {
        limit.is_included == is_included
            && (limit.may_be_open || table.stored().column(column).logical_null_count() == 0)
    };
    let implied: Vec<usize> = [(above, low, has_low), (below, high, has_high)]
        .into_iter()
        .filter(is_implied)
        .map(|((at, _), ..)| *at)
        .collect();
    let mut positions = 0..;
    join.conditions.retain(|_| positions.next().is_some_and(|position| !implied.contains(&position)));
    search_by(join, above.1.value.clone(), Search::default())
}

/// A condition that holds a value of the probing side on one side of a column.
struct Limit {
    value: Expr,
    is_included: bool,
    /// It also holds where the column is null.
    may_be_open: bool,
}

impl Limit {
    /// `side` is `>=` or `<=`, with the value on its left.
    fn of(join: &IndexedJoin<'_>, condition: &Expr, column: usize, side: Operator) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        let is_column = |expression: &Expr| match expression {
            Expr::Cast(Cast { expr, field })
                if field.data_type() == &DataType::Float64 && join.table_column(expr) == Some(column) =>
            {
                floats_hold(join.side.table.stored().column(column))
            }
            _ => join.table_column(expression) == Some(column),
        };
        let (value, op) = match (&**left, op, &**right) {
            (Expr::IsNull(end), Operator::Or, limit) | (limit, Operator::Or, Expr::IsNull(end)) if is_column(end) => {
                let limit = Self::of(join, limit, column, side).filter(|_| !has_endless_row(&join.side.table))?;
                return Some(Self { may_be_open: true, ..limit });
            }
            (value, op, end) if is_column(end) => (value, *op),
            (end, op, value) if is_column(end) => (value, op.swap()?),
            _ => return None,
        };
        let strictly = if side == Operator::GtEq { Operator::Gt } else { Operator::Lt };
        let is_of_probing_side = value.column_refs().iter().all(|column| join.probing.schema().has_column(column));
        let is_usable = is_of_probing_side && !value.is_volatile() && (op == side || op == strictly);
        is_usable.then(|| Self { value: value.clone(), is_included: op == side, may_be_open: false })
    }
}

/// Whether SQL changes none of these when it compares them with floats.
fn floats_hold(ends: &ArrayRef) -> bool {
    let is_small = |end: &i64| end.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS;
    match ends.as_primitive_opt::<Int64Type>() {
        Some(integers) => integers.values().iter().all(is_small),
        None => {
            ends.data_type().is_floating() || (ends.data_type().is_integer() && ends.data_type() != &DataType::UInt64)
        }
    }
}

/// Even a null value lies within a range that is open at both ends, and the index would not find it.
fn has_endless_row(table: &Table) -> bool {
    let mut ends = table.indexed_columns().iter().rev().map(|&end| table.stored().column(end).logical_nulls());
    let both = ends.next().flatten().zip(ends.next().flatten());
    both.is_some_and(|(high, low)| (high.inner() | low.inner()).count_set_bits() < table.num_rows())
}

fn search_by(join: &mut IndexedJoin<'_>, probe: Expr, search: Search) -> Result<(), String> {
    let table = &join.side.table;
    if table.indexed_columns()[table.key_columns().len()..]
        .iter()
        .any(|&end| table.schema().field(end).data_type().is_string())
    {
        return Err(format!("SQL compares text letter by letter, and the index of `{}` may not", table.name()));
    }
    join.key.push(probe);
    let types = join.key.iter().map(|part| part.get_type(join.probing.schema())).collect::<Result<Vec<_>, _>>();
    table
        .check_probe(&types.map_err(|error| error.to_string())?.iter().collect::<Vec<_>>())
        .map_err(|error| error.to_string())?;
    let searching = table.searching(Search { dates_are_midnight: true, ..search });
    join.side.table = Arc::new(searching.map_err(|error| error.to_string())?);
    Ok(())
}
