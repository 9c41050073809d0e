//! What a condition says about a column, and whether an index would agree with it.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use refmap_store::{Table, plain_type};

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

/// Values of which the column must have one, if the condition is to hold.
pub(super) fn possible_values(condition: &Expr, is_column: &dyn Fn(&Expr) -> bool) -> Option<Vec<ScalarValue>> {
    let literal = |side: &Expr| side.as_literal().cloned();
    match condition {
        _ if is_column(condition) => Some(vec![true.into()]),
        Expr::Not(negated) if is_column(negated) => Some(vec![false.into()]),
        Expr::InList(list) if !list.negated && is_column(&list.expr) => list.list.iter().map(literal).collect(),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Eq if is_column(left) => Some(vec![literal(right)?]),
            Operator::Eq if is_column(right) => Some(vec![literal(left)?]),
            Operator::And => possible_values(left, is_column).or_else(|| possible_values(right, is_column)),
            Operator::Or => Some([possible_values(left, is_column)?, possible_values(right, is_column)?].concat()),
            _ => None,
        },
        _ => None,
    }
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
