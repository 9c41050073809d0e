//! A store, and opening what is in it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt8Type;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3_arrow::{PyArray, PyRecordBatchReader, PyTable};
use refmap_client::flight::Options;
use refmap_engine::{
    Enricher, Function, LoadOptions, Output, Query, SqlOptions, TableRequest, TableSource, load_tables,
};
use refmap_ingest::{SourceFile, is_url};
use refmap_schemas::{Params, TableSpec};
use refmap_serve::{Shelf, Upstream};
use refmap_store::{ArraySpec, Retention, Snapshot, split_address};

use crate::array::{Array, Blob};
use crate::error::Result;
use crate::function::PythonFunction;
use crate::memory::Memory;
use crate::pipeline::Pipeline;
use crate::supervise::{Watch, run_here};
use crate::table::{Table, to_table};

#[pyclass(frozen, module = "refmap._native")]
pub struct Store(refmap_store::Store);

impl Store {
    fn load_all(
        &self,
        requests: Vec<TableRequest>,
        force: bool,
        replace: bool,
        progress: &Bound<'_, PyAny>,
    ) -> Result<Snapshot> {
        let (options, watch) = (LoadOptions { force, replace, ..LoadOptions::default() }, Watch::new(progress)?);
        Ok(watch.run(progress.py(), || load_tables(&self.0, requests, options, &(watch.clone() as _)))?.snapshot)
    }

    fn snapshot_of(&self, versions: BTreeMap<String, String>) -> Result<Snapshot> {
        let parsed = versions.iter().map(|(name, version)| Ok((name.parse()?, version.parse()?)));
        Ok(self.0.snapshot_of(parsed.collect::<Result<Vec<_>>>()?)?)
    }
}

#[pymethods]
impl Store {
    #[new]
    fn new(path: Option<PathBuf>) -> Result<Self> {
        Ok(Self(refmap_store::Store::locate(path.as_deref())?))
    }

    #[getter]
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn table_names(&self) -> Result<Vec<String>> {
        Ok(self.0.manifest()?.tables.keys().map(ToString::to_string).collect())
    }

    fn table(&self, py: Python<'_>, name: String, version: Option<String>) -> Result<Table> {
        let table = match version {
            Some(version) => self.snapshot_of([(split_address(&name).0.into(), version)].into())?.table(&name)?,
            None => self.0.table(&name)?,
        };
        Ok(Table::new(py, table.into()))
    }

    /// `definition` is a table's section of a pipeline file, as JSON.
    fn load(
        &self,
        name: &str,
        definition: &str,
        batches: Option<PyRecordBatchReader>,
        force: bool,
        replace: bool,
        progress: &Bound<'_, PyAny>,
    ) -> Result<Table> {
        let (settings, here) = (serde_json::from_str(definition)?, std::env::current_dir().map_err(PyErr::from)?);
        let spec = if batches.is_some() { TableSpec::of_rows(settings) } else { TableSpec::from_json(&settings) };
        let mut spec = spec.map_err(PyTypeError::new_err)?;
        spec.source.iter_mut().for_each(|source| *source = refmap_ingest::anchor(&here, source));
        let source =
            batches.map(PyRecordBatchReader::into_reader).transpose()?.map_or(TableSource::Files, TableSource::Batches);
        let request = TableRequest { name: name.parse()?, spec, source, declared_in: None };
        Ok(Table::new(progress.py(), self.load_all(vec![request], force, replace, progress)?.table(name)?.into()))
    }

    fn load_file(
        &self,
        path: PathBuf,
        settings: &str,
        force: bool,
        replace: bool,
        progress: &Bound<'_, PyAny>,
    ) -> Result<()> {
        self.load_all(
            refmap_engine::Pipeline::open(path, &serde_json::from_str::<Vec<_>>(settings)?)?.tables()?,
            force,
            replace,
            progress,
        )
        .map(drop)
    }

    /// With `versions`, the pipeline reads exactly those, and nothing is loaded. With `texts`, no file is read.
    #[expect(clippy::too_many_arguments, reason = "only the package calls it")]
    fn pipeline(
        &self,
        path: PathBuf,
        texts: Option<(String, Option<String>)>,
        settings: &str,
        functions: BTreeMap<String, Py<PyAny>>,
        versions: Option<(String, BTreeMap<String, String>)>,
        replace: bool,
        progress: &Bound<'_, PyAny>,
    ) -> Result<Pipeline> {
        let functions = functions
            .into_iter()
            .map(|(name, adapter)| Arc::new(PythonFunction { name, adapter }) as Arc<dyn Function>);
        let settings: Vec<_> = serde_json::from_str(settings)?;
        let pipeline = match texts {
            Some(texts) => refmap_engine::Pipeline::from_texts(path, texts, &settings)?,
            None => refmap_engine::Pipeline::open(path, &settings)?,
        };
        let pipeline = pipeline.with_functions(functions.collect());
        let snapshot = match versions {
            Some((snapshot, versions)) => self.snapshot_of(versions)?.named(snapshot.parse()?),
            None => self
                .load_all(pipeline.tables()?, false, replace, progress)?
                .narrow(|name| pipeline.mentions(name.as_str())),
        };
        Ok(Pipeline(Arc::new(Enricher::new(pipeline, snapshot))))
    }

    /// `wish` is JSON. Returns the names that changed.
    fn pull(
        &self,
        url: &str,
        token: Option<String>,
        tls_ca: Option<Vec<u8>>,
        wish: &str,
        replace: bool,
        progress: &Bound<'_, PyAny>,
    ) -> Result<Vec<String>> {
        let (wish, watch) = (serde_json::from_str(wish)?, Watch::new(progress)?);
        let pull = || {
            Upstream::open(url, Options { token, tls_ca, ..Options::default() })?.pull(&self.0, &wish, replace, &*watch)
        };
        Ok(watch.run(progress.py(), || Ok(pull()))??.changed.iter().map(ToString::to_string).collect())
    }

    fn push(&self, url: &str, wish: &str, progress: &Bound<'_, PyAny>) -> Result<()> {
        let (wish, watch) = (serde_json::from_str(wish)?, Watch::new(progress)?);
        Ok(watch
            .run(progress.py(), || Ok(Shelf::open(url).and_then(|shelf| shelf.push(&self.0, &wish, &*watch))))?
            .map(drop)?)
    }

    /// The files that a job would read, by paths that hold from any working directory.
    fn find_files(&self, py: Python<'_>, patterns: Vec<PathBuf>, out: PathBuf) -> Result<Vec<String>> {
        let files = py
            .detach(|| refmap_ingest::find_files(&self.0, &patterns, Some(&out)))
            .map_err(refmap_engine::Error::from)?;
        let path =
            |file: SourceFile| if is_url(&file.name) { file.path.display().to_string() } else { file.location() };
        Ok(files.into_iter().map(path).collect())
    }

    /// `params` is a JSON object.
    fn sql(&self, py: Python<'_>, query: &str, params: &str) -> Result<PyTable> {
        let (options, watch) =
            (SqlOptions { params: serde_json::from_str::<Params>(params)?, ..SqlOptions::default() }, Watch::default());
        let run = |query: Query| Output::collect(|output| query.write(output, &watch)).map(|(rows, ())| rows);
        // A point query is over sooner than a thread could start.
        let begin = || match Query::new(query, &self.0.snapshot()?, &options)? {
            query if query.is_point() => run(query).map(ControlFlow::Break),
            query => Ok(ControlFlow::Continue(query)),
        };
        Ok(to_table(match run_here(py, query, begin)? {
            ControlFlow::Break(rows) => rows,
            ControlFlow::Continue(query) => watch.run(py, || run(query))?,
        })?)
    }

    fn drop(&self, py: Python<'_>, names: Vec<String>) -> Result<()> {
        Ok(py.detach(|| refmap_store::Store::drop(&self.0, &names)).map(drop)?)
    }

    fn collect(&self, py: Python<'_>, all: bool) -> Result<u64> {
        Ok(py.detach(|| self.0.collect(if all { Retention::None } else { Retention::Usual }))?.freed_bytes)
    }

    fn collect_scratch(&self, py: Python<'_>) -> Result<()> {
        Ok(py.detach(|| self.0.collect_scratch())?)
    }

    fn array_names(&self) -> Vec<String> {
        self.0.array_names().iter().map(ToString::to_string).collect()
    }

    fn create_array(
        &self,
        py: Python<'_>,
        name: &str,
        dtype: String,
        item_bytes: u64,
        shape: Vec<u64>,
    ) -> Result<Array> {
        let (name, spec) = (name.parse()?, ArraySpec { dtype, item_bytes, shape });
        Ok(Array(Arc::new(py.detach(|| self.0.create_array(&name, &spec))?)))
    }

    /// With `id`, a later array of the same name is not accepted.
    fn array(&self, name: &str, id: Option<&str>) -> Result<Array> {
        Ok(Array(Arc::new(self.0.array_with_id(name, id.map(str::parse).transpose()?)?)))
    }

    /// Each part is an Arrow array of bytes.
    fn share(&self, py: Python<'_>, parts: Vec<PyArray>) -> Result<Blob> {
        let parts = bytes_of(&parts);
        Ok(Blob(py.detach(|| self.0.share(&parts))?))
    }

    /// Shares what `fetch` returns under this id, unless some process of this host does already.
    fn share_once(&self, id: &str, fetch: &Bound<'_, PyAny>) -> Result<Option<Blob>> {
        let (py, id) = (fetch.py(), id.parse()?);
        let Some(_lock) = py.detach(|| self.0.lock_unless_shared(id))? else { return Ok(None) };
        let parts: Vec<PyArray> = fetch.call0()?.extract()?;
        let parts = bytes_of(&parts);
        Ok(Some(Blob(py.detach(|| self.0.share_as(id, &parts))?)))
    }

    fn shared(&self, id: &str) -> Result<Vec<Memory>> {
        Ok(self.0.shared(id.parse()?)?.into_iter().map(Memory::read_only).collect())
    }
}

fn bytes_of(parts: &[PyArray]) -> Vec<&[u8]> {
    parts.iter().map(|part| part.array().as_primitive::<UInt8Type>().values().as_ref()).collect()
}
