//! What a plan does with the events' columns.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use super::provider::{EventsProvider, provider_of, scanned_columns};

pub(super) fn event_scans(plan: &LogicalPlan) -> Vec<(EventsProvider, Vec<usize>)> {
    let mut scans = Vec::new();
    let _ = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            scans.extend(provider_of::<EventsProvider>(scan).map(|provider| (provider, scanned_columns(scan))));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    scans
}

/// The event columns of a guessed type that are joined to text. As numbers, `501` would match `00501`.
pub(super) fn joined_to_text(plan: &LogicalPlan) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let _ = plan.apply_with_subqueries(|node| {
        let LogicalPlan::Join(join) = node else { return Ok(TreeNodeRecursion::Continue) };
        for sides in join.on.iter().filter_map(|(left, right)| origin(left, &join.left).zip(origin(right, &join.right)))
        {
            for ((scan, position), (other, other_position)) in [sides, (sides.1, sides.0)] {
                let is_guessed = |provider: EventsProvider| provider.events.is_guessed(scanned_columns(scan)[position]);
                if provider_of(scan).is_some_and(is_guessed)
                    && other.projected_schema.field(other_position).data_type() == &DataType::Utf8
                {
                    names.insert(scan.projected_schema.field(position).name().clone());
                }
            }
        }
        Ok(TreeNodeRecursion::Continue)
    });
    names
}

/// The scan, and the position in it, of the column that an expression over `plan` merely renames or casts.
fn origin<'a>(expression: &Expr, plan: &'a LogicalPlan) -> Option<(&'a TableScan, usize)> {
    let column = match expression {
        Expr::Alias(alias) => return origin(&alias.expr, plan),
        // Coercion never casts to text, so such a cast is the user's own way of saying what is meant.
        Expr::Cast(cast) if cast.field.data_type() != &DataType::Utf8 => return origin(&cast.expr, plan),
        Expr::Column(column) => column,
        _ => return None,
    };
    let position = plan.schema().maybe_index_of_column(column)?;
    match plan {
        LogicalPlan::TableScan(scan) => Some((scan, position)),
        LogicalPlan::Projection(projection) => origin(&projection.expr[position], &projection.input),
        LogicalPlan::SubqueryAlias(alias) => {
            origin(&alias.input.schema().qualified_field(position).into(), &alias.input)
        }
        _ => plan.inputs().into_iter().find_map(|input| origin(expression, input)),
    }
}
