//! Lookups, by the array and by the single key.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3_arrow::PyTable;
use refmap_client::Row;
use refmap_engine::Budget;

use crate::error::Result;
use crate::value::{Names, key_parts};

/// This many keys repay a thread, which lasts only as long as the call.
const SLICE_ROWS: usize = 1 << 16;

#[pyclass(frozen, weakref, module = "refmap._native")]
pub struct Table {
    table: refmap_client::Table,
    names: Names,
}

impl Table {
    pub fn new(py: Python<'_>, table: refmap_client::Table) -> Self {
        Self { names: Names::new(py, table.schema()), table }
    }

    fn find(&self, key: &Bound<'_, PyAny>) -> Result<Option<Row<'_>>> {
        Ok(self.table.get_by_arrays(&key_parts(key)?)?)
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
        self.names.to_dict(key.py(), |column| Ok(row.value_at(column)?), |column| Ok(row.array_at(column)?)).map(Some)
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
