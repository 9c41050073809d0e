//! `UNPIVOT`, which DataFusion lacks, as two lists that are unnested side by side.

use datafusion::sql::sqlparser::ast::{self, Expr, NullInclusion, TableFactor, Value};

use super::parse::parse_query;
use super::walk::{Walker, walk};
use crate::{Error, Result};

pub(super) fn expand_unpivot(statement: &mut ast::Statement) -> Result<()> {
    walk(statement, &mut Expander)
}

struct Expander;

impl Walker for Expander {
    fn leave_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        expand(factor)
    }
}

fn expand(factor: &mut TableFactor) -> Result<()> {
    let TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } = factor else { return Ok(()) };
    let label = |column: &ast::ExprWithAlias| match (&column.expr, &*value) {
        (Expr::Identifier(own), Expr::Identifier(_)) => {
            Ok(Value::SingleQuotedString(column.alias.as_ref().unwrap_or(own).value.clone()).to_string())
        }
        _ => Err(Error::Invalid("UNPIVOT takes plain columns, as in UNPIVOT (rate FOR currency IN (USD, JPY))".into())),
    };
    let labels = columns.iter().map(label).collect::<Result<Vec<_>>>()?.join(", ");
    let columns = columns.iter().map(|column| column.expr.to_string()).collect::<Vec<_>>().join(", ");
    let kept = if *null_inclusion == Some(NullInclusion::IncludeNulls) {
        "true".into()
    } else {
        format!("{value} IS NOT NULL")
    };
    // The parts print as the SQL that they were parsed from, quotes included.
    let (ast::Statement::Query(subquery), _) = parse_query(&format!(
        "SELECT * FROM (SELECT * EXCLUDE ({columns}), unnest([{labels}]) AS {name}, unnest([{columns}]) AS {value} FROM {table}) WHERE {kept}"
    ))?
    else {
        unreachable!("only queries parse")
    };
    *factor = TableFactor::Derived { lateral: false, subquery, alias: alias.take(), sample: None };
    Ok(())
}
