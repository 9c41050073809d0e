use std::sync::Arc;
use std::{fmt, io};

use refmap_schemas::NameError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Where in the input something is. Lines and rows count from one.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Line(Arc<str>, u64),
    Row(Arc<str>, u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(f, "{file}, line {line}"),
            Self::Row(file, row) => write!(f, "{file}, row {row}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no file matches `{pattern}`{}", near.as_ref().map_or(String::new(), |near| format!("\nhint: did you mean `{near}`?")))]
    NoFiles { pattern: String, near: Option<String> },
    #[error("cannot read {file}: {problem}")]
    Unreadable { file: Arc<str>, problem: String },
    #[error("{0} changed while it was being read\nhint: run the command again once the file is complete")]
    Changed(Arc<str>),
    #[error("{place}: {problem}")]
    Malformed { place: Place, problem: String },
    #[error("{place}: the value {value:?} in column `{column}` is not {expected}\nhint: correct it, or change `types`")]
    Misfit { place: Place, column: String, value: String, expected: String },
    #[error("{file}: column `{column}` does not fit the type guessed for it\nhint: declare it in `types`")]
    GuessTooNarrow { file: Arc<str>, column: String },
    #[error(
        "column `{column}` is {first} in {first_file} but {second} in {second_file}\n\
         hint: say which you mean, for example `types = {{ {column:?} = \"text\" }}`"
    )]
    TypeConflict { column: String, first: String, first_file: Arc<str>, second: String, second_file: Arc<str> },
    #[error("{file} has no column `{column}`, which other files have\nhint: add it there, or leave that file out")]
    MissingColumn { file: Arc<str>, column: String },
    #[error(
        "{file}: column `{column}` has {value:?}, which can be read in two ways, and nothing shows which\nhint: {hint}"
    )]
    Ambiguous { file: Arc<str>, column: String, value: String, hint: &'static str },
    #[error("{source}\nhint: that is more than the {limit} bad row(s) that `max_bad_rows` allows")]
    TooManyBadRows { limit: usize, source: Box<Error> },
    /// The failure of a file that was passed over, so that others could be read.
    #[error(transparent)]
    Earlier(Arc<Error>),
    #[error("in `{setting}`: {error}")]
    UnknownColumn { setting: &'static str, error: NameError },
    #[error("{0}")]
    Setting(String),
    #[error("the work was stopped")]
    Stopped,
    #[error("internal error: {0}\nhint: this is a fault in refmap; please report it")]
    Panic(String),
}

impl Error {
    /// Whether one file is to blame, so that other files may still be read.
    pub fn is_fault_of_file(&self) -> bool {
        use Error::*;
        matches!(
            self,
            Unreadable { .. }
                | Changed(_)
                | Malformed { .. }
                | Misfit { .. }
                | MissingColumn { .. }
                | TooManyBadRows { .. }
                | Earlier(_)
        )
    }
}

/// Shortens a value for a message.
pub(crate) fn excerpt(value: &[u8]) -> String {
    const MAX_BYTES: usize = 80;
    let shown = String::from_utf8_lossy(&value[..value.len().min(MAX_BYTES)]);
    if value.len() > MAX_BYTES { format!("{shown}...") } else { shown.into_owned() }
}
