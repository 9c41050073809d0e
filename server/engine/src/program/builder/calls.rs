//! Calls of the SQL function `lookup` become the same probes and gathers as a stage.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::Expr;
use refmap_schemas::report::StageKind;
use refmap_store::Table;

use super::{Builder, Origin, Slot, slot_of};
use crate::Result;
use crate::function::{as_lookup, row_type};
use crate::program::counts::Stage;
use crate::program::step::Op;

impl Builder<'_> {
    /// Turns each call of `lookup` into a probe, made once, and each field of its result into a gather.
    pub(super) fn fuse_lookups(&mut self, expression: Expr) -> Result<Expr> {
        // An argument under a CASE may fail on the rows that the CASE keeps from it.
        let is_guarded = expression.exists(|node| Ok(node.short_circuits()))?;
        let is_plain = |part: &Expr| matches!(part, Expr::Column(_) | Expr::Literal(..));
        let fused = expression.transform_up(|node| {
            let slot = match (as_lookup(&node), &node) {
                (Some((table, parts)), _) if !is_guarded || parts.iter().all(is_plain) => {
                    Some(self.call(&table, parts)?)
                }
                (None, Expr::ScalarFunction(call)) if call.name() == "get_field" => self.field_of_row(&call.args),
                _ => None,
            };
            Ok(slot.map_or(Transformed::no(node), |slot| Transformed::yes(Self::refer(slot))))
        });
        Ok(fused.data()?)
    }

    fn call(&mut self, table: &Arc<Table>, parts: &[Expr]) -> Result<Slot> {
        let parts = parts.iter().map(|part| self.evaluate(part.clone())).collect::<Result<Vec<_>>>()?;
        let call = (table.address(), parts.clone());
        if !self.calls.contains_key(&call) {
            let outer = self.stages[self.current].clone();
            let detail = format!("{} by {} index", table.address(), table.index_method());
            let inner = Stage {
                kind: StageKind::Lookup,
                subject: table.address(),
                detail: format!("lookup {detail}"),
                table: None,
                min_match: None,
                ..outer
            };
            let outer = std::mem::replace(&mut self.current, self.stages.len());
            self.stages.push(inner);
            let rows = self.probe(table, parts.clone(), None)?;
            self.count_matches(rows, &parts, None);
            self.calls.insert(call.clone(), rows);
            self.current = outer;
        }
        let origin = Origin::Gather(Op::GatherRow(table.clone()), self.calls[&call]);
        Ok(self.add_value(Field::new("", row_type(table), true), origin))
    }

    fn field_of_row(&mut self, arguments: &[Expr]) -> Option<Slot> {
        let [Expr::Column(row), Expr::Literal(name, _)] = arguments else { return None };
        let Origin::Gather(Op::GatherRow(table), rows) = &self.values[slot_of(row).0].origin else { return None };
        let (table, rows) = (table.clone(), *rows);
        let column = table.schema().index_of(name.try_as_str()??).ok()?;
        Some(if table.has_many() { self.gather_lists(&table, column, rows) } else { self.gather(&table, column, rows) })
    }
}
