//! Single keys and rows, between Python and Arrow.

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use chrono::NaiveDate;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyString, PyTuple};
use pyo3_arrow::PyArray;
use refmap_client::{Scalar, to_array};

use crate::error::Result;

/// A table's column names, made once, so that building a row hashes none.
pub struct Names(Vec<Py<PyString>>);

impl Names {
    pub fn new(py: Python<'_>, schema: &Schema) -> Self {
        Self(schema.fields().iter().map(|field| PyString::new(py, field.name()).unbind()).collect())
    }

    /// `array_at` gives a column's value as an array of one, where `value_at` has no scalar for it.
    pub fn to_dict<'py, 'a>(
        &self,
        py: Python<'py>,
        value_at: impl Fn(usize) -> Result<Option<Scalar<'a>>>,
        array_at: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<Bound<'py, PyDict>> {
        // All the values are found first, so that their reads from memory overlap.
        let (values, dict) = ((0..self.0.len()).map(value_at).collect::<Result<Vec<_>>>()?, PyDict::new(py));
        for (column, (name, value)) in self.0.iter().zip(values).enumerate() {
            match value {
                Some(value) => dict.set_item(name, to_python(py, value)?)?,
                None => dict.set_item(name, to_pyarrow(py, array_at(column)?)?.get_item(0)?.call_method0("as_py")?)?,
            }
        }
        Ok(dict)
    }
}

/// An array of one value for each part. A key of several parts is a tuple.
pub fn key_parts(key: &Bound<'_, PyAny>) -> PyResult<Vec<ArrayRef>> {
    match key.cast::<PyTuple>() {
        Ok(parts) => parts.iter().map(|part| key_part(&part)).collect(),
        Err(_) => Ok(vec![key_part(key)?]),
    }
}

pub fn to_pyarrow(py: Python<'_>, array: ArrayRef) -> PyResult<Bound<'_, PyAny>> {
    py.import("pyarrow")?.call_method1("array", (PyArray::from_array_ref(array),))
}

fn key_part(value: &Bound<'_, PyAny>) -> PyResult<ArrayRef> {
    let scalar = if let Ok(text) = value.cast::<PyString>() {
        Scalar::Text(text.to_str()?)
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Scalar::Boolean(flag.is_true())
    } else if value.is_instance_of::<PyInt>()
        && let Ok(number) = value.extract()
    {
        Scalar::Integer(number)
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Scalar::Float(number.value())
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Scalar::Bytes(bytes.as_bytes())
    } else if let Ok(day) = value.cast_exact::<pyo3::types::PyDate>() {
        Scalar::Date(day.extract::<NaiveDate>()?)
    } else {
        let array: PyArray = value.py().import("refmap._columns")?.call_method1("to_key", (value,))?.extract()?;
        return Ok(array.into_inner().0);
    };
    // NaN is how NumPy and pandas spell a missing key of any type.
    Ok(to_array(if matches!(scalar, Scalar::Float(number) if number.is_nan()) { Scalar::Null } else { scalar }))
}

fn to_python<'py>(py: Python<'py>, value: Scalar<'_>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Scalar::Null => Ok(py.None().into_bound(py)),
        Scalar::Boolean(value) => value.into_bound_py_any(py),
        Scalar::Integer(value) => value.into_bound_py_any(py),
        Scalar::Unsigned(value) => value.into_bound_py_any(py),
        Scalar::Float(value) => value.into_bound_py_any(py),
        Scalar::Text(value) => value.into_bound_py_any(py),
        Scalar::Bytes(value) => value.into_bound_py_any(py),
        Scalar::Date(value) => value.into_bound_py_any(py),
        Scalar::Timestamp(value) => value.into_bound_py_any(py),
    }
}
