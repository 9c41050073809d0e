//! Users' own vectorized functions, for the steps that don't fit SQL.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result as DataFusionResult;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use refmap_store::plain_type;

use crate::Error;

pub type FunctionResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A function of whole columns. It may be called from several threads, and more than once on the same rows.
/// Its arguments have plain types: no dictionaries or views.
pub trait Function: fmt::Debug + Send + Sync {
    fn name(&self) -> &str;

    fn result_type(&self, arguments: &[DataType]) -> FunctionResult<DataType>;

    /// One value of the result type for each row.
    fn call(&self, arguments: &[ArrayRef]) -> FunctionResult<ArrayRef>;
}

pub(crate) fn to_udf(function: &Arc<dyn Function>) -> Arc<ScalarUDF> {
    // SQL folds a function's name to lower case unless it is quoted.
    let aliases = vec![function.name().to_lowercase()];
    // Volatile, so that the optimizer neither copies a call nor makes it while planning.
    let signature = Signature::user_defined(Volatility::Volatile);
    Arc::new(UserFunction { function: function.clone(), aliases, signature }.into())
}

#[derive(Debug)]
struct UserFunction {
    function: Arc<dyn Function>,
    aliases: Vec<String>,
    signature: Signature,
}

impl UserFunction {
    fn blame<T>(&self, outcome: FunctionResult<T>) -> DataFusionResult<T> {
        Ok(outcome.map_err(|cause| Error::Function { name: self.name().into(), cause })?)
    }
}

impl PartialEq for UserFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for UserFunction {}

impl Hash for UserFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl ScalarUDFImpl for UserFunction {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> DataFusionResult<Vec<DataType>> {
        Ok(arguments.iter().map(plain_type).collect())
    }

    fn return_type(&self, arguments: &[DataType]) -> DataFusionResult<DataType> {
        self.blame(self.function.result_type(&self.coerce_types(arguments)?))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        let result = self.blame(self.function.call(&arguments.collect::<DataFusionResult<Vec<_>>>()?))?;
        if result.len() != call.number_rows {
            return self
                .blame(Err(format!("it returned {} values for {} rows", result.len(), call.number_rows).into()));
        }
        Ok(ColumnarValue::Array(result))
    }
}
