//! Builds a program, one stage after another. Pipeline files and SQL both lower through this.

mod calls;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ident, when};
use datafusion::physical_expr::create_physical_expr;
use refmap_schemas::report::StageKind;
use refmap_store::{ForeignKey, Link, Table};

use crate::Result;
use crate::function::without_branches;
use crate::program::Program;
use crate::program::counts::Stage;
use crate::program::misses::{Count, Reject};
use crate::program::step::{Op, Step};

/// The most earlier lookups that a null key is traced back to.
const MAX_BLAMED: usize = 8;

/// The columns that a rejected event gains.
const REJECT_COLUMNS: [&str; 2] = ["_stage", "_reason"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot(pub(in crate::program) usize);

/// Says which slot each column of an expression means.
pub(crate) type Scope<'a> = &'a mut dyn FnMut(&mut Builder<'_>, &Column) -> Result<Slot>;

enum Origin {
    Input(usize),
    /// One of the gathers, and its row ids.
    Gather(Op, Slot),
    Step,
}

struct Value {
    field: Field,
    origin: Origin,
    /// Inputs and gathers cost nothing until something reads them.
    is_ready: bool,
    /// The blame of each lookup whose miss could leave this null.
    blames: Vec<Slot>,
}

pub(crate) struct Builder<'a> {
    state: &'a SessionState,
    values: Vec<Value>,
    inputs: Vec<(usize, Slot)>,
    steps: Vec<Step>,
    stages: Vec<Stage>,
    /// The position of the stage that new steps belong to.
    current: usize,
    is_traced: bool,
    /// The row ids of each call of `lookup`, by its table and its probe.
    calls: HashMap<(String, Vec<Slot>), Slot>,
}

impl<'a> Builder<'a> {
    /// Also returns a slot for each input column.
    pub fn new(state: &'a SessionState, input: &Schema, is_traced: bool) -> (Self, Vec<Slot>) {
        let mut builder = Self {
            state,
            values: Vec::new(),
            inputs: Vec::new(),
            steps: Vec::new(),
            stages: Vec::new(),
            current: 0,
            is_traced,
            calls: HashMap::new(),
        };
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
        matches!(&self.values[slot.0].origin, Origin::Gather(Op::Gather(table, _), _)
            if table.entry().origin.integers_from_text.contains(self.field(slot).name()))
    }

    /// The steps that follow are counted, explained and blamed as this stage.
    pub fn begin_stage(&mut self, kind: StageKind, subject: impl ToString, detail: impl AsRef<str>) {
        let detail = format!("{} {}", kind.verb(), detail.as_ref());
        let number = self.stages.last().map_or(0, |last| last.number) + usize::from(kind != StageKind::Fallback);
        self.current = self.stages.len();
        self.stages.push(Stage { number, kind, subject: subject.to_string(), detail, table: None, min_match: None });
    }

    pub fn require_matches(&mut self, min_match: Option<f64>) {
        self.stages[self.current].min_match = min_match;
    }

    /// The row id of each probe, or null. With a condition, rows where it is not true are not looked up.
    pub fn probe(&mut self, table: &Arc<Table>, mut parts: Vec<Slot>, condition: Option<Slot>) -> Result<Slot> {
        table.check_probe(&parts.iter().map(|&slot| self.field(slot).data_type()).collect::<Vec<_>>())?;
        self.stages[self.current].table = Some(table.clone());
        table.probe_names().iter().zip(&parts).for_each(|(name, &part)| self.show(format!("probe {name}"), part));
        if let Some(condition) = condition {
            parts[0] = self.evaluate(when(Self::refer(condition), Self::refer(parts[0])).end()?)?;
        }
        let link = self.foreign_key(&parts).and_then(|(key, rows)| Some((Link::new(key, table.clone())?, rows)));
        Ok(match link {
            Some((link, rows)) => self.add_step(Op::Follow(Arc::new(link)), vec![rows], DataType::UInt32),
            None => self.add_step(Op::Probe(table.clone()), parts, DataType::UInt32),
        })
    }

    /// If the parts are all columns of one row of a table: those columns, and the row's ids.
    fn foreign_key(&self, parts: &[Slot]) -> Option<(ForeignKey, Slot)> {
        let Origin::Gather(Op::Gather(table, _), rows) = &self.values[parts.first()?.0].origin else { return None };
        let column = |part: &Slot| match &self.values[part.0].origin {
            Origin::Gather(Op::Gather(_, column), same_rows) if same_rows == rows => Some(*column),
            _ => None,
        };
        Some((ForeignKey { table: table.clone(), columns: parts.iter().map(column).collect::<Option<_>>()? }, *rows))
    }

    /// Counts what a probe found. Later null keys that come from these rows are blamed on its misses.
    pub fn count_matches(&mut self, rows: Slot, parts: &[Slot], condition: Option<Slot>) {
        let number = self.stages[self.current].number as u32;
        let (foreign_key, owner) = self.foreign_key(parts).unzip();
        let keys = owner.as_ref().map_or(parts, std::slice::from_ref);
        let count = Count { number, parts: keys.len(), foreign_key, is_conditional: condition.is_some() };
        let inputs = [&[rows], keys, &self.blames_of(parts), condition.as_slice()].concat();
        let blame = self.add_step(Op::Count(count), inputs, DataType::UInt32);
        self.values[rows.0].blames = vec![blame];
    }

    /// A null in this slot is the fault of the lookup that gave these rows, and of no other.
    pub fn blame_on(&mut self, slot: Slot, rows: Slot) {
        self.values[slot.0].blames = self.values[rows.0].blames.clone();
    }

    fn blames_of(&self, slots: &[Slot]) -> Vec<Slot> {
        let all: indexmap::IndexSet<Slot> =
            slots.iter().flat_map(|slot| &self.values[slot.0].blames).copied().collect();
        all.into_iter().take(MAX_BLAMED).collect()
    }

    pub fn gather(&mut self, table: &Arc<Table>, column: usize, rows: Slot) -> Slot {
        self.add_value(table.schema().field(column).clone(), Origin::Gather(Op::Gather(table.clone(), column), rows))
    }

    pub fn gather_lists(&mut self, table: &Arc<Table>, column: usize, rows: Slot) -> Slot {
        self.add_value(table.list_field(column), Origin::Gather(Op::GatherLists(table.clone(), column), rows))
    }

    /// Repeats each row for each of its matches, and returns their row ids.
    pub fn fan_out(&mut self, table: &Arc<Table>, rows: Slot) -> Slot {
        self.add_step(Op::FanOut(table.clone()), vec![rows], DataType::UInt32)
    }

    pub fn filter(&mut self, condition: Slot) {
        self.add_step(Op::Filter { are_others_rejected: false }, vec![condition], DataType::Null);
    }

    pub fn fail_on_miss(&mut self, table: &Arc<Table>, is_missed: Slot, parts: &[Slot]) {
        self.add_step(Op::FailOnMiss(table.clone()), [&[is_missed], parts].concat(), DataType::Null);
    }

    /// Moves the missed events, as they came in, out of the program.
    pub fn reject(&mut self, is_missed: Slot, parts: &[Slot]) -> Result<()> {
        let is_event = |&slot: &Slot| self.input_column(slot).is_some();
        let is_new = |&slot: &Slot| !REJECT_COLUMNS.contains(&self.field(slot).name().as_str());
        let events: Vec<Slot> = (0..self.values.len()).map(Slot).take_while(is_event).filter(is_new).collect();
        let fields = events.iter().map(|&slot| self.field(slot).clone());
        let fields = fields.chain(REJECT_COLUMNS.map(|name| Field::new(name, DataType::Utf8, false)));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let reject = Reject { stage: self.stages[self.current].name(), parts: parts.len(), schema };
        self.add_step(Op::Reject(reject), [&[is_missed], parts, &events].concat(), DataType::Null);
        let is_kept = self.evaluate(Self::refer(is_missed).is_not_true())?;
        self.add_step(Op::Filter { are_others_rejected: true }, vec![is_kept], DataType::Null);
        Ok(())
    }

    /// If an event is being traced, its value here becomes part of the stage's trace.
    pub fn show(&mut self, name: impl ToString, slot: Slot) {
        if self.is_traced {
            self.add_step(Op::Show(name.to_string()), vec![slot], DataType::Null);
        }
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
        let expression = self.fuse_lookups(expression)?;
        if let Expr::Column(column) = &expression {
            return Ok(slot_of(column));
        }
        let (inputs, schema) = self.inputs_of(&expression);
        let (properties, context) = (self.state.execution_props(), PhysicalPlanningContext::default());
        let columns = DFSchema::try_from(schema.clone())?;
        let physical = create_physical_expr(&without_branches(expression, &columns)?, &columns, properties, &context)?;
        let data_type = physical.data_type(&schema)?;
        Ok(self.add_step(Op::Evaluate(physical, schema), inputs, data_type))
    }

    /// The slots that a bound expression reads, and a schema of them.
    pub fn inputs_of(&self, expression: &Expr) -> (Vec<Slot>, SchemaRef) {
        let mut inputs: Vec<Slot> = expression.column_refs().into_iter().map(slot_of).collect();
        inputs.sort_by_key(|slot| slot.0);
        let field = |&slot: &Slot| self.field(slot).clone().with_name(slot.0.to_string()).with_nullable(true);
        let schema = Arc::new(Schema::new(inputs.iter().map(field).collect::<Vec<_>>()));
        (inputs, schema)
    }

    /// Evaluates a bound expression only for the rows that matched, and is null for the others.
    pub fn evaluate_on_matches(&mut self, rows: Slot, expression: Expr) -> Result<Slot> {
        self.evaluate(when(Self::refer(rows).is_not_null(), expression).end()?)
    }

    fn add_value(&mut self, field: Field, origin: Origin) -> Slot {
        let blames = if let Origin::Gather(_, rows) = origin { self.blames_of(&[rows]) } else { Vec::new() };
        self.values.push(Value { field, is_ready: matches!(origin, Origin::Step), origin, blames });
        Slot(self.values.len() - 1)
    }

    fn add_step(&mut self, op: Op, inputs: Vec<Slot>, data_type: DataType) -> Slot {
        let output = self.add_value(Field::new("", data_type, true), Origin::Step);
        self.values[output.0].blames = self.blames_of(&inputs);
        self.push_step(op, inputs, output);
        output
    }

    fn push_step(&mut self, op: Op, inputs: Vec<Slot>, output: Slot) {
        inputs.iter().for_each(|&slot| self.make_ready(slot));
        self.steps.push(Step { op, stage: self.current, is_first: false, inputs, output, releases: Vec::new() });
    }

    fn make_ready(&mut self, slot: Slot) {
        let value = &mut self.values[slot.0];
        if std::mem::replace(&mut value.is_ready, true) {
            return;
        }
        match &value.origin {
            Origin::Input(column) => self.inputs.push((*column, slot)),
            Origin::Gather(op, rows) => {
                let (op, rows) = (op.clone(), *rows);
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
        let mut begun = HashSet::new();
        self.steps.iter_mut().for_each(|step| step.is_first = begun.insert(step.stage));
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

fn slot_of(column: &Column) -> Slot {
    Slot(column.name.parse().expect("bound columns are named by their slot"))
}
