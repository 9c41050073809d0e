//! A Python function, as pipelines call it.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use pyo3::prelude::*;
use pyo3_arrow::{PyArray, PyDataType};
use refmap_engine::{Function, FunctionResult};

use crate::value::to_pyarrow;

/// Wraps a `refmap._functions.Function`.
#[derive(Debug)]
pub struct PythonFunction {
    pub name: String,
    pub adapter: Py<PyAny>,
}

impl Function for PythonFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn result_type(&self, arguments: &[DataType]) -> FunctionResult<DataType> {
        let arguments: Vec<PyDataType> = arguments.iter().cloned().map(PyDataType::new).collect();
        let ask =
            |py: Python<'_>| self.adapter.bind(py).call_method1("result_type", (arguments,))?.extract::<PyDataType>();
        Ok(Python::attach(ask)?.into_inner())
    }

    fn call(&self, arguments: &[ArrayRef]) -> FunctionResult<ArrayRef> {
        let call = |py: Python<'_>| {
            let arguments =
                arguments.iter().map(|array| to_pyarrow(py, array.clone())).collect::<PyResult<Vec<_>>>()?;
            self.adapter.bind(py).call1((arguments,))?.extract::<PyArray>()
        };
        Ok(Python::attach(call)?.into_inner().0)
    }
}
