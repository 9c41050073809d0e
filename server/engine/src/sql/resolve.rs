//! A syntax tree to a logical plan. Names are matched by refmap's rule.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::{Column, DataFusionError, SchemaError, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectNamePart};
use futures::executor::block_on;
use refmap_schemas::find_name;
use refmap_store::Snapshot;

use super::events::EventsProvider;
use super::parse::read_only;
use super::stored::StoredProvider;
use super::unpivot::expand_unpivot;
use super::using::expand_using;
use super::walk::{Walker, each_expression, walk};
use crate::events::Events;
use crate::{Result, SqlOptions};

pub(super) fn to_logical_plan(
    mut statement: ast::Statement,
    state: &SessionState,
    snapshot: &Snapshot,
    events: Option<&Events>,
    options: &SqlOptions,
) -> Result<LogicalPlan> {
    expand_unpivot(&mut statement)?;
    walk(&mut statement, &mut SubqueryNamer(0))?;
    let catalog = state.schema_for_ref("any")?;
    let (events_names, use_indexes) =
        (if events.is_some() { &options.events_names[..] } else { &[] }, options.use_indexes);
    let needed = resolve_tables(&mut statement, snapshot, events_names)?;
    expand_using(&mut statement)?;
    for name in needed {
        match events.filter(|_| events_names.contains(&name)) {
            Some(events) => catalog.register_table(name, Arc::new(EventsProvider::new(events.clone())))?,
            None => catalog.register_table(
                name.clone(),
                Arc::new(StoredProvider { table: snapshot.table(&name)?, use_indexes }),
            )?,
        };
    }
    // DataFusion alone knows which columns are in scope where, so each miss is corrected as it reports it.
    loop {
        match block_on(state.statement_to_plan(Statement::Statement(Box::new(statement.clone())))) {
            Ok(LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) => return Err(read_only()),
            Ok(plan) => return Ok(plan),
            Err(error) if error.iter().filter(|error| respell(&mut statement, error)).count() == 0 => {
                return Err(match error {
                    DataFusionError::Collection(mut all) if !all.is_empty() => all.swap_remove(0).into(),
                    error => error.into(),
                });
            }
            Err(_) => {}
        }
    }
}

/// Names each subquery in a FROM that has no name. DataFusion could not join it to a table with a like column.
struct SubqueryNamer(usize);

impl Walker for SubqueryNamer {
    fn enter_table(&mut self, factor: &mut ast::TableFactor) -> Result<()> {
        if let ast::TableFactor::Derived { alias: alias @ None, .. } = factor {
            self.0 += 1;
            let name = Ident::new(format!("subquery{}", self.0));
            *alias = Some(ast::TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        Ok(())
    }
}

/// The names that a query defines for itself, and those that it calls as table functions.
#[derive(Default)]
struct LocalNames {
    ctes: Vec<String>,
    functions: Vec<String>,
}

impl Walker for LocalNames {
    fn enter_query(&mut self, query: &mut ast::Query) -> Result<()> {
        self.ctes.extend(query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| cte.alias.name.value.clone()));
        Ok(())
    }

    fn enter_table(&mut self, factor: &mut ast::TableFactor) -> Result<()> {
        if let ast::TableFactor::Table { name, args: Some(_), .. } = factor {
            self.functions.push(name.to_string());
        }
        Ok(())
    }
}

/// Gives each table that the query names its exact spelling, and returns those that must be provided.
fn resolve_tables(
    statement: &mut ast::Statement,
    snapshot: &Snapshot,
    events_names: &[String],
) -> Result<BTreeSet<String>> {
    let mut local = LocalNames::default();
    walk(statement, &mut local)?;
    let stored = snapshot.manifest().tables.keys().map(|name| name.as_str());
    let provided: Vec<&str> = events_names.iter().map(String::as_str).chain(stored).collect();
    let known: indexmap::IndexSet<&str> =
        local.ctes.iter().map(String::as_str).chain(provided.iter().copied()).collect();
    let mut speller = TableSpeller { known, functions: &local.functions, named: BTreeSet::new() };
    walk(statement, &mut speller)?;
    Ok(speller.named.into_iter().filter(|name| provided.contains(&name.as_str())).collect())
}

struct TableSpeller<'a> {
    known: indexmap::IndexSet<&'a str>,
    functions: &'a [String],
    named: BTreeSet<String>,
}

impl Walker for TableSpeller<'_> {
    fn table_name(&mut self, relation: &mut ast::ObjectName) -> Result<()> {
        let is_function = self.functions.contains(&relation.to_string());
        if let ([.., ObjectNamePart::Identifier(name)], false) = (&mut relation.0[..], is_function) {
            let position = find_name("table", &name.value, self.known.iter().copied());
            *name = Ident::with_quote('"', self.known[position.map_err(refmap_store::Error::UnknownTable)?]);
            self.named.insert(name.value.clone());
        }
        Ok(())
    }
}

/// If the error is about a name that one column in scope matches ignoring case, corrects it and returns true.
fn respell(statement: &mut ast::Statement, error: &DataFusionError) -> bool {
    let DataFusionError::SchemaError(problem, _) = error.find_root() else { return false };
    let SchemaError::FieldNotFound { field: wrong, valid_fields } = &**problem else { return false };
    let qualifier = |column: &Column| column.relation.as_ref().map(TableReference::table).map(str::to_lowercase);
    let in_scope = valid_fields.iter().filter(|valid| wrong.relation.is_none() || qualifier(valid) == qualifier(wrong));
    let names: indexmap::IndexMap<&str, &Column> = in_scope.map(|valid| (valid.name(), valid)).collect();
    let Ok(position) = find_name("column", &wrong.name, names.keys().copied()) else { return false };
    let right = names[position];

    // Where the place is known, the same spelling elsewhere is left alone: there it may mean another column.
    let place = error.diagnostic().and_then(|diagnostic| diagnostic.span).or(wrong.spans().first());
    let is_here = |first: &Ident| {
        place.is_none_or(|place| {
            (place.start.line, place.start.column) == (first.span.start.line, first.span.start.column)
        })
    };
    let mut is_changed = false;
    let mut correct = |name: &mut Ident, spelling: &str| {
        // Each name is corrected at most once, which is what ends the caller's loop.
        if name.value != spelling && name.quote_style != Some('[') {
            (name.value, name.quote_style, is_changed) = (spelling.into(), Some('['), true);
        }
    };
    let walked = each_expression(statement, |node| {
        match (node, &wrong.relation, &right.relation) {
            (ast::Expr::Identifier(name), None, _) if name.value == wrong.name && is_here(name) => {
                correct(name, &right.name)
            }
            (ast::Expr::CompoundIdentifier(parts), Some(written), Some(actual))
                if let [table, name] = &parts[..]
                    && table.value == written.table()
                    && name.value == wrong.name
                    && is_here(table) =>
            {
                correct(&mut parts[0], actual.table());
                correct(&mut parts[1], &right.name);
            }
            _ => {}
        }
        Ok(())
    });
    walked.is_ok() && is_changed
}
