//! SQL text to a syntax tree, in which parameters are bound as values.

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::ast::{self, Value, VisitMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use refmap_schemas::{Param, Params};

use super::size::check_size;
use super::walk::each_expression;
use crate::{Error, Result};

fn parse_all<T: VisitMut>(text: &str, parse: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>) -> Result<T> {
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
    check_size(&mut parsed)?;
    // DataFusion takes `call(x)['field']`, but not `call(x).field`.
    each_expression(&mut parsed, |node| {
        if let ast::Expr::CompoundFieldAccess { root, access_chain } = node
            && let ast::Expr::Function(_) | ast::Expr::Nested(_) = **root
        {
            for access in access_chain {
                if let ast::AccessExpr::Dot(ast::Expr::Identifier(field)) = access {
                    *access = ast::AccessExpr::Dot(ast::Expr::value(Value::SingleQuotedString(field.value.clone())));
                }
            }
        }
        Ok(())
    })?;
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

pub(super) fn read_only() -> Error {
    Error::Invalid("only SELECT and EXPLAIN SELECT can be run\nhint: `refmap status` lists the tables, and `refmap load` changes them".into())
}

/// Replaces each `$name` with its value, in the syntax tree, where it can never be read as SQL.
pub(crate) fn bind_params(sql: &mut impl VisitMut, params: &Params) -> Result<()> {
    each_expression(sql, |node| {
        if let ast::Expr::Value(value) = node
            && let Value::Placeholder(name) = &value.value
        {
            let text = |text: &String| ast::Expr::value(Value::SingleQuotedString(text.clone()));
            *node = match params.get(name.trim_start_matches(['$', ':']))? {
                Param::Text(value) => text(value),
                Param::Boolean(flag) => ast::Expr::value(Value::Boolean(*flag)),
                Param::Null => ast::Expr::value(Value::Null),
                Param::Typed { text: hex, arrow_type } if arrow_type == "Binary" => {
                    ast::Expr::value(Value::HexStringLiteral(hex.clone()))
                }
                Param::Typed { text: value, arrow_type } => {
                    let mut call = parse_expression("arrow_cast(value, type)")?;
                    each_expression(&mut call, |argument| {
                        if let ast::Expr::Identifier(name) = argument {
                            *argument = text(if name.value == "value" { value } else { arrow_type });
                        }
                        Ok(())
                    })?;
                    call
                }
                number => ast::Expr::value(Value::Number(number.to_string(), false)),
            };
        }
        Ok(())
    })
}
