use clap::Args;
use refmap_schemas::{ColumnType, DecimalMark, Mark, ReadSettings};

#[derive(Args)]
#[command(next_help_heading = "Reading options")]
pub struct Reading {
    /// Declare types: text, integer, int32, uint64, float, decimal(P,S), boolean, date, time, timestamp or
    /// timestamp(ZONE)
    #[arg(long, value_name = "COLUMN=TYPE,...", value_parser = types)]
    types: Vec<Vec<(String, ColumnType)>>,
    /// The columns to keep or, without a header, the names of all of them
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Whether the first row names the columns [default: guessed]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    header: Option<bool>,
    /// The first row is data, and the columns are column1, column2, ...
    #[arg(long, conflicts_with = "header")]
    no_header: bool,
    /// The number of lines above the header [default: guessed]
    #[arg(long, value_name = "N")]
    skip: Option<usize>,
    /// The separator: one character, or `tab` [default: guessed]
    #[arg(long, value_name = "CHAR")]
    delimiter: Option<Mark>,
    /// The character around fields, or `none` [default: guessed]
    #[arg(long, value_name = "CHAR")]
    quote: Option<Mark>,
    /// The character before a quote inside a field, where quotes are not doubled
    #[arg(long, value_name = "CHAR")]
    escape: Option<Mark>,
    /// The character that begins a line to pass over, or `none` [default: guessed]
    #[arg(long, value_name = "CHAR")]
    comment: Option<Mark>,
    /// Words that mean null in every column of a delimited file
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    nulls: Vec<String>,
    /// Such as windows-1252 [default: UTF-8, or what a byte order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The decimal mark, `.` or `,`, where a column such as 1,234 could have either
    #[arg(long, value_name = "CHAR")]
    decimal: Option<DecimalMark>,
    /// Whether 01/02/2027 is in February, where the column does not show
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    day_first: Option<bool>,
    /// A strftime pattern for dates, such as %d/%m/%y
    #[arg(long, value_name = "PATTERN")]
    date_format: Option<String>,
    /// The sheet of a workbook [default: its only table]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Whether folders named column=value give columns [default: true]
    #[arg(long, value_name = "BOOL", hide_possible_values = true)]
    partitions: Option<bool>,
    /// Set aside up to this many malformed rows of each file, and go on [default: 0]
    #[arg(long, value_name = "N")]
    max_bad_rows: Option<usize>,
}

impl From<Reading> for ReadSettings {
    fn from(reading: Reading) -> Self {
        Self {
            types: reading.types.into_iter().flatten().collect(),
            columns: reading.columns,
            header: reading.header.or(reading.no_header.then_some(false)),
            skip: reading.skip,
            delimiter: reading.delimiter,
            quote: reading.quote,
            escape: reading.escape,
            comment: reading.comment,
            nulls: reading.nulls,
            encoding: reading.encoding,
            decimal: reading.decimal,
            day_first: reading.day_first,
            date_format: reading.date_format,
            sheet: reading.sheet,
            partitions: reading.partitions,
            max_bad_rows: reading.max_bad_rows,
        }
    }
}

pub(super) fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or_else(|| format!("`{text}` has no `=`"))?;
    Ok((name.trim().into(), value.into()))
}

fn types(text: &str) -> Result<Vec<(String, ColumnType)>, String> {
    // The comma of `decimal(10,2)` separates nothing.
    let mut depth = 0;
    let is_separator = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    text.split(is_separator).map(|part| assignment(part).and_then(|(name, kind)| Ok((name, kind.parse()?)))).collect()
}
