//! Recognizes the joins that an index answers with exactly the rows that a hash join would give.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality};
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, JoinType, LogicalPlan, ident, lit};
use refmap_ingest::plain_type;
use refmap_store::{Table, check_probe_type, describe_type};

use super::point::possible_values;
use super::provider::{StoredProvider, provider_of};

/// Which rows of the probing side a join keeps.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    All,
    Matched,
    Unmatched,
    /// As `NOT IN` does: a null key is not known to be absent.
    UnmatchedAndNotNull,
}

/// What a join adds to the probing side's columns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Adds {
    Nothing,
    TableAfter,
    TableBefore,
    /// Whether the row matched.
    Mark,
}

/// One side of a join that is a stored table, perhaps filtered and projected.
pub(super) struct TableSide {
    pub table: Arc<Table>,
    /// Each column of the side, as an expression over the table's own.
    pub columns: Vec<Expr>,
    /// Conditions over the table's own columns, in the order that they apply.
    pub conditions: Vec<Expr>,
}

pub(super) struct IndexedJoin<'a> {
    pub probing: &'a LogicalPlan,
    pub side: TableSide,
    pub side_schema: &'a DFSchema,
    /// For each part of the key, an expression over the probing side.
    pub key: Vec<Expr>,
    /// The rest of the join's condition, over both sides.
    pub conditions: Vec<Expr>,
    pub keep: Keep,
    pub adds: Adds,
}

/// Subqueries need DataFusion's planner, and so do the expressions that hold one.
pub(super) fn is_self_contained(expression: &Expr) -> bool {
    let needs_planner = |node: &Expr| {
        Ok(matches!(
            node,
            Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::SetComparison(_)
                | Expr::OuterReferenceColumn(..)
        ))
    };
    !expression.exists(needs_planner).unwrap_or(true)
}

/// The join as a lookup, or why no index answers it.
pub(super) fn match_join(join: &Join) -> Result<IndexedJoin<'_>, String> {
    use JoinType::*;
    let look_right = |keep, adds| match_side(join, true, keep, adds);
    let look_left = |keep, adds| match_side(join, false, keep, adds);
    match join.join_type {
        Left => look_right(Keep::All, Adds::TableAfter),
        LeftSemi => look_right(Keep::Matched, Adds::Nothing),
        LeftAnti if join.null_aware => look_right(Keep::UnmatchedAndNotNull, Adds::Nothing),
        LeftAnti => look_right(Keep::Unmatched, Adds::Nothing),
        _ if join.null_aware => Err("its NOT IN can be null as well as true or false".into()),
        LeftMark => look_right(Keep::All, Adds::Mark),
        Right => look_left(Keep::All, Adds::TableBefore),
        RightSemi => look_left(Keep::Matched, Adds::Nothing),
        RightAnti => look_left(Keep::Unmatched, Adds::Nothing),
        RightMark => look_left(Keep::All, Adds::Mark),
        Inner => look_right(Keep::Matched, Adds::TableAfter).or_else(|why| {
            let is_right_a_table = table_side(&join.right).is_some();
            look_left(Keep::Matched, Adds::TableBefore).map_err(|other| if is_right_a_table { why } else { other })
        }),
        Full => Err("a FULL JOIN also needs the table's unmatched rows".into()),
    }
}

fn match_side(join: &Join, is_right: bool, keep: Keep, adds: Adds) -> Result<IndexedJoin<'_>, String> {
    let (probing, looked_up) = if is_right { (&join.left, &join.right) } else { (&join.right, &join.left) };
    let side = table_side(looked_up).ok_or("the side to look rows up in is not just a stored table")?;
    let table = &side.table;
    if table.key_columns().is_empty() {
        return Err(format!("`{}` has no key", table.name()));
    }
    if join.null_equality != NullEquality::NullEqualsNothing {
        return Err("it matches null with null, and an index holds no null keys".into());
    }
    let mut pairs: Vec<(&Expr, &Expr)> =
        join.on.iter().map(|(left, right)| if is_right { (left, right) } else { (right, left) }).collect();
    if !pairs.iter().flat_map(|(probe, key)| [*probe, *key]).chain(&join.filter).all(is_self_contained) {
        return Err("its condition holds a subquery".into());
    }

    let type_of =
        |column: &Column| table.schema().field_with_name(&column.name).ok().map(|field| field.data_type().clone());
    let mut key = Vec::new();
    for &column in table.key_columns() {
        let field = table.schema().field(column);
        let is_part =
            |expression: &Expr| lossless_column(expression, type_of).is_some_and(|found| &found.name == field.name());
        let in_table = |expression: &Expr| substitute(expression, looked_up.schema(), &side.columns);
        let is_usable =
            |probe: &Expr| probe.get_type(probing.schema()).is_ok_and(|found| check_probe_type(&found, field).is_ok());
        let equated = pairs
            .iter()
            .position(|(probe, part)| in_table(part).is_some_and(|part| is_part(&part)) && is_usable(probe));
        let constant = || {
            let [value] = &side.conditions.iter().find_map(|condition| possible_values(condition, &is_part))?[..]
            else {
                return None;
            };
            Some(lit(value.clone())).filter(is_usable)
        };
        let probe = equated.map(|position| pairs.remove(position).0.clone()).or_else(constant);
        key.push(probe.ok_or_else(|| {
            let (name, table) = (field.name(), table.name());
            let mentions = |part: &Expr| in_table(part).is_some_and(|part| part.column_refs().iter().any(|used| &used.name == name));
            match pairs.iter().find(|(_, part)| mentions(part)) {
                Some((_, part)) => format!(
                    "it compares `{part}`, and the index of `{table}` holds `{name}` as {}; convert the other side instead",
                    describe_type(field.data_type())
                ),
                None => format!("it does not equate `{name}`, which is in the key of `{table}`"),
            }
        })?);
    }

    let conditions: Vec<Expr> =
        pairs.into_iter().map(|(probe, part)| probe.clone().eq(part.clone())).chain(join.filter.clone()).collect();
    if keep == Keep::UnmatchedAndNotNull {
        let has_null_key = table.key_columns().iter().any(|&column| table.stored().column(column).null_count() > 0);
        if has_null_key
            || table.num_rows() == 0
            || key.len() > 1
            || !conditions.is_empty()
            || !side.conditions.is_empty()
        {
            return Err("NOT IN depends on whether its subquery is empty or has a null; NOT EXISTS does not".into());
        }
    }
    Ok(IndexedJoin { probing, side_schema: looked_up.schema(), side, key, conditions, keep, adds })
}

fn table_side(plan: &LogicalPlan) -> Option<TableSide> {
    // Projections are inlined, so a long chain of them could grow without bound.
    const MAX_NODES: usize = 10_000;
    let inline = |expression: &Expr, input: &LogicalPlan, side: &TableSide| {
        let is_plain = is_self_contained(expression) && !expression.is_volatile();
        let inlined = substitute(expression, input.schema(), &side.columns).filter(|_| is_plain)?;
        let mut nodes = 0;
        let is_huge = inlined.exists(|_| {
            nodes += 1;
            Ok(nodes > MAX_NODES)
        });
        (!is_huge.ok()?).then_some(inlined)
    };
    match plan {
        LogicalPlan::TableScan(scan) if scan.fetch.is_none() && scan.skip.is_none() => {
            let columns = scan.projected_schema.fields().iter().map(|field| ident(field.name())).collect();
            Some(TableSide { table: provider_of::<StoredProvider>(scan)?.table, columns, conditions: Vec::new() })
        }
        LogicalPlan::SubqueryAlias(alias) => table_side(&alias.input),
        LogicalPlan::Projection(projection) => {
            let side = table_side(&projection.input)?;
            let columns = projection.expr.iter().map(|expression| inline(expression, &projection.input, &side));
            Some(TableSide { columns: columns.collect::<Option<_>>()?, ..side })
        }
        LogicalPlan::Filter(filter) => {
            let mut side = table_side(&filter.input)?;
            side.conditions.push(inline(&filter.predicate, &filter.input, &side)?);
            Some(side)
        }
        _ => None,
    }
}

/// Replaces each column of `schema` with its definition.
fn substitute(expression: &Expr, schema: &DFSchema, definitions: &[Expr]) -> Option<Expr> {
    let substituted = expression.clone().unalias_nested().data.transform_up(|node| match &node {
        Expr::Column(column) => Ok(Transformed::yes(definitions[schema.index_of_column(column)?].clone())),
        _ => Ok(Transformed::no(node)),
    });
    substituted.data().ok()
}

/// The column beneath casts that keep distinct values distinct and equal in meaning.
pub(super) fn lossless_column(
    expression: &Expr,
    type_of: impl Fn(&Column) -> Option<DataType> + Copy,
) -> Option<&Column> {
    match expression {
        Expr::Column(column) => Some(column),
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            let column = lossless_column(expr, type_of)?;
            let from = match &**expr {
                Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => field.data_type().clone(),
                _ => type_of(column)?,
            };
            is_lossless(&plain_type(&from), &plain_type(field.data_type())).then_some(column)
        }
        _ => None,
    }
}

fn is_lossless(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let bits =
        |integer: &DataType| integer.primitive_width().unwrap_or(0) * 8 - usize::from(integer.is_signed_integer());
    // The digits before and after the point.
    let digits = |number: &DataType| match *number {
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => Some((i32::from(precision) - i32::from(scale), scale)),
        _ => number.is_integer().then(|| ((1u128 << bits(number)).ilog10() as i32 + 1, 0)),
    };
    match (from, to) {
        _ if from == to => true,
        _ if from.is_integer() && to.is_integer() => {
            bits(from) <= bits(to) && (to.is_signed_integer() || !from.is_signed_integer())
        }
        (_, Float64) => from.is_integer() && bits(from) <= 32,
        (FixedSizeBinary(_), Binary) | (Date32, Date64 | Timestamp(_, None)) | (Time32(_), Time64(_)) => true,
        (Timestamp(unit, zone), Timestamp(finer, other_zone)) => {
            unit <= finer && zone.is_some() == other_zone.is_some()
        }
        _ => {
            !to.is_integer() && digits(from).zip(digits(to)).is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1)
        }
    }
}
