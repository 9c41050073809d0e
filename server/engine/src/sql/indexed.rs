//! A join as a lookup: the stored table on one side, and the index whose key the other side gives.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ident, lit};
use refmap_store::{Table, check_probe_type, describe_type};

use super::conditions::{differs_from_sql, is_self_contained, lossless_column, possible_values};
use super::provider::provider_of;
use super::stored::StoredProvider;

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

impl<'a> IndexedJoin<'a> {
    /// The join, with no index chosen yet.
    pub fn new(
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
    pub fn through_any_index(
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

pub(super) fn table_side(plan: &LogicalPlan) -> Option<TableSide> {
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
