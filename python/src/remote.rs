//! A connection to a server. Targets, parameters and descriptions cross as JSON.

use arrow::array::RecordBatch;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3_arrow::{PyRecordBatchReader, PySchema, PyTable};
use refmap_client::Scalar;
use refmap_client::flight::{self, Options, Target};

use crate::error::Result;
use crate::table::to_table;
use crate::value::{Names, key_parts};

#[pyclass(frozen, module = "refmap._native")]
pub struct Remote(flight::Remote);

fn parse(target: &str) -> Result<Target> {
    Ok(Target::parse(target.as_bytes()).map_err(flight::Error::invalid)?)
}

fn text(json: Vec<u8>) -> String {
    String::from_utf8_lossy(&json).into_owned()
}

#[pymethods]
impl Remote {
    #[new]
    fn new(url: &str, token: Option<String>, tls_ca: Option<Vec<u8>>) -> Result<Self> {
        let is_interrupted = || Python::attach(|py| py.check_signals().is_err());
        Ok(Self(flight::Remote::connect(
            url,
            Options { token, tls_ca, store: None, is_interrupted: Some(is_interrupted) },
        )?))
    }

    #[getter]
    fn url(&self) -> &str {
        self.0.url()
    }

    fn action(&self, py: Python<'_>, name: &str, body: String) -> Result<String> {
        Ok(text(py.detach(|| self.0.action(name, body.into()))?))
    }

    fn table(&self, py: Python<'_>, name: &str) -> Result<(String, PySchema)> {
        let table = py.detach(|| self.0.table(name))?;
        Ok((serde_json::to_string(&table.info)?, PySchema::new(table.schema)))
    }

    fn read(&self, py: Python<'_>, target: &str) -> Result<PyTable> {
        let target = parse(target)?;
        Ok(to_table(py.detach(|| self.0.read(&target))?)?)
    }

    fn exchange(&self, py: Python<'_>, target: &str, rows: PyTable) -> Result<PyTable> {
        let (target, (mut batches, schema)) = (parse(target)?, rows.into_inner());
        batches.extend(batches.is_empty().then(|| RecordBatch::new_empty(schema)));
        Ok(to_table(py.detach(|| self.0.exchange(&target, &batches))?)?)
    }

    /// The row with one key.
    fn get<'py>(&self, target: &str, key: &Bound<'py, PyAny>) -> Result<Option<Bound<'py, PyDict>>> {
        let (py, table, key) = (key.py(), serde_json::from_str(target)?, key_parts(key)?);
        let Some(row) = py.detach(|| self.0.get(table, &key))? else { return Ok(None) };
        let value_at = |column| Ok(Scalar::of(row.column(column), 0).map_err(flight::Error::from)?);
        Names::new(py, row.schema_ref()).to_dict(py, value_at, |column| Ok(row.column(column).clone())).map(Some)
    }

    fn write(&self, py: Python<'_>, target: &str, rows: PyRecordBatchReader) -> Result<String> {
        let (target, rows) = (parse(target)?, rows.into_reader()?);
        Ok(text(py.detach(|| self.0.write(&target, rows))?))
    }

    fn sql(&self, py: Python<'_>, query: &str, params: &str) -> Result<PyTable> {
        let params = serde_json::from_str(params)?;
        Ok(to_table(py.detach(|| self.0.sql(query, params))?)?)
    }
}
