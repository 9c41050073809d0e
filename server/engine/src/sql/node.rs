//! The logical node that carries a program to the physical planner.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use super::events::EventsProvider;
use super::exec::{Fused, FusedLookupExec};
use super::point::Point;
use super::provider::{provider_of, scanned_columns};
use super::session::threads_of;
use super::stored::point_scan;

/// The provider and its columns, if this is a plain scan of the events.
pub(super) fn unnumbered_events(plan: &LogicalPlan) -> Option<(EventsProvider, Vec<usize>)> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    Some((provider_of::<EventsProvider>(scan).filter(|provider| !provider.is_numbered)?, scanned_columns(scan)))
}

#[derive(Clone, Debug)]
pub(super) struct FusedNode {
    pub fused: Fused,
    pub input: LogicalPlan,
    pub schema: DFSchemaRef,
}

impl FusedNode {
    /// The events that the program reads directly, and the columns of them that it wants.
    pub fn events(&self) -> Option<(EventsProvider, Vec<usize>)> {
        let (provider, scanned) = unnumbered_events(&self.input)?;
        Some((provider, self.fused.program.input_columns().into_iter().map(|input| scanned[input]).collect()))
    }

    /// The same for a program over a few stored rows, which gives no more than it reads.
    pub fn point(&self) -> Option<Point> {
        let (keys, scanned) = point_scan(&self.input).filter(|_| !self.fused.program.fans_out())?;
        let columns = self.fused.program.input_columns().into_iter().map(|input| scanned[input]).collect();
        Some(Point { keys, columns, fused: self.fused.clone() })
    }

    fn identity(&self) -> usize {
        Arc::as_ptr(&self.fused.program).addr()
    }
}

impl PartialEq for FusedNode {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for FusedNode {}

impl PartialOrd for FusedNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.identity().partial_cmp(&other.identity())
    }
}

impl Hash for FusedNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl UserDefinedLogicalNodeCore for FusedNode {
    fn name(&self) -> &str {
        "FusedLookup"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.fused.program, f)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { fused: self.fused.clone(), input: inputs.swap_remove(0), schema: self.schema.clone() })
    }
}

pub(super) struct FusedPlanner;

#[async_trait]
impl ExtensionPlanner for FusedPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(node) = node.as_any().downcast_ref::<FusedNode>() else { return Ok(None) };
        Ok(Some(match node.events() {
            // On the threads that read the events, the program runs in parallel and a failure names its line.
            Some((events, columns)) => {
                Arc::new(events.execute(columns, Some(node.fused.clone()), threads_of(session))?)
            }
            None => Arc::new(FusedLookupExec::new(node.fused.clone(), inputs[0].clone())),
        }))
    }
}
