//! One table's source to a sealed version.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use refmap_ingest::{BadRow, Hints, Source, in_order};
use refmap_schemas::{Origin, TableName, TableSpec, find_name};
use refmap_store::{SealedTable, Store, TableWriter};

use super::TableSource;
use crate::events::Events;
use crate::reading::with_best_reading;
use crate::sql::{SqlOptions, plan_sql};
use crate::widening::with_widening;
use crate::{Budget, Error, Output, Progress, Result};

/// Enough batches for a whole piece, so that a thread can finish one while another's is being stored.
const BUFFERED_BATCHES: usize = 17;

pub(super) struct Build<'a> {
    pub store: &'a Store,
    pub name: &'a TableName,
    /// It may hold secrets, which the origin's does not.
    pub spec: &'a TableSpec,
    pub origin: &'a Origin,
    pub budget: Budget,
    pub progress: &'a Arc<dyn Progress>,
}

pub(super) struct Built {
    pub sealed: SealedTable,
    pub bad_rows: Vec<BadRow>,
}

/// What a table's indexes say about the types of its columns.
fn hints_of(spec: &TableSpec) -> Hints {
    let indexes = spec.all_indexes().map(|(_, index)| index);
    Hints {
        keys: indexes.clone().flat_map(|index| index.key.clone()).collect(),
        text: indexes.filter_map(|index| index.prefix.clone()).collect(),
        ..Hints::default()
    }
}

impl Build<'_> {
    pub fn run(&self, source: TableSource, files: Vec<refmap_ingest::SourceFile>) -> Result<Built> {
        if let TableSource::Batches(batches) = source {
            let mut writer = Writer::new(self, &batches.schema())?;
            for batch in batches {
                let batch = batch?;
                writer.append(&batch)?;
                self.progress.advance(0, batch.num_rows() as u64)?;
            }
            let sealed = writer.seal(self.origin.clone(), |row| Ok(format!("the data, row {}", row + 1)))?;
            return Ok(Built { sealed, bad_rows: Vec::new() });
        }
        let source = Source::open(files, &self.spec.reading, hints_of(self.spec), self.budget.threads())?;
        with_widening(source, self.budget.threads(), &**self.progress, |source| {
            let (source, sealed) = match &self.spec.query {
                Some(query) => self.run_query(source, query)?,
                None => (source.clone(), self.copy(source)?),
            };
            source.notices().iter().for_each(|notice| self.progress.notice(notice));
            Ok(Built { sealed, bad_rows: (0..source.files().len()).flat_map(|file| source.bad_rows(file)).collect() })
        })
    }

    fn copy(&self, source: &Source) -> Result<SealedTable> {
        enum Read {
            Batch(RecordBatch),
            EndOfPiece { bytes: u64 },
        }
        let fields = source.schema().fields();
        let mut writer = Writer::new(self, source.schema())?;
        for name in self.spec.all_indexes().flat_map(|(_, index)| index.columns()) {
            let column = find_name("column", name, fields.iter().map(|field| field.name().as_str()));
            column.into_iter().try_for_each(|column| source.require_column(column))?;
        }
        let columns: Vec<usize> = (0..fields.len()).collect();
        let (mut rows, mut piece_starts) = (0, vec![0]);
        in_order(
            source.pieces().map(|piece| Ok(piece?)),
            self.budget.threads(),
            BUFFERED_BATCHES,
            |piece, emit| {
                piece.read(&columns, |batch| emit(Read::Batch(batch)))?;
                emit(Read::EndOfPiece { bytes: piece.bytes })
            },
            |read| match read {
                Read::Batch(batch) => {
                    rows += batch.num_rows();
                    writer.append(&batch)?;
                    self.progress.advance(0, batch.num_rows() as u64)
                }
                Read::EndOfPiece { bytes } => {
                    piece_starts.push(rows);
                    self.progress.advance(bytes, 0)
                }
            },
        )?;

        let is_integer = |&column: &usize| matches!(fields[column].data_type(), DataType::Int64 | DataType::UInt64);
        let guessed = columns.iter().copied().filter(is_integer).filter(|&column| source.prints_back(column));
        let integers_from_text = guessed.map(|column| fields[column].name().clone()).collect();
        writer.seal(Origin { integers_from_text, ..self.origin.clone() }, |row| {
            let number = piece_starts.partition_point(|&start| start <= row) - 1;
            let piece = source.pieces().nth(number).transpose()?;
            Ok(piece.map_or_else(
                || format!("row {}", row + 1),
                |piece| piece.place(row - piece_starts[number]).to_string(),
            ))
        })
    }

    fn run_query(&self, source: &Arc<Source>, sql: &str) -> Result<(Arc<Source>, SealedTable)> {
        // It sees no other table, since a change in one would not load this one again.
        let nothing = self.store.snapshot_of([])?;
        let options = SqlOptions {
            events_names: vec!["source".into(), self.name.to_string()],
            ..SqlOptions::within(self.budget)
        };
        let plan = |source: &Arc<Source>| {
            let events = Events::of_files(source, self.budget, self.progress);
            plan_sql(sql, &nothing, Some(&events), &options).map(|planned| (planned.query, planned.text_columns))
        };
        let is_named = |column: &str| sql.to_lowercase().contains(&column.to_lowercase());
        let (source, query) =
            with_best_reading(source, &is_named, &plan).map_err(|error| error.context("in `query`"))?;
        query.check_column_names()?;
        let mut writer = Writer::new(self, query.schema())?;
        query.write(Output::Batches(Box::new(|batch| writer.append(&batch))), &**self.progress)?;
        Ok((source, writer.seal(self.origin.clone(), |row| Ok(format!("row {} of the query", row + 1)))?))
    }
}

/// Writes a table, with a column of its own for each nested field that an index names, such as `user.id`.
struct Writer {
    writer: TableWriter,
    schema: SchemaRef,
    /// The positions that lead to each such field.
    nested: Vec<Vec<usize>>,
}

impl Writer {
    fn new(build: &Build<'_>, schema: &SchemaRef) -> Result<Self> {
        let (mut fields, mut nested) = (schema.fields().to_vec(), Vec::new());
        for name in build.spec.all_indexes().flat_map(|(_, index)| index.columns()) {
            let is_new = find_name("column", name, fields.iter().map(|field| field.name().as_str())).is_err();
            if let Some((path, field)) = find_nested(schema.fields(), name).filter(|_| is_new) {
                fields.push(Arc::new(field.clone().with_name(name).with_nullable(true)));
                nested.push(path);
            }
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        Ok(Self { writer: TableWriter::new(build.store, build.name.clone(), &schema, build.spec)?, schema, nested })
    }

    fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.nested.is_empty() {
            return Ok(self.writer.append(batch)?);
        }
        let child = |parent: ArrayRef, &position: &usize| {
            let child = parent.as_struct().column(position);
            let nulls = NullBuffer::union(parent.nulls(), child.nulls());
            child.to_data().into_builder().nulls(nulls).build().map(make_array)
        };
        let nested = self.nested.iter().map(|path| path[1..].iter().try_fold(batch.column(path[0]).clone(), child));
        let columns = batch.columns().iter().cloned().map(Ok).chain(nested).collect::<Result<_, _>>()?;
        Ok(self.writer.append(&RecordBatch::try_new(self.schema.clone(), columns)?)?)
    }

    fn seal(self, origin: Origin, place: impl Fn(usize) -> Result<String>) -> Result<SealedTable> {
        match self.writer.seal(origin) {
            Err(refmap_store::Error::Unindexable { problem, rows, hint }) => {
                let places = rows.into_iter().map(place).collect::<Result<Vec<_>>>()?.join(" and at ");
                Err(Error::Refused(format!("{problem}, at {places}\nhint: {hint}")))
            }
            sealed => Ok(sealed?),
        }
    }
}

fn find_nested<'a>(
    fields: &'a arrow::datatypes::Fields,
    name: &str,
) -> Option<(Vec<usize>, &'a arrow::datatypes::Field)> {
    let find = |name| find_name("column", name, fields.iter().map(|field| field.name().as_str())).ok();
    let within = |(dot, _)| {
        let position = find(&name[..dot])?;
        let DataType::Struct(children) = fields[position].data_type() else { return None };
        let (path, field) = find_nested(children, &name[dot + 1..])?;
        Some(([vec![position], path].concat(), field))
    };
    find(name).map(|position| (vec![position], &*fields[position])).or_else(|| name.match_indices('.').find_map(within))
}
