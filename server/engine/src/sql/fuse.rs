//! Replaces each run of indexed joins, projections and filters with one node that holds a program.
//!
//! This follows the logical optimizer, so every join condition, cast and projection is in its final form.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Extension, Filter, LogicalPlan, Projection, when};
use refmap_schemas::report::StageKind;

use super::conditions::is_self_contained;
use super::exec::Fused;
use super::indexed::{Adds, IndexedJoin, Keep};
use super::join::match_join;
use super::node::{FusedNode, unnumbered_events};
use super::stored::point_scan;
use crate::Result;
use crate::function::as_lookup;
use crate::program::{Builder, Slot};

pub(super) struct Fusion {
    pub plan: LogicalPlan,
    /// Outermost first.
    pub programs: Vec<Fused>,
    /// Why each join that remains could not use an index.
    pub unindexed: Vec<String>,
}

pub(super) fn fuse(plan: LogicalPlan, state: &SessionState, is_traced: bool) -> Result<Fusion> {
    let (mut programs, mut unindexed) = (Vec::new(), Vec::new());
    let fused = plan.transform_down_with_subqueries(|node| {
        let (links, base) = chain(&node);
        let is_leaf = unnumbered_events(base).is_some() || point_scan(base).is_some();
        if !links.iter().any(Link::looks_up) && !is_leaf {
            let why = match_join(&node).and_then(Result::err);
            unindexed.extend(why.map(|why| format!("`{}`: {why}", node.display().to_string().trim())));
            return Ok(Transformed::no(node));
        }
        let (mut builder, mut columns) = Builder::new(state, base.schema().as_arrow(), is_traced);
        for link in links.into_iter().rev() {
            columns = link.lower(&mut builder, columns)?;
        }
        let fused = Fused::new(builder.finish(columns, node.schema().inner().clone()));
        programs.push(fused.clone());
        let node = FusedNode { fused, input: base.clone(), schema: node.schema().clone() };
        let recursion = if is_leaf { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
        Ok(Transformed::new(LogicalPlan::Extension(Extension { node: Arc::new(node) }), true, recursion))
    });
    Ok(Fusion { plan: fused.data()?, programs, unindexed })
}

/// A node that a program can stand in for.
enum Link<'a> {
    Project(&'a Projection),
    Filter(&'a Filter),
    Lookup(Box<IndexedJoin<'a>>),
}

/// The links from this node down, and the plan beneath them.
fn chain(mut plan: &LogicalPlan) -> (Vec<Link<'_>>, &LogicalPlan) {
    let mut links = Vec::new();
    loop {
        plan = match plan {
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Projection(projection) if projection.expr.iter().all(is_self_contained) => {
                links.push(Link::Project(projection));
                &projection.input
            }
            LogicalPlan::Filter(filter) if is_self_contained(&filter.predicate) => {
                links.push(Link::Filter(filter));
                &filter.input
            }
            _ if let Some(Ok(join)) = match_join(plan) => {
                let probing = join.probing;
                links.push(Link::Lookup(Box::new(join)));
                probing
            }
            _ => return (links, plan),
        };
    }
}

fn evaluate(builder: &mut Builder<'_>, expression: &Expr, schema: &DFSchema, columns: &[Slot]) -> Result<Slot> {
    let bound = builder.bind(expression.clone(), &mut |_, column| Ok(columns[schema.index_of_column(column)?]))?;
    builder.evaluate(bound)
}

impl Link<'_> {
    fn looks_up(&self) -> bool {
        let calls_lookup = |expression: &Expr| expression.exists(|node| Ok(as_lookup(node).is_some())).unwrap_or(false);
        match self {
            Self::Project(projection) => projection.expr.iter().any(calls_lookup),
            Self::Filter(filter) => calls_lookup(&filter.predicate),
            Self::Lookup(_) => true,
        }
    }

    /// Takes the slots of the node's input, and returns those of its output.
    fn lower(self, builder: &mut Builder<'_>, columns: Vec<Slot>) -> Result<Vec<Slot>> {
        match self {
            Self::Project(Projection { expr, input, .. }) => {
                let project = |expression: &Expr| {
                    if matches!(expression.clone().unalias_nested().data, Expr::Column(_)) {
                        return evaluate(builder, expression, input.schema(), &columns);
                    }
                    let name = expression.qualified_name().1;
                    builder.begin_stage(StageKind::Derive, &name, expression.human_display().to_string());
                    evaluate(builder, expression, input.schema(), &columns).inspect(|&slot| builder.show(name, slot))
                };
                expr.iter().map(project).collect()
            }
            Self::Filter(Filter { predicate, input, .. }) => {
                let shown = predicate.human_display().to_string();
                builder.begin_stage(StageKind::Filter, &shown, &shown);
                let condition = evaluate(builder, predicate, input.schema(), &columns)?;
                builder.filter(condition);
                Ok(columns)
            }
            Self::Lookup(join) => lower_lookup(&join, builder, columns),
        }
    }
}

fn lower_lookup(join: &IndexedJoin<'_>, builder: &mut Builder<'_>, columns: Vec<Slot>) -> Result<Vec<Slot>> {
    let (table, probing) = (&join.side.table, join.probing.schema());
    builder.begin_stage(StageKind::Lookup, table.address(), describe(join));
    let key = join.key.iter().map(|part| evaluate(builder, part, probing, &columns)).collect::<Result<Vec<_>>>()?;
    let mut rows = builder.probe(table, key.clone(), None)?;
    let fans_out = table.has_many() && matches!(join.adds, Adds::TableAfter | Adds::TableBefore);
    if fans_out {
        builder.count_matches(rows, &key, None);
        rows = builder.fan_out(table, rows);
    }

    let mut gathered = HashMap::new();
    let mut bind_to_table = |builder: &mut Builder<'_>, expression: &Expr, rows: Slot| {
        builder.bind(expression.clone(), &mut |builder, column| {
            let column = table.column_position(&column.name)?;
            Ok(*gathered.entry((column, rows)).or_insert_with(|| builder.gather(table, column, rows)))
        })
    };
    // A hit that fails a condition becomes a miss. Conditions see hits only, as they would in a hash join.
    let narrow = |builder: &mut Builder<'_>, rows, condition| {
        builder.evaluate_on_matches(rows, when(condition, Builder::refer(rows)).end()?)
    };
    for condition in &join.side.conditions {
        let condition = bind_to_table(builder, condition, rows)?;
        rows = narrow(builder, rows, condition)?;
    }
    let mut side_column = |builder: &mut Builder<'_>, position: usize, rows| match bind_to_table(
        builder,
        &join.side.columns[position],
        rows,
    )? {
        column @ Expr::Column(_) => builder.evaluate(column),
        computed => builder.evaluate_on_matches(rows, computed),
    };
    for condition in &join.conditions {
        let condition =
            builder.bind(condition.clone(), &mut |builder, column| match probing.maybe_index_of_column(column) {
                Some(position) => Ok(columns[position]),
                None => side_column(builder, join.side_schema.index_of_column(column)?, rows),
            })?;
        rows = narrow(builder, rows, condition)?;
    }
    if !fans_out {
        builder.count_matches(rows, &key, None);
    }

    let (matched, unmatched) = (Builder::refer(rows).is_not_null(), Builder::refer(rows).is_null());
    let kept = match join.keep {
        Keep::All => None,
        Keep::Matched => Some(matched.clone()),
        Keep::Unmatched => Some(unmatched),
        Keep::UnmatchedAndNotNull => Some(unmatched.and(Builder::refer(key[0]).is_not_null())),
    };
    if let Some(kept) = kept {
        let condition = builder.evaluate(kept)?;
        builder.filter(condition);
    }
    let added = match join.adds {
        Adds::Nothing => Vec::new(),
        Adds::Mark => vec![builder.evaluate(matched)?],
        _ => {
            (0..join.side.columns.len()).map(|position| side_column(builder, position, rows)).collect::<Result<_>>()?
        }
    };
    join.side_schema.fields().iter().zip(&added).for_each(|(field, &slot)| builder.show(field.name(), slot));
    Ok(if join.adds == Adds::TableBefore { [added, columns] } else { [columns, added] }.concat())
}

fn describe(join: &IndexedJoin<'_>) -> String {
    let show = |expression: &Expr| expression.human_display().to_string();
    let table = &join.side.table;
    let key: Vec<String> = join.key.iter().map(show).collect();
    let conditions: String = join
        .side
        .conditions
        .iter()
        .chain(&join.conditions)
        .map(|condition| format!(", if {}", show(condition)))
        .collect();
    let kept = match join.keep {
        Keep::All => "",
        Keep::Matched => ", keep matches",
        Keep::Unmatched | Keep::UnmatchedAndNotNull => ", keep misses",
    };
    format!("{} on ({}) by {} index{conditions}{kept}", table.address(), key.join(", "), table.index_method())
}
