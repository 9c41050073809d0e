//! Lookups, by the array and by the single key.

use std::path::PathBuf;

use arrow::array::{ArrayRef, RecordBatch};
use chrono::NaiveDate;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyString, PyTuple};
use pyo3_arrow::{PyArray, PyTable};
use refmap_client::{Row, Scalar, to_array};
use refmap_engine::Budget;

use crate::error::Result;

/// This many keys repay a thread, which lasts only as long as the call.
const SLICE_ROWS: usize = 1 << 16;

#[pyclass(frozen, weakref, module = "refmap._native")]
pub struct Table {
    table: refmap_client::Table,
    /// Made once, so that building a row hashes no names.
    names: Vec<Py<PyString>>,
}

impl Table {
    pub fn new(py: Python<'_>, table: refmap_client::Table) -> Self {
        let names = table.schema().fields().iter().map(|field| PyString::new(py, field.name()).unbind()).collect();
        Self { table, names }
    }

    fn find(&self, key: &Bound<'_, PyAny>) -> Result<Option<Row<'_>>> {
        Ok(match key.cast::<PyTuple>() {
            Ok(parts) => {
                self.table.get_by_arrays(&parts.iter().map(|part| key_part(&part)).collect::<PyResult<Vec<_>>>()?)?
            }
            Err(_) => self.table.get_by_arrays(&[key_part(key)?])?,
        })
    }
}

#[pymethods]
impl Table {
    #[getter]
    fn name(&self) -> String {
        self.table.stored().address()
    }

    #[getter]
    fn version(&self) -> String {
        self.table.stored().entry().version.to_string()
    }

    #[getter]
    fn key(&self) -> Vec<String> {
        self.table.key()
    }

    #[getter]
    fn path(&self) -> PathBuf {
        self.table.stored().path()
    }

    #[getter]
    fn num_rows(&self) -> usize {
        self.table.stored().num_rows()
    }

    fn to_arrow(&self) -> PyResult<PyTable> {
        to_table(vec![self.table.to_arrow()])
    }

    /// `keys` has a column for each part of the key. `asof` is JSON.
    fn lookup(
        &self,
        py: Python<'_>,
        keys: PyTable,
        columns: Option<Vec<String>>,
        asof: Option<&str>,
    ) -> Result<PyTable> {
        let table = asof.map_or(Ok::<_, crate::error::Error>(self.table.clone()), |asof| {
            Ok(self.table.as_of(serde_json::from_str(asof)?)?)
        })?;
        let columns =
            columns.unwrap_or_else(|| table.schema().fields().iter().map(|field| field.name().clone()).collect());
        let (mut batches, schema) = keys.into_inner();
        if batches.is_empty() {
            batches.push(RecordBatch::new_empty(schema));
        }
        let slices: Vec<RecordBatch> = batches.iter().flat_map(slices).collect();
        let threads =
            Budget::default().threads().min(batches.iter().map(RecordBatch::num_rows).sum::<usize>() / SLICE_ROWS);
        let look_up = |keys: RecordBatch| Ok::<_, refmap_engine::Error>(table.lookup(keys.columns(), &columns)?);
        Ok(to_table(py.detach(|| refmap_ingest::map_in_parallel(slices, threads, look_up))?.concat())?)
    }

    fn contains(&self, key: &Bound<'_, PyAny>) -> Result<bool> {
        Ok(self.find(key)?.is_some())
    }

    fn get<'py>(&self, key: &Bound<'py, PyAny>) -> Result<Option<Bound<'py, PyDict>>> {
        let Some(row) = self.find(key)? else { return Ok(None) };
        let py = key.py();
        // All the values are found first, so that their reads from memory overlap.
        let values =
            (0..self.names.len()).map(|column| row.value_at(column)).collect::<refmap_client::Result<Vec<_>>>()?;
        let dict = PyDict::new(py);
        for (column, (name, value)) in self.names.iter().zip(values).enumerate() {
            match value {
                Some(value) => dict.set_item(name, to_python(py, value)?)?,
                None => {
                    dict.set_item(name, to_pyarrow(py, row.array_at(column)?)?.get_item(0)?.call_method0("as_py")?)?
                }
            }
        }
        Ok(Some(dict))
    }
}

/// At least one.
fn slices(keys: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let rows = keys.num_rows();
    (0..rows.max(1)).step_by(SLICE_ROWS).map(move |start| keys.slice(start, SLICE_ROWS.min(rows - start)))
}

/// There must be at least one batch.
pub fn to_table(batches: Vec<RecordBatch>) -> PyResult<PyTable> {
    let schema = batches[0].schema();
    PyTable::try_new(batches, schema)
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
