//! The text of a stage's expressions: column names as they are, or SQL.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, when};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, Ident};
use indexmap::IndexMap;
use refmap_schemas::{NameError, Params, find_name};

use crate::program::{Builder, Slot};
use crate::sql::{bind_params, check_negations, each_expression, parse_expression, spelled_columns};
use crate::{Error, Result};

/// The columns that a stage can see.
pub(super) type Columns = IndexMap<String, Slot>;

pub(super) fn find_column(columns: &Columns, name: &str) -> Result<usize, NameError> {
    let names = || columns.keys().map(String::as_str);
    let found = columns.get_index_of(name).map_or_else(|| find_name("column", name, names()), Ok);
    found.or_else(|error| unquote(name).and_then(|name| find_name("column", &name, names()).ok()).ok_or(error))
}

pub(super) fn unquote(name: &str) -> Option<String> {
    let inner = name.strip_prefix('"')?.strip_suffix('"')?;
    (!inner.replace("\"\"", "").contains('"')).then(|| inner.replace("\"\"", "\""))
}

/// Splits `text AS name`. The `AS` of a cast, or one inside quotes, is not the one.
pub(super) fn split_alias(text: &str) -> (&str, Option<String>) {
    let bytes = text.as_bytes();
    let is_keyword = |&at: &usize| matches!(bytes[at..], [before, b'a' | b'A', b's' | b'S', after, ..] if before.is_ascii_whitespace() && after.is_ascii_whitespace());
    let split = (0..bytes.len()).rev().filter(is_keyword).find_map(|at| {
        let name = text[at + 4..].trim();
        let is_plain =
            !name.is_empty() && !name.contains(['\'', '"']) && name.matches('(').count() == name.matches(')').count();
        let name = unquote(name).or_else(|| is_plain.then(|| name.to_owned()))?;
        Some((text[..at].trim(), Some(name)))
    });
    split.unwrap_or((text.trim(), None))
}

pub(super) struct Compiler<'a> {
    pub state: &'a SessionState,
    pub params: &'a Params,
    /// For each computed slot, the slots whose spelling reaches it.
    pub spelled_from: HashMap<Slot, HashSet<Slot>>,
}

impl Compiler<'_> {
    /// The column of that name, else the value of that SQL. With a guard, SQL runs only where that is true.
    pub fn evaluate(
        &mut self,
        text: &str,
        guard: Option<Slot>,
        columns: &Columns,
        builder: &mut Builder<'_>,
    ) -> Result<Slot> {
        let unknown = match find_column(columns, text) {
            Ok(position) => return Ok(columns[position]),
            Err(unknown @ NameError::Unknown { .. }) => unknown,
            Err(other) => return Err(other.into()),
        };
        let is_near_miss = || refmap_schemas::nearest_name(text, columns.keys().map(String::as_str)).is_some();
        let mut parsed = parse_expression(text).map_err(|error| if is_near_miss() { unknown.into() } else { error })?;
        bind_params(&mut parsed, self.params)?;
        let used = resolve_names(&mut parsed, columns)?;
        let field = |(name, &slot): (&String, &Slot)| builder.field(slot).clone().with_name(name).with_nullable(true);
        let schema = DFSchema::try_from(Schema::new(used.iter().map(field).collect::<Vec<_>>()))?;
        let expression = self.plan(parsed, schema.clone()).map_err(|error| match error {
            // Only the columns that it uses were offered, but any column may be the near miss.
            Error::Name(NameError::Unknown { name, .. }) => {
                NameError::unknown("column", &name, columns.keys().map(String::as_str)).into()
            }
            other => other,
        })?;
        let direct = spelled_columns(&expression, &schema).into_iter().map(|column| used[&column.name]);
        let sources = direct.flat_map(|slot| self.spelled_from.get(&slot).cloned().unwrap_or([slot].into())).collect();
        let bound = builder.bind(expression, &mut |_, column| Ok(used[&column.name]))?;
        let slot = builder.evaluate(match guard {
            Some(guard) => when(Builder::refer(guard), bound).end()?,
            None => bound,
        })?;
        self.spelled_from.entry(slot).or_insert(sources);
        Ok(slot)
    }

    fn plan(&self, parsed: ast::Expr, schema: DFSchema) -> Result<Expr> {
        let parsed = ast::ExprWithAlias { expr: parsed, alias: None };
        let expression = self.state.create_logical_expr_from_sql_expr(parsed, &schema)?;
        let spans_rows =
            |node: &Expr| Ok(matches!(node, Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_)));
        if expression.exists(spans_rows)? {
            return Err(Error::Invalid(NOT_ROW_BY_ROW.into()));
        }
        self.simplify(expression, schema)
    }

    /// Evaluates a bound expression whose types may still need coercing.
    pub fn combine(&self, expression: Expr, builder: &mut Builder<'_>) -> Result<Slot> {
        let schema = DFSchema::try_from(builder.inputs_of(&expression).1)?;
        builder.evaluate(self.simplify(expression, schema)?)
    }

    fn simplify(&self, expression: Expr, schema: DFSchema) -> Result<Expr> {
        let schema = Arc::new(schema);
        let context = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let coerced = simplifier.coerce(expression, &schema)?;
        Ok(simplifier.simplify(check_negations(coerced, &schema)?.data)?)
    }
}

const NOT_ROW_BY_ROW: &str = "a stage works on one row at a time\nhint: for aggregates, windows and subqueries, write the pipeline as a .sql file";

/// Gives each column that the expression names its exact spelling, and returns those columns.
fn resolve_names(expression: &mut ast::Expr, columns: &Columns) -> Result<Columns> {
    let mut used = Columns::new();
    let mut resolve = |name: &str| match find_column(columns, name) {
        Ok(position) => {
            let (name, &slot) = columns.get_index(position).expect("it was just found");
            used.insert(name.clone(), slot);
            Ok(Some(Ident::with_quote('"', name)))
        }
        // It may be a lambda's parameter. If not, planning says so.
        Err(NameError::Unknown { .. }) => Ok(None),
        Err(other) => Err(Error::from(other)),
    };
    each_expression(expression, |node| {
        match node {
            ast::Expr::Identifier(name) => *name = resolve(&name.value)?.unwrap_or(name.clone()),
            ast::Expr::CompoundIdentifier(parts) => {
                let dotted = parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
                match resolve(&dotted)? {
                    Some(name) => *node = ast::Expr::Identifier(name),
                    None => parts[0] = resolve(&parts[0].value)?.unwrap_or(parts[0].clone()),
                }
            }
            ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
                return Err(Error::Invalid(NOT_ROW_BY_ROW.into()));
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(used)
}
