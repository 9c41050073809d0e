//! Keeps a row-by-row job's rows in their files and in order, when DataFusion's own operators run part of it.
//!
//! Each event gets a number, which is carried to the top of the plan and sorted on. Where the operators keep
//! their order anyway, DataFusion drops the sort.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, ident};

use super::events::{EventsProvider, ROW_NUMBER};
use super::lineage::event_scans;
use super::provider::{provider_of, scanned_columns};

/// The plan with the number as a last column, or None if it is not row by row.
pub(super) fn number_rows(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if event_scans(plan).len() != 1 {
        return Ok(None);
    }
    let Some(numbered) = carry_number(plan)? else { return Ok(None) };
    let columns = plan.schema().columns().into_iter().map(Expr::Column).chain([ident(ROW_NUMBER)]);
    Ok(Some(LogicalPlanBuilder::new(numbered).project(columns)?.sort([ident(ROW_NUMBER).sort(true, true)])?.build()?))
}

fn carry_number(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    use JoinType::*;
    let streamed_inputs: &[usize] = match plan {
        LogicalPlan::TableScan(scan) => {
            let Some(provider) = provider_of::<EventsProvider>(scan) else { return Ok(None) };
            let columns = [scanned_columns(scan), vec![provider.events.schema().fields().len()]].concat();
            let source = provider_as_source(Arc::new(EventsProvider { is_numbered: true, ..provider }));
            return LogicalPlanBuilder::scan(scan.table_name.clone(), source, Some(columns))?.build().map(Some);
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Unnest(_) => &[0],
        LogicalPlan::AsOfJoin(_) => &[0],
        LogicalPlan::Join(join) => match join.join_type {
            Inner => &[0, 1],
            Left | LeftSemi | LeftAnti | LeftMark => &[0],
            Right | RightSemi | RightAnti | RightMark => &[1],
            Full => &[],
        },
        _ => &[],
    };
    let mut inputs: Vec<LogicalPlan> = plan.inputs().into_iter().cloned().collect();
    for &position in streamed_inputs {
        let Some(numbered) = carry_number(&inputs[position])? else { continue };
        if let LogicalPlan::Projection(projection) = plan {
            let number = numbered.schema().qualified_field_with_unqualified_name(ROW_NUMBER)?.into();
            let columns = projection.expr.iter().cloned().chain([number]).collect();
            return Ok(Some(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(numbered))?)));
        }
        inputs[position] = numbered;
        let mut inputs = inputs.into_iter();
        let rebuilt = datafusion::common::tree_node::TreeNode::map_children(plan.clone(), |old| {
            Ok(datafusion::common::tree_node::Transformed::yes(inputs.next().unwrap_or(old)))
        })?;
        return rebuilt.data.recompute_schema().map(Some);
    }
    Ok(None)
}
