//! Builds a program, one stage after another. Pipeline files and SQL both lower through this.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ident, when};
use datafusion::physical_expr::create_physical_expr;
use refmap_store::Table;

use super::Program;
use super::counts::{Stage, StageKind};
use super::step::{Op, Step};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot(pub(super) usize);

/// Says which slot each column of an expression means.
pub(crate) type Scope<'a> = &'a mut dyn FnMut(&mut Builder<'_>, &Column) -> Result<Slot>;

enum Origin {
    Input(usize),
    Gather { table: Arc<Table>, column: usize, rows: Slot },
    Step,
}

struct Value {
    field: Field,
    origin: Origin,
    /// Inputs and gathers cost nothing until something reads them.
    is_ready: bool,
}

pub(crate) struct Builder<'a> {
    state: &'a SessionState,
    values: Vec<Value>,
    inputs: Vec<(usize, Slot)>,
    steps: Vec<Step>,
    stages: Vec<Stage>,
}

impl<'a> Builder<'a> {
    /// Also returns a slot for each input column.
    pub fn new(state: &'a SessionState, input: &Schema) -> (Self, Vec<Slot>) {
        let mut builder = Self { state, values: Vec::new(), inputs: Vec::new(), steps: Vec::new(), stages: Vec::new() };
        let add =
            |(column, field): (usize, &Arc<Field>)| builder.add_value(field.as_ref().clone(), Origin::Input(column));
        let slots = input.fields().iter().enumerate().map(add).collect();
        (builder, slots)
    }

    pub fn field(&self, slot: Slot) -> &Field {
        &self.values[slot.0].field
    }

    pub fn input_column(&self, slot: Slot) -> Option<usize> {
        if let Origin::Input(column) = self.values[slot.0].origin { Some(column) } else { None }
    }

    /// Whether this is a table's column that prints back to the text that it was read from.
    pub fn is_integer_from_text(&self, slot: Slot) -> bool {
        matches!(&self.values[slot.0].origin, Origin::Gather { table, .. }
            if table.entry().origin.integers_from_text.contains(self.field(slot).name()))
    }

    /// The steps that follow are counted, explained and blamed as this stage.
    pub fn begin_stage(&mut self, kind: StageKind, subject: impl ToString, detail: impl AsRef<str>) {
        let detail = format!("{} {}", kind.verb(), detail.as_ref());
        self.stages.push(Stage { kind, subject: subject.to_string(), detail });
    }

    /// The row id of each key, or null.
    pub fn probe(&mut self, table: &Arc<Table>, key: Vec<Slot>) -> Result<Slot> {
        table.check_probe(&key.iter().map(|&slot| self.field(slot).data_type()).collect::<Vec<_>>())?;
        Ok(self.add_step(Op::Probe(table.clone()), key, DataType::UInt32))
    }

    pub fn count_matches(&mut self, rows: Slot) {
        self.add_step(Op::CountMatches, vec![rows], DataType::Null);
    }

    pub fn gather(&mut self, table: &Arc<Table>, column: usize, rows: Slot) -> Slot {
        self.add_value(table.schema().field(column).clone(), Origin::Gather { table: table.clone(), column, rows })
    }

    pub fn filter(&mut self, condition: Slot) {
        let is_counted = self.stages.last().is_some_and(|stage| stage.kind == StageKind::Filter);
        self.add_step(Op::Filter { is_counted }, vec![condition], DataType::Null);
    }

    /// An expression that stands for a slot.
    pub fn refer(slot: Slot) -> Expr {
        ident(slot.0.to_string())
    }

    /// Replaces each column of an expression with a reference to its slot.
    pub fn bind(&mut self, expression: Expr, scope: Scope<'_>) -> Result<Expr> {
        let bound = expression.unalias_nested().data.transform_up(|node| match &node {
            Expr::Column(column) => Ok(Transformed::yes(Self::refer(scope(self, column)?))),
            _ => Ok(Transformed::no(node)),
        });
        Ok(bound.data()?)
    }

    /// Evaluates a bound expression whose types have been coerced.
    pub fn evaluate(&mut self, expression: Expr) -> Result<Slot> {
        let slot_of = |column: &Column| Slot(column.name.parse().expect("bound columns are named by their slot"));
        if let Expr::Column(column) = &expression {
            return Ok(slot_of(column));
        }
        let mut inputs: Vec<Slot> = expression.column_refs().into_iter().map(slot_of).collect();
        inputs.sort_by_key(|slot| slot.0);
        let field = |&slot: &Slot| self.field(slot).clone().with_name(slot.0.to_string()).with_nullable(true);
        let schema = Arc::new(Schema::new(inputs.iter().map(field).collect::<Vec<_>>()));
        let (properties, context) = (self.state.execution_props(), PhysicalPlanningContext::default());
        let physical = create_physical_expr(&expression, &DFSchema::try_from(schema.clone())?, properties, &context)?;
        let data_type = physical.data_type(&schema)?;
        Ok(self.add_step(Op::Evaluate(physical, schema), inputs, data_type))
    }

    /// Evaluates a bound expression only for the rows that matched, and is null for the others.
    pub fn evaluate_on_matches(&mut self, rows: Slot, expression: Expr) -> Result<Slot> {
        self.evaluate(when(Self::refer(rows).is_not_null(), expression).end()?)
    }

    fn add_value(&mut self, field: Field, origin: Origin) -> Slot {
        self.values.push(Value { field, is_ready: matches!(origin, Origin::Step), origin });
        Slot(self.values.len() - 1)
    }

    fn add_step(&mut self, op: Op, inputs: Vec<Slot>, data_type: DataType) -> Slot {
        let output = self.add_value(Field::new("", data_type, true), Origin::Step);
        self.push_step(op, inputs, output);
        output
    }

    fn push_step(&mut self, op: Op, inputs: Vec<Slot>, output: Slot) {
        inputs.iter().for_each(|&slot| self.make_ready(slot));
        self.steps.push(Step { op, stage: self.stages.len() - 1, inputs, output, releases: Vec::new() });
    }

    fn make_ready(&mut self, slot: Slot) {
        let value = &mut self.values[slot.0];
        if std::mem::replace(&mut value.is_ready, true) {
            return;
        }
        match &value.origin {
            Origin::Input(column) => self.inputs.push((*column, slot)),
            Origin::Gather { table, column, rows } => {
                let (op, rows) = (Op::Gather(table.clone(), *column), *rows);
                self.push_step(op, vec![rows], slot);
                // A late gather still belongs to the lookup that found its rows.
                let lookup = self.steps.iter().rfind(|step| step.output == rows).map(|step| step.stage);
                self.steps.last_mut().zip(lookup).into_iter().for_each(|(gather, stage)| gather.stage = stage);
            }
            Origin::Step => {}
        }
    }

    pub fn finish(mut self, outputs: Vec<Slot>, schema: SchemaRef) -> Program {
        outputs.iter().for_each(|&slot| self.make_ready(slot));
        let mut live: HashSet<Slot> = outputs.iter().copied().collect();
        for step in self.steps.iter_mut().rev() {
            step.releases =
                step.inputs.iter().chain([&step.output]).copied().filter(|&slot| live.insert(slot)).collect();
        }
        self.inputs.sort_by_key(|(column, _)| *column);
        Program {
            inputs: self.inputs,
            steps: self.steps,
            outputs,
            slot_count: self.values.len(),
            schema,
            stages: self.stages,
        }
    }
}
