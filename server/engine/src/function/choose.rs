//! `CASE` without a branch for each row.
//!
//! DataFusion filters the rows for each arm, and merges the results run by run. Where no arm can fail, computing all
//! of them and selecting is several times faster. `coalesce`, `default` and fallbacks all become a `CASE`.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, downcast_primitive_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, UInt32Type};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr::{BinaryExpr, Case, Cast};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    lit,
};
use refmap_store::ShortText;

/// True, and not null.
pub(crate) fn true_bits(condition: &ArrayRef) -> BooleanBuffer {
    let condition = condition.as_boolean();
    condition.nulls().map_or_else(|| condition.values().clone(), |nulls| condition.values() & nulls.inner())
}

/// Rewrites each `CASE` that gains by it. The expression's types must have been coerced.
pub(crate) fn without_branches(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    let choose = || ScalarUDF::from(Choose(Signature::variadic_any(Volatility::Immutable)));
    let rewritten = expression.transform_up(|node| {
        let arguments =
            if let Expr::Case(case) = &node { eager_arguments(case, &node.get_type(schema)?, schema)? } else { None };
        Ok(arguments.map_or(Transformed::no(node), |arguments| Transformed::yes(choose().call(arguments))))
    });
    rewritten.data()
}

fn eager_arguments(case: &Case, result: &DataType, schema: &DFSchema) -> Result<Option<Vec<Expr>>> {
    let Ok(null) = ScalarValue::try_new_null(result) else { return Ok(None) };
    let otherwise = case.else_expr.as_deref().cloned().unwrap_or(lit(null));
    let (conditions, mut values): (Vec<Expr>, Vec<Expr>) =
        case.when_then_expr.iter().map(|(when, then)| (*when.clone(), *then.clone())).unzip();
    values.push(otherwise);
    let are = |parts: &[Expr], wanted: &DataType| {
        parts.iter().all(|part| part.get_type(schema).is_ok_and(|found| &found == wanted))
    };
    let is_selectable = result.is_primitive() || result == &DataType::Boolean;
    let is_eager = case.expr.is_none()
        && (is_selectable || (result.is_string() && values.iter().all(|value| value.as_literal().is_some())))
        && are(&conditions, &DataType::Boolean)
        && are(&values, result)
        // The first condition sees every row in any case.
        && conditions.iter().skip(1).chain(&values).all(|part| is_harmless(part, schema));
    Ok(is_eager.then(|| [conditions, values].concat()))
}

/// Whether it costs little, and fails on no row.
fn is_harmless(expression: &Expr, schema: &DFSchema) -> bool {
    use Operator::*;
    let type_of = |node: &Expr| node.get_type(schema).unwrap_or(DataType::Null);
    let is_safe = |node: &Expr| match node {
        Expr::Column(_) | Expr::Literal(..) | Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => true,
        Expr::IsTrue(_) | Expr::IsFalse(_) | Expr::IsNotTrue(_) | Expr::IsNotFalse(_) => true,
        Expr::BinaryExpr(BinaryExpr { op: Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or, .. }) => true,
        Expr::BinaryExpr(BinaryExpr { op: Plus | Minus | Multiply, .. }) => type_of(node).is_floating(),
        Expr::Cast(Cast { expr, .. }) => match (type_of(expr), type_of(node)) {
            (from, DataType::Int64) => from.is_integer() && from != DataType::UInt64,
            (from, DataType::Float64) => from.is_integer() || from.is_floating(),
            _ => false,
        },
        Expr::ScalarFunction(call) => call.func.inner().downcast_ref::<Choose>().is_some(),
        _ => false,
    };
    expression.exists(|node| Ok(!is_safe(node))).is_ok_and(|is_risky| !is_risky)
}

/// Takes some conditions, a value for each, and a value for when none is true.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Choose(Signature);

impl ScalarUDFImpl for Choose {
    fn name(&self) -> &str {
        "choose"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[types.len() - 1].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (conditions, values) = call.args.split_at(call.args.len() / 2);
        let choose = |values: &[ColumnarValue]| {
            let otherwise = values[conditions.len()].to_array(call.number_rows)?;
            conditions.iter().zip(values).rev().try_fold(otherwise, |later, (condition, value)| {
                select(&true_bits(&condition.to_array(call.number_rows)?), &value.to_array(call.number_rows)?, &later)
            })
        };
        if !call.return_type().is_string() {
            return choose(values).map(ColumnarValue::Array);
        }
        // Each text is a literal, so it is chosen by its number and copied once.
        let numbers: Vec<_> = (0..values.len() as u32).map(|number| ColumnarValue::Scalar(number.into())).collect();
        let texts = values.iter().map(|text| ScalarValue::try_from_array(&text.to_array(1)?, 0));
        let texts = ScalarValue::iter_to_array(texts.collect::<Result<Vec<_>>>()?)?;
        let chosen = choose(&numbers)?;
        let short = texts.as_string_opt().filter(|texts| texts.null_count() == 0).and_then(ShortText::new);
        Ok(ColumnarValue::Array(match short.filter(|_| ShortText::can_gather(chosen.len())) {
            Some(short) => Arc::new(short.gather(chosen.as_primitive::<UInt32Type>().values(), None)),
            None => take(&texts, &chosen, None)?,
        }))
    }
}

/// Arrow's `zip` copies run by run, which is slow when the runs are short.
fn select(mask: &BooleanBuffer, yes: &ArrayRef, no: &ArrayRef) -> Result<ArrayRef> {
    let select_bits = |yes: &BooleanBuffer, no: &BooleanBuffer| &(mask & yes) | &(&!mask & no);
    let valid = |array: &ArrayRef| {
        array.nulls().map_or_else(|| BooleanBuffer::new_set(mask.len()), |nulls| nulls.inner().clone())
    };
    let nulls = Some(NullBuffer::new(select_bits(&valid(yes), &valid(no)))).filter(|nulls| nulls.null_count() > 0);
    Ok(downcast_primitive_array!(
        (yes, no) => Arc::new(select_values(mask, yes, no, nulls)),
        (DataType::Boolean, DataType::Boolean) => {
            Arc::new(BooleanArray::new(select_bits(yes.as_boolean().values(), no.as_boolean().values()), nulls))
        }
        types => return internal_err!("cannot select between {types:?}")
    ))
}

fn select_values<T: ArrowPrimitiveType>(
    mask: &BooleanBuffer,
    yes: &PrimitiveArray<T>,
    no: &PrimitiveArray<T>,
    nulls: Option<NullBuffer>,
) -> PrimitiveArray<T> {
    let mut values = Vec::with_capacity(mask.len());
    let words = mask.bit_chunks().iter_padded();
    for (word, (yes, no)) in words.zip(yes.values().chunks(64).zip(no.values().chunks(64))) {
        let pairs = yes.iter().zip(no).enumerate();
        values.extend(pairs.map(|(bit, (yes, no))| *select_unpredictable(word >> bit & 1 == 1, yes, no)));
    }
    PrimitiveArray::new(values.into(), nulls).with_data_type(yes.data_type().clone())
}
