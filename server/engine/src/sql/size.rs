//! Refuses SQL whose planning would take too long, before it is planned.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Select, VisitMut};

use super::walk::{Walker, walk};
use crate::{Error, Result};

/// Each operator of a chain such as `a OR b OR c` counts.
const MAX_EXPRESSION_DEPTH: usize = 500;

/// SELECTs and tables, counting a CTE's each time that it is used, as the planner does.
const MAX_PARTS: usize = 2000;

pub(super) fn check_size(sql: &mut impl VisitMut) -> Result<()> {
    walk(sql, &mut Size::default())
}

#[derive(Default)]
struct Size {
    depth: usize,
    /// The parts so far of each query that is being visited.
    open: Vec<usize>,
    cte_names: HashMap<*const Query, String>,
    cte_parts: HashMap<String, usize>,
}

impl Size {
    fn add(&mut self, parts: usize) -> Result<()> {
        let Some(total) = self.open.last_mut() else { return Ok(()) };
        *total += parts;
        if *total > MAX_PARTS {
            return Err(Error::Invalid(format!(
                "the query has too many parts: over {MAX_PARTS} SELECTs and tables, counting each use of a CTE"
            )));
        }
        Ok(())
    }
}

impl Walker for Size {
    fn enter_expression(&mut self, _: &mut Expr) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_EXPRESSION_DEPTH {
            let hint = "hint: compute it in steps, or use IN for a long list of values";
            return Err(Error::Invalid(format!("an expression is over {MAX_EXPRESSION_DEPTH} operators deep\n{hint}")));
        }
        Ok(())
    }

    fn leave_expression(&mut self, _: &mut Expr) -> Result<()> {
        self.depth -= 1;
        Ok(())
    }

    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.cte_names.extend(ctes.map(|cte| (&raw const *cte.query, cte.alias.name.value.to_lowercase())));
        self.open.push(0);
        Ok(())
    }

    fn leave_query(&mut self, query: &mut Query) -> Result<()> {
        let parts = self.open.pop().unwrap_or(0);
        let Some(name) = self.cte_names.remove(&(&raw const *query)) else { return self.add(parts) };
        self.cte_parts.insert(name, parts);
        Ok(())
    }

    fn enter_select(&mut self, _: &mut Select) -> Result<()> {
        self.add(1)
    }

    fn table_name(&mut self, table: &mut ObjectName) -> Result<()> {
        let name = table.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        self.add(name.and_then(|name| self.cte_parts.get(&name).copied()).unwrap_or(1))
    }
}
