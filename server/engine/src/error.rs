use std::io;
use std::sync::Arc;

use arrow::error::ArrowError;
use datafusion::common::{Column, DataFusionError, SchemaError};
use parquet::errors::ParquetError;
use refmap_schemas::wire::ErrorKind;
use refmap_schemas::{NameError, SpecError, TableName};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] refmap_store::Error),
    #[error(transparent)]
    Ingest(#[from] refmap_ingest::Error),
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Arrow(ArrowError),
    #[error(transparent)]
    Parquet(ParquetError),
    #[error("{}", sql_message(.0))]
    Sql(DataFusionError),
    /// An error that several parts of a plan report together.
    #[error(transparent)]
    Shared(Arc<Error>),
    /// A pipeline, query or output that cannot work as it is written.
    #[error("{0}")]
    Invalid(String),
    #[error("{context}: {source}")]
    Context { context: String, source: Box<Error> },
    /// A failure on one event. The row counts from zero within the batch.
    #[error("row {}: {source}", row + 1)]
    Row { row: usize, source: Box<Error> },
    /// Data that cannot be a table as it is defined.
    #[error("{0}")]
    Refused(String),
    /// Misses that a stage does not allow.
    #[error("{0}")]
    Unmatched(String),
    #[error(
        "table `{table}` is defined differently by {existing} and by {new}\n\
         hint: rename one of them, or pass --replace to overwrite the first"
    )]
    Redefined { table: TableName, existing: String, new: String },
    #[error("{0}, so nothing was changed\nhint: if that is right, load it with --force (in Python, force=True)")]
    Suspect(String),
    #[error("cannot write to {folder}: {problem}")]
    OutputFolder { folder: String, problem: String },
    #[error("the function `{name}` failed: {cause}")]
    Function { name: String, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("the work was interrupted")]
    Interrupted,
}

impl Error {
    pub(crate) fn context(self, context: impl ToString) -> Self {
        Self::Context { context: context.to_string(), source: Box::new(self) }
    }

    pub fn kind(&self) -> ErrorKind {
        use refmap_ingest::Error as Ingest;
        match self {
            Self::Context { source, .. } | Self::Row { source, .. } => source.kind(),
            Self::Shared(source) => source.kind(),
            Self::Store(error) => error.kind(),
            Self::Name(NameError::InvalidTableName(_)) => ErrorKind::Invalid,
            Self::Name(_) | Self::Ingest(Ingest::NoFiles { .. } | Ingest::UnknownColumn { .. }) => ErrorKind::NotFound,
            Self::Io(_) | Self::Ingest(Ingest::Io(_) | Ingest::Panic(_)) => ErrorKind::Internal,
            Self::Ingest(_) | Self::Refused(_) | Self::Unmatched(_) | Self::Arrow(_) | Self::Parquet(_) => {
                ErrorKind::Data
            }
            Self::Sql(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => ErrorKind::Limit,
            Self::Spec(_) | Self::Sql(_) | Self::Invalid(_) | Self::Function { .. } => ErrorKind::Pipeline,
            Self::Redefined { .. } | Self::Suspect(_) | Self::OutputFolder { .. } => ErrorKind::Conflict,
            Self::Interrupted => ErrorKind::Interrupted,
        }
    }

    /// Whether the data or the pipeline is at fault, and not the moment.
    pub(crate) fn is_lasting(&self) -> bool {
        matches!(self.kind(), ErrorKind::Data | ErrorKind::Pipeline | ErrorKind::KeyType)
    }

    /// The error beneath any context.
    pub fn root(&self) -> &Self {
        match self {
            Self::Context { source, .. } | Self::Row { source, .. } => source.root(),
            Self::Shared(source) => source.root(),
            other => other,
        }
    }
}

/// DataFusion prefixes each message with its own category, which tells a user nothing.
fn sql_message(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::SQL(error, _) => {
            format!("cannot parse the SQL: {}", error.to_string().trim_start_matches("sql parser error: "))
        }
        DataFusionError::ArrowError(error, _) => error.to_string(),
        DataFusionError::NotImplemented(message) => format!("this SQL is not supported: {message}"),
        DataFusionError::ResourcesExhausted(_) => {
            "the query needs more memory than it may use\nhint: raise --memory or, on a server, --query-memory".into()
        }
        other => other.message().into_owned(),
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::External(external) if let Some(ours) = external.downcast_ref::<Smuggled>() => {
                Self::Shared(ours.0.clone())
            }
            DataFusionError::SchemaError(schema, _)
                if let SchemaError::FieldNotFound { field, valid_fields } = &**schema =>
            {
                Self::Name(unknown_column(field, valid_fields))
            }
            _ => Self::Sql(error),
        }
    }
}

/// Names the columns in scope as SQL needs them written.
fn unknown_column(wrong: &Column, in_scope: &[Column]) -> NameError {
    let spell = |name: &str| {
        let is_word = name.chars().all(|c| c.is_alphanumeric() || c == '_') && !name.starts_with(char::is_numeric);
        if is_word { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
    };
    let is_in_relation = |column: &&Column| wrong.relation.is_none() || column.relation == wrong.relation;
    let (name, known): (String, Vec<String>) =
        if wrong.relation.is_none() || in_scope.iter().any(|column| is_in_relation(&column)) {
            (wrong.name.clone(), in_scope.iter().filter(is_in_relation).map(|column| spell(&column.name)).collect())
        } else {
            let qualifier =
                |column: &Column| column.relation.as_ref().map_or(String::new(), |table| spell(table.table()) + ".");
            (wrong.flat_name(), in_scope.iter().map(|column| qualifier(column) + &spell(&column.name)).collect())
        };
    NameError::unknown("column", &name, known.iter().map(String::as_str))
}

/// Carries one of these errors through DataFusion, which would otherwise look beneath it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Smuggled(Arc<Error>);

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(Smuggled(Arc::new(error))))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        if let ArrowError::IoError(_, error) = error { Self::Io(error) } else { Self::Arrow(error) }
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(external) => external
                .downcast()
                .map_or_else(|other| Self::Parquet(ParquetError::External(other)), |io| Self::Io(*io)),
            other => Self::Parquet(other),
        }
    }
}
