//! Gives `JOIN ... USING` its standard meaning.
//!
//! DataFusion keeps whichever side's key sorts first by table name, so after a LEFT JOIN `SELECT *` can show null in
//! place of the event's own key. Here each such join becomes an ON join with the right side's key under a hidden name.

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, Query,
    ReplaceSelectElement, ReplaceSelectItem, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableFactor,
    WildcardAdditionalOptions,
};

use super::parse::{parse_expression, parse_query};
use super::walk::{Walker, walk};
use crate::{Error, Result};

pub(super) fn expand_using(statement: &mut ast::Statement) -> Result<()> {
    walk(statement, &mut Expander { keys: 0 })
}

struct Expander {
    keys: usize,
}

/// A right side's key.
struct Hidden {
    table: Ident,
    column: Ident,
    name: Ident,
}

/// What the USING joins of one SELECT have changed.
#[derive(Default)]
struct Scope {
    hidden: Vec<Hidden>,
    /// Keys that come from either side, as in a RIGHT or FULL join, and the expression for each.
    merged: Vec<(Ident, Expr)>,
    /// For each subquery being visited, the tables that it names itself.
    subqueries: Vec<Vec<Ident>>,
}

fn is_same(one: &Ident, other: &Ident) -> bool {
    one.value.to_lowercase() == other.value.to_lowercase()
}

fn table_name(factor: &TableFactor) -> Option<Ident> {
    match factor {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(alias.name.clone())
        }
        TableFactor::Table { name, .. } => name.0.last()?.as_ident().cloned(),
        _ => None,
    }
}

fn selects(body: &mut SetExpr) -> Vec<&mut Select> {
    match body {
        SetExpr::Select(select) => vec![select],
        SetExpr::SetOperation { left, right, .. } => selects(left).into_iter().chain(selects(right)).collect(),
        _ => Vec::new(),
    }
}

impl Walker for Expander {
    fn leave_query(&mut self, query: &mut Query) -> Result<()> {
        let is_single = matches!(*query.body, SetExpr::Select(_));
        for select in selects(&mut query.body) {
            let mut scope = Scope::default();
            self.expand_joins(select, &mut scope)?;
            if scope.hidden.is_empty() {
                continue;
            }
            let items = std::mem::take(&mut select.projection).into_iter().map(|item| scope.expand_item(item));
            select.projection = items.collect::<Result<Vec<_>>>()?.concat();
            walk(&mut select.selection, &mut scope)?;
            walk(&mut select.group_by, &mut scope)?;
            walk(&mut select.having, &mut scope)?;
            walk(&mut select.qualify, &mut scope)?;
            walk(&mut select.distinct, &mut scope)?;
            walk(&mut select.named_window, &mut scope)?;
            // In ORDER BY, a bare name means the result's column before any other.
            let is_selected = |name: &Ident| {
                select.projection.iter().any(|item| {
                    matches!(item, SelectItem::ExprWithAlias { alias, .. } if is_same(alias, name))
                        || matches!(item, SelectItem::Wildcard(_))
                })
            };
            scope.merged.retain(|(name, _)| !is_selected(name));
            if is_single {
                walk(&mut query.order_by, &mut scope)?;
            }
        }
        Ok(())
    }

    /// Joins in brackets are not expanded, so the outer ones among them must not rely on it.
    fn enter_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let refuse = |what: &str| Err(Error::Invalid(format!("this SQL is not supported: {what}")));
        match factor {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                refuse("TABLESAMPLE\nhint: filter with `random() < 0.01`")
            }
            TableFactor::NestedJoin { table_with_joins, .. } => {
                let mut constraints =
                    table_with_joins.joins.iter_mut().filter_map(|join| constraint(&mut join.join_operator));
                match constraints.any(|(on, side)| {
                    side != Preserved::Neither && matches!(on, JoinConstraint::Using(_) | JoinConstraint::Natural)
                }) {
                    true => refuse("an outer join with USING in brackets\nhint: write it with ON"),
                    false => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Preserved {
    Neither,
    Left,
    RightToo,
}

fn constraint(operator: &mut JoinOperator) -> Option<(&mut JoinConstraint, Preserved)> {
    match operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) => Some((on, Preserved::Neither)),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) | JoinOperator::AsOf { constraint: on, .. } => {
            Some((on, Preserved::Left))
        }
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) | JoinOperator::FullOuter(on) => {
            Some((on, Preserved::RightToo))
        }
        _ => None,
    }
}

impl Expander {
    fn expand_joins(&mut self, select: &mut Select, scope: &mut Scope) -> Result<()> {
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            walk(&mut join.join_operator, scope)?;
            let Some((on, preserved)) = constraint(&mut join.join_operator) else { continue };
            let (names, table) = match (&*on, table_name(&join.relation)) {
                (JoinConstraint::Using(names), Some(table)) => (names, table),
                (JoinConstraint::Using(_) | JoinConstraint::Natural, _) if preserved != Preserved::Neither => {
                    return Err(Error::Invalid(
                        "this outer join does not name its columns and tables\nhint: write it with USING or ON".into(),
                    ));
                }
                _ => continue,
            };
            let first = scope.hidden.len();
            let mut terms = Vec::new();
            for column in names.iter().filter_map(|name| name.0.last()?.as_ident()) {
                self.keys += 1;
                let name = Ident::new(format!("__using{}", self.keys));
                let left = scope
                    .merged
                    .iter()
                    .rfind(|(key, _)| is_same(key, column))
                    .map_or(Expr::Identifier(column.clone()), |(_, value)| value.clone());
                if preserved == Preserved::RightToo {
                    scope.merged.retain(|(key, _)| !is_same(key, column));
                    scope.merged.push((column.clone(), parse_expression(&format!("coalesce({left}, {name})"))?));
                }
                terms.push(Expr::BinaryOp {
                    left: left.into(),
                    op: BinaryOperator::Eq,
                    right: Expr::Identifier(name.clone()).into(),
                });
                scope.hidden.push(Hidden { table: table.clone(), column: column.clone(), name });
            }
            let both = |left: Expr, right: Expr| Expr::BinaryOp {
                left: left.into(),
                op: BinaryOperator::And,
                right: right.into(),
            };
            *on = terms.into_iter().reduce(both).map_or(JoinConstraint::None, JoinConstraint::On);
            join.relation = hide_keys(&join.relation, &table, &scope.hidden[first..])?;
        }
        Ok(())
    }
}

/// `(SELECT * EXCLUDE (key), key AS hidden FROM relation) AS table`
fn hide_keys(relation: &TableFactor, table: &Ident, keys: &[Hidden]) -> Result<TableFactor> {
    let (ast::Statement::Query(mut subquery), _) = parse_query("SELECT 1 FROM t")? else {
        unreachable!("it is a query")
    };
    for select in selects(&mut subquery.body) {
        let mut options = WildcardAdditionalOptions::default();
        exclude(&mut options, keys.iter().map(|key| &key.column));
        let renamed = keys.iter().map(|key| SelectItem::ExprWithAlias {
            expr: Expr::Identifier(key.column.clone()),
            alias: key.name.clone(),
        });
        select.projection = [SelectItem::Wildcard(options)].into_iter().chain(renamed).collect();
        select.from[0].relation = relation.clone();
    }
    let alias = ast::TableAlias { explicit: true, name: table.clone(), columns: Vec::new(), at: None };
    Ok(TableFactor::Derived { lateral: false, subquery, alias: Some(alias), sample: None })
}

fn exclude<'a>(options: &mut WildcardAdditionalOptions, names: impl Iterator<Item = &'a Ident>) {
    let mut all: Vec<ObjectName> = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    let excepted = options
        .opt_except
        .take()
        .into_iter()
        .flat_map(|except| [vec![except.first_element], except.additional_elements].concat());
    all.extend(excepted.chain(names.cloned()).map(ObjectName::from));
    options.opt_exclude = (!all.is_empty()).then_some(ExcludeSelectItem::Multiple(all));
}

impl Scope {
    fn expand_item(&mut self, mut item: SelectItem) -> Result<Vec<SelectItem>> {
        let written = match &item {
            SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name.clone()),
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last().cloned(),
            _ => None,
        };
        let before = item.clone();
        walk(&mut item, self)?;
        let is_changed = item != before;
        Ok(match (item, written) {
            (SelectItem::UnnamedExpr(expr), Some(alias)) if is_changed => {
                vec![SelectItem::ExprWithAlias { expr, alias }]
            }
            (SelectItem::Wildcard(mut options), _) => {
                exclude(&mut options, self.hidden.iter().map(|key| &key.name));
                for (column_name, expr) in self.merged.iter().cloned() {
                    let replaced =
                        &mut options.opt_replace.get_or_insert(ReplaceSelectItem { items: Vec::new() }).items;
                    if !replaced.iter().any(|other| is_same(&other.column_name, &column_name)) {
                        replaced.push(ReplaceSelectElement { expr, column_name, as_keyword: true }.into());
                    }
                }
                vec![SelectItem::Wildcard(options)]
            }
            (SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), mut options), _) => {
                let is_its = |key: &&Hidden| {
                    table.0.last().and_then(|part| part.as_ident()).is_some_and(|table| is_same(table, &key.table))
                };
                let mut items = Vec::new();
                for key in self.hidden.iter().filter(is_its) {
                    exclude(&mut options, [&key.name].into_iter());
                    let Some(ExcludeSelectItem::Multiple(excluded)) = &mut options.opt_exclude else { continue };
                    match excluded
                        .iter()
                        .position(|name| name.0.last().and_then(|part| part.as_ident()) == Some(&key.column))
                    {
                        Some(position) => _ = excluded.remove(position),
                        None => items.push(SelectItem::ExprWithAlias {
                            expr: Expr::Identifier(key.name.clone()),
                            alias: key.column.clone(),
                        }),
                    }
                }
                items.push(SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options));
                items
            }
            (item, _) => vec![item],
        })
    }
}

/// Points each mention of a key at what it now means.
impl Walker for Scope {
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        let from = selects(&mut query.body).into_iter().flat_map(|select| &select.from);
        let factors =
            from.flat_map(|from| [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation)));
        self.subqueries.push(factors.filter_map(table_name).collect());
        Ok(())
    }

    fn leave_query(&mut self, _: &mut Query) -> Result<()> {
        self.subqueries.pop();
        Ok(())
    }

    fn leave_expression(&mut self, expression: &mut Expr) -> Result<()> {
        match expression {
            Expr::Identifier(name) if self.subqueries.is_empty() => {
                if let Some((_, merged)) = self.merged.iter().find(|(key, _)| is_same(key, name)) {
                    *expression = merged.clone();
                }
            }
            Expr::CompoundIdentifier(parts)
                if parts.len() == 2 && !self.subqueries.iter().flatten().any(|inner| is_same(inner, &parts[0])) =>
            {
                if let Some(key) =
                    self.hidden.iter().find(|key| is_same(&key.table, &parts[0]) && is_same(&key.column, &parts[1]))
                {
                    parts[1] = key.name.clone();
                }
            }
            _ => {}
        }
        Ok(())
    }
}
