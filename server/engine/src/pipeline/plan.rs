//! What a pipeline becomes for some events.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use refmap_store::describe_type;

use crate::events::Events;
use crate::sql::Query;
use crate::{Program, Result};

pub(crate) enum Plan {
    /// The whole job is one program over these columns of the events.
    Program {
        program: Arc<Program>,
        columns: Vec<usize>,
    },
    Query(Box<Query>),
}

impl Plan {
    pub fn schema(&self) -> &SchemaRef {
        match self {
            Self::Program { program, .. } => program.schema(),
            Self::Query(query) => query.schema(),
        }
    }

    /// The event columns that it reads at all.
    pub fn read_columns(&self) -> Vec<usize> {
        match self {
            Self::Program { columns, .. } => columns.clone(),
            Self::Query(query) => query.event_columns(),
        }
    }

    pub fn is_row_by_row(&self) -> bool {
        !matches!(self, Self::Query(query) if !query.is_row_by_row())
    }

    /// The event columns that some stage depends on.
    pub fn needed_columns(&self) -> Vec<usize> {
        match self {
            Self::Program { program, columns } => {
                let inputs = program.input_columns();
                program
                    .needed_columns()
                    .filter_map(|needed| Some(columns[inputs.binary_search(&needed).ok()?]))
                    .collect()
            }
            Self::Query(query) => query.event_columns(),
        }
    }

    pub fn explain(&self, events: &Events) -> Result<String> {
        let plan = match self {
            Self::Program { program, columns } => format!("{program}\n  {}\n", events.describe(columns)),
            Self::Query(query) => query.explain()?,
        };
        let column = |field: &Arc<arrow::datatypes::Field>| {
            format!("  {}: {}\n", field.name(), describe_type(field.data_type()))
        };
        Ok(format!("{plan}\nOutput:\n{}", self.schema().fields().iter().map(column).collect::<String>()))
    }
}
