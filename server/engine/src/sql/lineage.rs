//! What a plan does with the events' columns.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, TableScan};

use super::events::EventsProvider;
use super::provider::{provider_of, scanned_columns};

/// How many definitions to follow for one value. Chains that use each result twice would otherwise explode.
const MAX_STEPS: usize = 2000;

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

/// The columns whose spelling reaches the expression's value: through casts, choices and text functions, but not
/// arithmetic. An integer that is turned into text is left out, since it prints back as it was written.
pub(crate) fn spelled_columns<'a>(expression: &'a Expr, schema: &DFSchema) -> Vec<&'a Column> {
    let type_of = |part: &Expr| part.get_type(schema).unwrap_or(DataType::Null);
    let mut parts: Vec<&Expr> = match expression {
        Expr::Column(column) => return vec![column],
        Expr::Alias(alias) => vec![&alias.expr],
        Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => vec![expr],
        Expr::Case(case) => {
            case.when_then_expr.iter().map(|(_, then)| &**then).chain(case.else_expr.as_deref()).collect()
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => vec![left, right],
        Expr::ScalarFunction(call) if ["coalesce", "nvl", "nullif", "concat", "concat_ws"].contains(&call.name()) => {
            call.args.iter().collect()
        }
        Expr::ScalarFunction(call) => call.args.iter().filter(|argument| type_of(argument).is_string()).collect(),
        _ => Vec::new(),
    };
    if type_of(expression).is_string() {
        parts.retain(|part| type_of(part).is_string() || type_of(part).is_floating());
    }
    parts.into_iter().flat_map(|part| spelled_columns(part, schema)).collect()
}

/// The event columns of a guessed type that are equated with text. As numbers, `501` would match `00501`.
pub(super) fn joined_to_text(plan: &LogicalPlan) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    if !event_scans(plan).iter().any(|(scan, columns)| columns.iter().any(|&column| scan.events.is_guessed(column))) {
        return names;
    }
    let _ = plan.apply_with_subqueries(|node| {
        let (mut pairs, condition) = match node {
            LogicalPlan::Join(join) => {
                (join.on.iter().map(|(left, right)| (left, right)).collect(), join.filter.as_ref())
            }
            LogicalPlan::Filter(filter) => (Vec::new(), Some(&filter.predicate)),
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        condition.into_iter().for_each(|condition| equalities(condition, &mut pairs));
        let inputs = node.inputs();
        for (left, right) in pairs {
            let (left, right) = (origins(left, &inputs), origins(right, &inputs));
            for (ours, theirs) in [(&left, &right), (&right, &left)] {
                let is_guessed = |&&(scan, position): &&(&TableScan, usize)| {
                    provider_of::<EventsProvider>(scan)
                        .is_some_and(|provider| provider.events.is_guessed(scanned_columns(scan)[position]))
                };
                if theirs.iter().any(|(scan, position)| scan.projected_schema.field(*position).data_type().is_string())
                {
                    names.extend(
                        ours.iter()
                            .filter(is_guessed)
                            .map(|(scan, position)| scan.projected_schema.field(*position).name().clone()),
                    );
                }
            }
        }
        Ok(TreeNodeRecursion::Continue)
    });
    names
}

/// The event columns that hold no value, and are cast to numbers. As text, a word such as `N/A` would fail that.
pub(super) fn blank_numbers(plan: &LogicalPlan) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let is_blank = |(scan, position): &(&TableScan, usize)| {
        provider_of::<EventsProvider>(scan)
            .is_some_and(|provider| provider.events.is_blank(scanned_columns(scan)[*position]))
    };
    if !event_scans(plan).iter().any(|(scan, columns)| columns.iter().any(|&column| scan.events.is_blank(column))) {
        return names;
    }
    let _ = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expression| {
            expression.apply(|part| {
                if let Expr::Cast(Cast { expr, field }) = part
                    && field.data_type().is_numeric()
                    && let Expr::Column(_) = **expr
                {
                    let blank = origins(expr, &node.inputs()).into_iter().filter(is_blank);
                    names.extend(blank.map(|(scan, position)| scan.projected_schema.field(position).name().clone()));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    names
}

fn equalities<'a>(condition: &'a Expr, pairs: &mut Vec<(&'a Expr, &'a Expr)>) {
    let _ = condition.apply(|node| {
        if let Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq | Operator::NotEq | Operator::IsNotDistinctFrom,
            right,
        }) = node
        {
            pairs.push((left, right));
        }
        Ok(TreeNodeRecursion::Continue)
    });
}

/// The scanned columns whose spelling reaches an expression over `inputs`, each as its scan and its position there.
fn origins<'a>(expression: &Expr, inputs: &[&'a LogicalPlan]) -> Vec<(&'a TableScan, usize)> {
    let locate = |expression: &Expr, inputs: &[&'a LogicalPlan]| -> Vec<(&'a LogicalPlan, usize)> {
        let find =
            |column| inputs.iter().find_map(|input| Some((*input, input.schema().maybe_index_of_column(column)?)));
        spelled_columns(expression, &merge_schema(inputs)).into_iter().filter_map(find).collect()
    };
    let (mut pending, mut found) = (locate(expression, inputs), Vec::new());
    for _ in 0..MAX_STEPS {
        let Some((plan, position)) = pending.pop() else { break };
        match plan {
            LogicalPlan::TableScan(scan) => found.push((scan, position)),
            LogicalPlan::Projection(projection) => {
                pending.extend(locate(&projection.expr[position], &[&projection.input]))
            }
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                pending.extend(plan.inputs().into_iter().map(|input| (input, position)))
            }
            _ => pending.extend(locate(&plan.schema().qualified_field(position).into(), &plan.inputs())),
        }
    }
    found
}
