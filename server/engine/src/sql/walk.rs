//! Visits and rewrites a syntax tree.
//!
//! The parser's own visitors are generic, and each would compile its whole grammar again. These share one.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Select, TableFactor, VisitMut, VisitorMut};

use crate::{Error, Result};

/// Each of its methods does nothing, unless a walker says otherwise. The first error ends the walk.
macro_rules! hooks {
    ($($hook:ident($node:ty) = $visit:ident;)*) => {
        pub(crate) trait Walker {
            $(fn $hook(&mut self, _: &mut $node) -> Result<()> {
                Ok(())
            })*
        }

        impl VisitorMut for Walk<'_> {
            type Break = Box<Error>;

            $(fn $visit(&mut self, node: &mut $node) -> ControlFlow<Box<Error>> {
                self.0.$hook(node).map_err(Box::new).map_or_else(ControlFlow::Break, ControlFlow::Continue)
            })*
        }
    };
}

hooks! {
    enter_query(Query) = pre_visit_query;
    leave_query(Query) = post_visit_query;
    enter_select(Select) = pre_visit_select;
    enter_table(TableFactor) = pre_visit_table_factor;
    leave_table(TableFactor) = post_visit_table_factor;
    table_name(ObjectName) = pre_visit_relation;
    enter_expression(Expr) = pre_visit_expr;
    leave_expression(Expr) = post_visit_expr;
}

struct Walk<'a>(&'a mut dyn Walker);

pub(crate) fn walk(tree: &mut impl VisitMut, walker: &mut dyn Walker) -> Result<()> {
    tree.visit(&mut Walk(walker)).break_value().map_or(Ok(()), |error| Err(*error))
}

/// Innermost first.
pub(crate) fn each_expression(tree: &mut impl VisitMut, visit: impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    struct Each<F>(F);
    impl<F: FnMut(&mut Expr) -> Result<()>> Walker for Each<F> {
        fn leave_expression(&mut self, expression: &mut Expr) -> Result<()> {
            self.0(expression)
        }
    }
    walk(tree, &mut Each(visit))
}
