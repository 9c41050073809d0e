//! Integer arithmetic that is never silently wrong. DataFusion's own wraps on overflow, and truncates `/`.

use std::sync::Arc;

use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;
use refmap_store::plain_type;

/// Plans `+`, `-`, `*` and `/` on two integers.
#[derive(Debug)]
pub(super) struct IntegerOperators;

impl ExprPlanner for IntegerOperators {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let operator = match raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            // DataFusion's own `/` is the one that drops the fraction.
            BinaryOperator::DuckIntegerDivide | BinaryOperator::MyIntegerDivide => {
                return Ok(PlannerResult::Planned(raw.left / raw.right));
            }
            BinaryOperator::BitwiseXor => {
                return plan_err!(
                    "`^` is a power in some dialects and exclusive or in others\nhint: write `power(x, y)` or `x # y`"
                );
            }
            _ => return Ok(PlannerResult::Original(raw)),
        };
        let integer_type =
            |side: &Expr| side.get_type(schema).ok().map(|found| plain_type(&found)).filter(DataType::is_integer);
        let Some((right, left)) = integer_type(&raw.right).and_then(|right| Some((right, integer_type(&raw.left)?)))
        else {
            return Ok(PlannerResult::Original(raw));
        };
        Ok(PlannerResult::Planned(if operator == Operator::Divide {
            cast(raw.left, DataType::Float64) / cast(raw.right, DataType::Float64)
        } else {
            checked(operator, BinaryTypeCoercer::new(&left, &operator, &right).get_result_type()?, raw.left, raw.right)?
        }))
    }
}

fn checked(operator: Operator, result: DataType, left: Expr, right: Expr) -> Result<Expr> {
    // Signed with unsigned 64-bit gives a decimal, whose arithmetic is checked already.
    if !result.is_integer() {
        return Ok(datafusion::logical_expr::binary_expr(left, operator, right));
    }
    let signature = Signature::user_defined(Volatility::Immutable);
    Ok(ScalarUDF::from(Checked { operator, result, signature }).call(vec![left, right]))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    result: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            _ => "multiply",
        }
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(format!("({} {} {})", arguments[0].schema_name(), self.operator, arguments[1].schema_name()))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![self.return_type(types)?; 2])
    }

    /// An argument can widen after planning, as a `CASE` does whose branches differ in type.
    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let widen = |result, other: &DataType| {
            BinaryTypeCoercer::new(&result, &Operator::Eq, &plain_type(other)).get_input_types().map(|types| types.0)
        };
        types.iter().try_fold(self.result.clone(), widen)
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        apply(&call.args[0], &call.args[1], kernel)
    }
}

/// Rewrites `-x` on integers as a checked `0 - x`.
pub(crate) fn check_negations(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expression.transform_up(|node| match node {
        Expr::Negative(value)
            if let Ok(data_type) = value.get_type(schema)
                && data_type.is_integer() =>
        {
            checked(Operator::Minus, data_type.clone(), lit(ScalarValue::new_zero(&data_type)?), *value)
                .map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    })
}

/// Sums integers as decimals, which cannot wrap, and casts the total back, which fails if it does not fit.
/// It also checks negations, which DataFusion offers no planner for.
#[derive(Debug)]
pub(super) struct CheckedArithmetic;

impl AnalyzerRule for CheckedArithmetic {
    fn name(&self) -> &str {
        "checked_sums"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(check_node).data()
    }
}

fn check_node(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_relevant =
        |node: &Expr| Ok(matches!(node, Expr::Negative(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_)));
    let mut has_work = false;
    plan.apply_expressions(|expression| {
        has_work |= expression.exists(is_relevant)?;
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    })?;
    if !has_work {
        return Ok(Transformed::no(plan));
    }
    let (input, declared, names) = (merge_schema(&plan.inputs()), plan.schema().clone(), NamePreserver::new(&plan));
    let rewritten = plan.map_expressions(|expression| {
        let name = names.save(&expression);
        let checked = check_negations(expression, &input)?.transform_data(|negated| widen_sums(negated, &input))?;
        Ok(checked.update_data(|checked| name.restore(checked)))
    })?;
    if !rewritten.transformed || !matches!(rewritten.data, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
        return Ok(rewritten);
    }
    let widened = rewritten.data.recompute_schema()?;
    let narrow = |((qualifier, field), column): ((Option<&_>, &Arc<arrow::datatypes::Field>), _)| {
        let column = Expr::Column(column);
        let is_unchanged = &column.get_type(widened.schema())? == field.data_type();
        Ok(if is_unchanged {
            column
        } else {
            cast(column, field.data_type().clone()).alias_qualified(qualifier.cloned(), field.name())
        })
    };
    let columns = declared.iter().zip(widened.schema().columns()).map(narrow).collect::<Result<_>>()?;
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(widened))?)))
}

fn widen_sums(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expression.transform_up(|mut node| {
        let arguments = match &mut node {
            Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args,
            Expr::WindowFunction(call) if matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(f) if f.name() == "sum") => {
                &mut call.params.args
            }
            _ => return Ok(Transformed::no(node)),
        };
        let is_integer = arguments[0].get_type(schema)?.is_integer();
        if is_integer {
            arguments[0] = cast(arguments[0].clone(), DataType::Decimal128(28, 0));
        }
        Ok(Transformed::new_transformed(node, is_integer))
    })
}
