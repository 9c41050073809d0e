//! SQL text to a logical plan: parameters are bound as values, and names are matched by refmap's rule.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{Column, DataFusionError, SchemaError, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectNamePart, Value, Visit, VisitMut, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use futures::executor::block_on;
use refmap_schemas::{Param, Params, find_name};
use refmap_store::Snapshot;

use super::provider::{EventsProvider, StoredProvider};
use super::size::check_size;
use super::unpivot::expand_unpivot;
use super::using::expand_using;
use crate::events::Events;
use crate::{Error, Result, SqlOptions};

fn parse_all<T: Visit + VisitMut>(
    text: &str,
    parse: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>,
) -> Result<T> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().map_err(ParserError::from);
    let parsed = tokens.and_then(|mut tokens| {
        // Drivers write `?` for each parameter in turn.
        let unnamed = tokens.iter_mut().filter(|token| matches!(&token.token, Token::Placeholder(name) if name == "?"));
        unnamed.zip(1..).for_each(|(token, number)| token.token = Token::Placeholder(format!("${number}")));
        let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
        let parsed = parse(&mut parser)?;
        while parser.consume_token(&Token::SemiColon) {}
        parser.expect_token(&Token::EOF).map(|_| parsed)
    });
    let mut parsed = parsed.map_err(DataFusionError::from)?;
    check_size(&parsed)?;
    // DataFusion takes `call(x)['field']`, but not `call(x).field`.
    let _ = ast::visit_expressions_mut(&mut parsed, |node| {
        if let ast::Expr::CompoundFieldAccess { root, access_chain } = node
            && let ast::Expr::Function(_) | ast::Expr::Nested(_) = **root
        {
            for access in access_chain {
                if let ast::AccessExpr::Dot(ast::Expr::Identifier(field)) = access {
                    *access = ast::AccessExpr::Dot(ast::Expr::value(Value::SingleQuotedString(field.value.clone())));
                }
            }
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(parsed)
}

pub(crate) fn parse_expression(text: &str) -> Result<ast::Expr> {
    parse_all(text, |parser| parser.parse_expr())
}

/// A query, and whether it was written under `EXPLAIN`. Nothing else is accepted, so SQL can change nothing.
pub(super) fn parse_query(text: &str) -> Result<(ast::Statement, bool)> {
    let (statement, is_explain) = match parse_all(text, |parser| parser.parse_statement())? {
        ast::Statement::Explain { statement, analyze: false, .. } => (*statement, true),
        statement => (statement, false),
    };
    match statement {
        ast::Statement::Query(_) => Ok((statement, is_explain)),
        _ => Err(read_only()),
    }
}

fn read_only() -> Error {
    Error::Invalid("only SELECT and EXPLAIN SELECT can be run\nhint: `refmap status` lists the tables, and `refmap load` changes them".into())
}

/// Replaces each `$name` with its value, in the syntax tree, where it can never be read as SQL.
pub(crate) fn bind_params(sql: &mut impl VisitMut, params: &Params) -> Result<()> {
    let outcome = ast::visit_expressions_mut(sql, |node| {
        if let ast::Expr::Value(value) = node
            && let Value::Placeholder(name) = &value.value
        {
            let text = |text: &String| ast::Expr::value(Value::SingleQuotedString(text.clone()));
            *node = match params.get(name.trim_start_matches(['$', ':'])) {
                Ok(Param::Text(value)) => text(value),
                Ok(Param::Boolean(flag)) => ast::Expr::value(Value::Boolean(*flag)),
                Ok(Param::Null) => ast::Expr::value(Value::Null),
                Ok(Param::Typed { text: hex, arrow_type }) if arrow_type == "Binary" => {
                    ast::Expr::value(Value::HexStringLiteral(hex.clone()))
                }
                Ok(Param::Typed { text: value, arrow_type }) => {
                    let mut call = parse_expression("arrow_cast(value, type)").expect("this is valid SQL");
                    let _ = ast::visit_expressions_mut(&mut call, |argument| {
                        if let ast::Expr::Identifier(name) = argument {
                            *argument = text(if name.value == "value" { value } else { arrow_type });
                        }
                        ControlFlow::<()>::Continue(())
                    });
                    call
                }
                Ok(number) => ast::Expr::value(Value::Number(number.to_string(), false)),
                Err(error) => return ControlFlow::Break(error),
            };
        }
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(()), |error| Err(error.into()))
}

pub(super) fn to_logical_plan(
    mut statement: ast::Statement,
    state: &SessionState,
    snapshot: &Snapshot,
    events: Option<&Events>,
    options: &SqlOptions,
) -> Result<LogicalPlan> {
    expand_unpivot(&mut statement)?;
    let _ = VisitMut::visit(&mut statement, &mut SubqueryNamer(0));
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

impl ast::VisitorMut for SubqueryNamer {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut ast::TableFactor) -> ControlFlow<()> {
        if let ast::TableFactor::Derived { alias: alias @ None, .. } = factor {
            self.0 += 1;
            let name = Ident::new(format!("subquery{}", self.0));
            *alias = Some(ast::TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        ControlFlow::Continue(())
    }
}

/// The names that a query defines for itself, and those that it calls as table functions.
#[derive(Default)]
struct LocalNames {
    ctes: Vec<String>,
    functions: Vec<String>,
}

impl Visitor for LocalNames {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        self.ctes.extend(query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| cte.alias.name.value.clone()));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<()> {
        if let ast::TableFactor::Table { name, args: Some(_), .. } = factor {
            self.functions.push(name.to_string());
        }
        ControlFlow::Continue(())
    }
}

/// Gives each table that the query names its exact spelling, and returns those that must be provided.
fn resolve_tables(
    statement: &mut ast::Statement,
    snapshot: &Snapshot,
    events_names: &[String],
) -> Result<std::collections::BTreeSet<String>> {
    let mut local = LocalNames::default();
    let _ = Visit::visit(statement, &mut local);
    let stored = snapshot.manifest().tables.keys().map(|name| name.as_str());
    let provided: Vec<&str> = events_names.iter().map(String::as_str).chain(stored).collect();
    let known: indexmap::IndexSet<&str> =
        local.ctes.iter().map(String::as_str).chain(provided.iter().copied()).collect();
    let mut needed = std::collections::BTreeSet::new();
    let outcome = ast::visit_relations_mut(statement, |relation| {
        let is_function = local.functions.contains(&relation.to_string());
        if let ([.., ObjectNamePart::Identifier(name)], false) = (&mut relation.0[..], is_function) {
            match find_name("table", &name.value, known.iter().copied()) {
                Ok(position) => *name = Ident::with_quote('"', known[position]),
                Err(error) => return ControlFlow::Break(refmap_store::Error::UnknownTable(error)),
            }
            needed.extend(provided.contains(&name.value.as_str()).then(|| name.value.clone()));
        }
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(needed), |error| Err(error.into()))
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
    let _ = ast::visit_expressions_mut(statement, |node| {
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
        ControlFlow::<()>::Continue(())
    });
    is_changed
}
