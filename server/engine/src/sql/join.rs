//! Recognizes the joins that an index answers with exactly the rows that a hash join would give.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality};
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{AsOfJoin, Expr, ExprSchemable, Join, JoinType, LogicalPlan, ident, lit};
use refmap_schemas::IndexKind;
use refmap_store::{Table, check_probe_type, describe_type, plain_type};

use super::ordered::{match_asof, match_range};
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
#[derive(Clone)]
pub(super) struct TableSide {
    pub table: Arc<Table>,
    /// Each column of the side, as an expression over the table's own.
    pub columns: Vec<Expr>,
    /// Conditions over the table's own columns, in the order that they apply.
    pub conditions: Vec<Expr>,
}

#[derive(Clone)]
pub(super) struct IndexedJoin<'a> {
    pub probing: &'a LogicalPlan,
    pub side: TableSide,
    pub side_schema: &'a DFSchema,
    /// For each part of a probe, an expression over the probing side.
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

/// The join as a lookup, or why no index answers it. None if the node is no join.
pub(super) fn match_join(plan: &LogicalPlan) -> Option<Result<IndexedJoin<'_>, String>> {
    match plan {
        LogicalPlan::Join(join) => Some(match_plain_join(join)),
        LogicalPlan::AsOfJoin(AsOfJoin { left, right, on, match_condition, .. }) => {
            let pairs: Vec<_> = on.iter().map(|(left, right)| (left, right)).collect();
            let candidate = IndexedJoin::new(left, right, None, Keep::All, Adds::TableAfter);
            Some(candidate.and_then(|join| join.through_any_index(&pairs, |join| match_asof(join, match_condition))))
        }
        _ => None,
    }
}

fn match_plain_join(join: &Join) -> Result<IndexedJoin<'_>, String> {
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
    let candidate = IndexedJoin::new(probing, looked_up, join.filter.as_ref(), keep, adds)?;
    if join.null_equality != NullEquality::NullEqualsNothing {
        return Err("it matches null with null, and an index holds no null keys".into());
    }
    let pairs: Vec<(&Expr, &Expr)> =
        join.on.iter().map(|(left, right)| if is_right { (left, right) } else { (right, left) }).collect();
    candidate.through_any_index(&pairs, |join| {
        let (table, kind) = (join.side.table.clone(), join.side.table.definition().map(|index| index.kind()));
        match kind {
            Some(IndexKind::Equality) => {}
            Some(IndexKind::Range) => match_range(join)?,
            Some(IndexKind::AsOf) => {
                return Err(format!("`{}` has an as-of index, which ASOF JOIN uses", table.name()));
            }
            _ => {
                return Err(format!(
                    "only `lookup('{}', ...)` uses its {} index",
                    table.address(),
                    table.index_method()
                ));
            }
        }
        let is_unconditional = join.conditions.is_empty() && join.side.conditions.is_empty();
        if table.has_many() && !is_unconditional && !(keep == Keep::Matched && adds != Adds::Nothing) {
            return Err(format!("`{}` has many rows a key, and only an inner join can test each", table.name()));
        }
        let has_null_key = table.key_columns().iter().any(|&column| table.stored().column(column).null_count() > 0);
        let is_plain = !has_null_key && table.num_rows() > 0 && join.key.len() == 1 && is_unconditional;
        if keep == Keep::UnmatchedAndNotNull && !(is_plain && kind == Some(IndexKind::Equality)) {
            return Err("NOT IN depends on whether its subquery is empty or has a null; NOT EXISTS does not".into());
        }
        Ok(())
    })
}

/// Why an index does not hold the very rows that SQL's `=` would find, if it does not.
pub(super) fn differs_from_sql(table: &Table) -> Option<String> {
    let (definition, address) = (table.definition()?, table.address());
    if !definition.normalize.is_empty() {
        return Some(format!(
            "`=` is exact, and the index of `{address}` is normalized; `lookup('{address}', ...)` uses it"
        ));
    }
    table.hides_rows().then(|| format!("the index `{address}` leaves duplicates out"))
}

impl<'a> IndexedJoin<'a> {
    /// The join, with no index chosen yet.
    fn new(
        probing: &'a LogicalPlan,
        looked_up: &'a LogicalPlan,
        filter: Option<&Expr>,
        keep: Keep,
        adds: Adds,
    ) -> Result<Self, String> {
        let side = table_side(looked_up).ok_or("the side to look rows up in is not just a stored table")?;
        let conditions = filter.into_iter().flat_map(split_conjunction).cloned().collect();
        Ok(Self { probing, side, side_schema: looked_up.schema(), key: Vec::new(), conditions, keep, adds })
    }

    /// The first index whose key `pairs` equate, and that `complete` accepts. Each pair is a probe and a column.
    fn through_any_index(
        &self,
        pairs: &[(&Expr, &Expr)],
        complete: impl Fn(&mut Self) -> Result<(), String>,
    ) -> Result<Self, String> {
        if !pairs.iter().flat_map(|(probe, key)| [*probe, *key]).chain(&self.conditions).all(is_self_contained) {
            return Err("its condition holds a subquery".into());
        }
        let attempts = self.side.table.through_each_index().map(|table| {
            differs_from_sql(&table).map_or(Ok(()), Err)?;
            let mut join = self.clone();
            join.side.table = Arc::new(table);
            join.equate_key(pairs.to_vec())?;
            complete(&mut join).map(|()| join)
        });
        let chosen = attempts.reduce(|first, next| first.or_else(|why| next.map_err(|_| why)));
        chosen.unwrap_or_else(|| Err(format!("`{}` has no key", self.side.table.name())))
    }

    /// The position of the table's column that an expression over the looked-up side is, beneath lossless casts.
    pub fn table_column(&self, expression: &Expr) -> Option<usize> {
        self.side.own_column(&substitute(expression, self.side_schema, &self.side.columns)?)
    }

    fn equate_key(&mut self, mut pairs: Vec<(&Expr, &Expr)>) -> Result<(), String> {
        let table = self.side.table.clone();
        for &column in table.key_columns() {
            let field = table.schema().field(column);
            let is_usable = |probe: &Expr| {
                probe.get_type(self.probing.schema()).is_ok_and(|found| check_probe_type(&found, field).is_ok())
            };
            let equated =
                pairs.iter().position(|(probe, part)| self.table_column(part) == Some(column) && is_usable(probe));
            let constant = || {
                let is_part = |expression: &Expr| self.side.own_column(expression) == Some(column);
                let values = self.side.conditions.iter().find_map(|condition| possible_values(condition, &is_part))?;
                let [value] = &values[..] else { return None };
                Some(lit(value.clone())).filter(is_usable)
            };
            let Some(probe) = equated.map(|position| pairs.remove(position).0.clone()).or_else(constant) else {
                let (name, table) = (field.name(), table.name());
                let mentions = |part: &Expr| {
                    let own = substitute(part, self.side_schema, &self.side.columns);
                    own.is_some_and(|part| part.column_refs().iter().any(|used| &used.name == name))
                };
                return Err(match pairs.iter().find(|(_, part)| mentions(part)) {
                    Some((_, part)) => format!(
                        "it compares `{part}`, and the index of `{table}` holds `{name}` as {}; convert the other side instead",
                        describe_type(field.data_type())
                    ),
                    None => format!("it does not equate `{name}`, which is in the key of `{table}`"),
                });
            };
            self.key.push(probe);
        }
        self.conditions.splice(..0, pairs.into_iter().map(|(probe, part)| probe.clone().eq(part.clone())));
        Ok(())
    }
}

impl TableSide {
    fn own_column(&self, expression: &Expr) -> Option<usize> {
        let schema = self.table.schema();
        let type_of =
            |column: &Column| schema.field_with_name(&column.name).ok().map(|field| field.data_type().clone());
        schema.index_of(&lossless_column(expression, type_of)?.name).ok()
    }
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
