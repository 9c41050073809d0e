//! Finds a delimited file's dialect, its header, and the comments and titles above that.

use std::fmt;
use std::net::IpAddr;

use refmap_schemas::{Mark, ReadSettings};

use super::blocks::{Fault, not_utf8};
use super::guess::Guess;
use super::records::{Dialect, Record, Records, Tokenizer};
use super::value::Cell;

const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];
const SAMPLE_RECORDS: usize = 40;

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub dialect: Dialect,
    pub comments: Comments,
    pub names: Vec<String>,
    /// The fields that a row must have. Further columns have no name, and come from trailing separators.
    pub required: usize,
    /// The offset of the first data row.
    pub data_start: usize,
    /// Whether a space follows each separator, as in `id, name`.
    pub is_spaced: bool,
    has_header: bool,
    is_header_guessed: bool,
    has_words_below_header: bool,
    is_header_sparse: bool,
    /// The lines above the header, and how many of those were guessed to be titles.
    skipped_lines: usize,
    titles: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Comments {
    #[default]
    None,
    Declared(u8),
    /// Lines that begin with `#` and could not be rows.
    Guessed,
}

impl Comments {
    #[inline]
    pub fn include(self, line: &[u8], is_ragged: bool, width: usize) -> bool {
        match self {
            Self::None => false,
            Self::Declared(mark) => line.first() == Some(&mark),
            Self::Guessed => {
                matches!(line, [b'#', rest @ ..] if is_ragged || (width == 1 && rest.first().is_none_or(u8::is_ascii_whitespace)))
            }
        }
    }
}

impl Layout {
    pub fn notice(&self) -> Option<String> {
        match (self.has_header, self.titles) {
            (false, _) if self.is_header_guessed => {
                Some("its first row is data, so the columns are column1, column2, ...; `header` overrides that".into())
            }
            _ if self.has_words_below_header => Some(
                "the row below the header has words above numbers or dates, and is read as data; if it holds units, \
                 remove it, and if it is the real header, set `skip`"
                    .into(),
            ),
            _ if self.is_header_sparse => Some(
                "its first row names few of the columns, and is read as the header; if it is a title, set `skip`"
                    .into(),
            ),
            (_, 0) => None,
            (_, titles) => Some(format!("passed over {titles} line(s) above the header")),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (delimiter, quote) = (Mark(Some(self.dialect.delimiter)).to_string(), Mark(self.dialect.quote).to_string());
        write!(
            f,
            "delimiter = {delimiter:?}, quote = {quote:?}, header = {}, skip = {}",
            self.has_header, self.skipped_lines
        )
    }
}

/// None if `head` holds too little of the file to tell.
pub(super) fn detect(head: &[u8], is_whole: bool, settings: &ReadSettings) -> Result<Option<Layout>, Fault> {
    let line_end = if head.contains(&b'\n') { b'\n' } else { b'\r' };
    let lines = |text| <[u8]>::split_inclusive(text, move |&byte| byte == line_end);
    let mut start: usize = lines(head).take(settings.skip.unwrap_or(0)).map(<[u8]>::len).sum();
    let mut delimiters = DELIMITERS.to_vec();
    // Excel's own way to name the separator.
    if let Some(line) = lines(&head[start..]).next()
        && let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = *line
    {
        (start, delimiters) = (start + line.len(), vec![delimiter]);
    }
    let text = &head[start..];
    let first_line = lines(text).next().unwrap_or_default().trim_ascii();
    let usual_quote = if matches!(first_line, [b'\'', .., b'\'']) { b'\'' } else { b'"' };
    let (quote, escape) =
        (settings.quote.map_or(Some(usual_quote), |quote| quote.0), settings.escape.and_then(|escape| escape.0));
    let mark = settings.comment.map_or(Some(b'#'), |comment| comment.0);
    let marked = lines(text)
        .filter(|line| !line.trim_ascii().is_empty())
        .take_while(|line| line.first() == mark.as_ref())
        .count();
    let trial = |delimiter| Trial::new(text, is_whole, Dialect { delimiter, quote, escape }, marked, settings);
    // With no delimiter, each line is one field.
    let declared = settings.delimiter.map(|delimiter| vec![delimiter.0.unwrap_or(0)]);
    // Those that the text lacks all split it alike, so the first stands for the rest.
    let mut absent = 0;
    let is_worth_trying = |delimiter: &u8| {
        text.contains(delimiter) || {
            absent += 1;
            absent == 1
        }
    };
    let trials: Vec<Trial> = declared.unwrap_or(delimiters).into_iter().filter(is_worth_trying).map(trial).collect();
    let trial = trials.iter().rev().max_by_key(|trial| trial.score()).expect("there is a delimiter to try");
    let mut layout =
        Layout { dialect: trial.dialect, comments: trial.comments, titles: trial.titles, ..Layout::default() };
    let Some(&first) = trial.records.get(trial.titles).filter(|_| is_whole || trial.records.len() > 2) else {
        return Ok(is_whole.then_some(Layout { data_start: head.len(), ..layout }));
    };

    let unnamed = |position: usize| format!("column{}", position + 1);
    layout.is_header_guessed = settings.header.is_none();
    layout.has_header = settings
        .header
        .map_or_else(|| trial.has_header().map_err(|problem| Fault(start + first.start, problem)), Ok)?;
    layout.skipped_lines = lines(&head[..start + first.start]).count();
    (layout.required, layout.data_start) = (first.fields, start + first.start);
    if layout.has_header {
        let line = &head[..start + first.end];
        std::str::from_utf8(&line[layout.data_start..])
            .map_err(|error| not_utf8(line, layout.data_start + error.valid_up_to()))?;
        if line.contains(&0) {
            let problem = "this is not text\nhint: if it is UTF-16 with no byte order mark, set `encoding` to utf-16le";
            return Err(Fault(0, problem.into()));
        }
        let below = trial.titles + 1;
        layout.has_words_below_header = trial.records.len() > below + 2
            && !trial.filled(trial.records[below]).any(is_value)
            && trial.has_name_of_values(below);
        let is_fuller = |&row: &Record| trial.filled(row).count() >= 2 * trial.filled(first).count().max(1);
        layout.is_header_sparse =
            trial.records.get(below).is_some_and(|row| is_fuller(row) && !trial.filled(*row).any(is_value));
        let later_names = || trial.text.fields(first).skip(1).filter(|name| !name.is_empty());
        layout.is_spaced = later_names().next().is_some() && later_names().all(|name| name.starts_with(b" "));
        let names = trial.text.fields(first).map(|name| {
            let name = match name {
                [b' ', b'"', quoted @ .., b'"'] => quoted,
                _ => name,
            };
            String::from_utf8_lossy(name).trim().to_owned()
        });
        layout.names = names.enumerate().map(|(at, name)| if name.is_empty() { unnamed(at) } else { name }).collect();
        (layout.required, layout.data_start) = (trial.filled_width(first), start + first.end);
    } else if let Some(names) = &settings.columns {
        (layout.names, layout.required) = (names.clone(), names.len());
    } else {
        layout.names = (0..first.fields).map(unnamed).collect();
    }
    Ok(Some(layout))
}

/// The start of a file, as one dialect splits it.
struct Trial {
    dialect: Dialect,
    comments: Comments,
    text: Records,
    /// Without the comments.
    records: Vec<Record>,
    titles: usize,
}

/// Whether a field is a number, a date or an address, and so hardly a column's name.
fn is_value(field: &[u8]) -> bool {
    let mut guess = Guess::default();
    guess.seen.observe([Cell::Field(field)], None);
    let address =
        std::str::from_utf8(field).ok().and_then(|text| text.trim().split('/').next()?.parse::<IpAddr>().ok());
    !guess.decide().0.is_string() || address.is_some()
}

fn integer(field: &[u8]) -> Option<u32> {
    std::str::from_utf8(field).ok()?.trim().parse().ok()
}

impl Trial {
    /// The first `marked` lines begin as comments do.
    fn new(head: &[u8], is_whole: bool, dialect: Dialect, marked: usize, settings: &ReadSettings) -> Self {
        let mut text = Records::default();
        Tokenizer::new(head, dialect).read(marked + SAMPLE_RECORDS, &mut text);
        let records = text.all().iter().copied().filter(|record| is_whole || record.end < head.len()).collect();
        let mut trial = Self { dialect, comments: Comments::None, text, records, titles: 0 };
        let line = |record: &Record| &head[record.start..record.end];
        let rows = trial.records.iter().rev().filter(|record| !line(record).starts_with(b"#"));
        let (width, filled) =
            rows.fold((0, 0), |(width, filled), &row| (width.max(row.fields), filled.max(trial.filled_width(row))));
        let is_comment = |comments: Comments, record: &Record| {
            comments.include(line(record), width > 0 && !(filled..=width).contains(&trial.filled_width(*record)), width)
        };
        // The last of them may be the header, as in `#id,name`.
        let leading = trial.records.iter().take(marked).rposition(|record| is_comment(Comments::Guessed, record));
        let comments = match settings.comment {
            Some(Mark(mark)) => mark.map_or(Comments::None, Comments::Declared),
            None => leading.map_or(Comments::None, |_| Comments::Guessed),
        };
        let later =
            trial.records.iter().skip(leading.filter(|_| settings.comment.is_none()).map_or(0, |last| last + 1));
        (trial.records, trial.comments) =
            (later.filter(|record| !is_comment(comments, record)).copied().collect(), comments);
        if settings.header != Some(false) && settings.skip.is_none() {
            trial.titles = trial.count_titles(head).unwrap_or(0);
        }
        trial
    }

    fn filled_width(&self, record: Record) -> usize {
        self.text.fields(record).rposition(|field| !field.trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }

    fn filled(&self, record: Record) -> impl Iterator<Item = &[u8]> {
        self.text.fields(record).filter(|field| !field.trim_ascii().is_empty())
    }

    fn rows_that_fit(&self, header: usize) -> usize {
        let first = self.records[header];
        let required = self.filled_width(first);
        let fits = |&&row: &&Record| row.fields >= required && self.filled_width(row) <= first.fields;
        self.records[header + 1..].iter().filter(fits).count()
    }

    /// How many fields count up by one, if every value in the row does.
    fn counts_up(&self, record: Record) -> usize {
        let numbers: Option<Vec<u32>> = self.filled(record).filter(|field| is_value(field)).map(integer).collect();
        numbers
            .filter(|numbers| numbers.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(1)))
            .map_or(0, |numbers| numbers.len())
    }

    /// Lines count as titles only above a header that has no numbers but years in it, and that every row fits.
    fn count_titles(&self, head: &[u8]) -> Option<usize> {
        let width = self.records.last()?.fields;
        let is_numbering = |record| self.counts_up(record) > 2 && self.filled(record).find_map(integer) == Some(1);
        let is_title = |record| {
            self.filled_width(record) <= ((width - 1) / 2).max(1) || self.filled(record).count() == 1 && width > 3
        };
        let titles = self.records.iter().position(|&record| !is_title(record) && !is_numbering(record))?;
        let rows = self.records.len() - titles - 1;
        let (last_title, header) = (self.records[titles.checked_sub(1)?], self.records[titles]);
        let is_year =
            |field| integer(field).is_some_and(|year| (1800..2200).contains(&year)) && self.counts_up(header) > 1;
        if rows == 0
            || self.rows_that_fit(titles) < rows
            || !self.filled(header).all(|name| !is_value(name) || is_year(name))
        {
            return None;
        }
        let has_numbers = self.filled(self.records[titles + 1]).any(is_value);
        if is_numbering(last_title) {
            let has_names = self.filled(header).count() == self.filled_width(header);
            return (has_numbers && has_names).then_some(titles);
        }
        // One column of `Smith, John` under `name` looks the same so far, so something more must set the lines apart.
        let gap = &head[last_title.start..header.start];
        let has_gap = gap.iter().filter(|&&byte| byte == b'\n').count() > 1;
        let is_prose = self.filled(self.records[0]).any(|field| field.trim_ascii().contains(&b' '))
            && self.text.fields(header).all(|name| !name.starts_with(b" "));
        (has_gap || is_prose || has_numbers).then_some(titles)
    }

    /// Whether a record has a word above a column of values.
    fn has_name_of_values(&self, record: usize) -> bool {
        self.text.fields(self.records[record]).enumerate().any(|(column, field)| {
            let below = self.records[record + 1..].iter().map(|&row| self.text.field(row, column));
            let mut below = below.filter(|field| !field.is_empty()).peekable();
            !super::value::is_null_word(field) && !is_value(field) && below.peek().is_some() && below.all(is_value)
        })
    }

    /// There is none if the first row begins with a value, and has no name above a column of values.
    fn has_header(&self) -> Result<bool, String> {
        let (first, rows) = (self.records[self.titles], &self.records[self.titles + 1..]);
        let begins_with_value = |record: &Record| is_value(self.text.field(*record, 0));
        if !begins_with_value(&first)
            || !rows.first().is_none_or(begins_with_value)
            || self.has_name_of_values(self.titles)
        {
            return Ok(true);
        }
        if first.fields > 1 && self.counts_up(first) == first.fields {
            return Err(
                "the first row counts up by one, so it could be names or data\nhint: set `header` to true or false"
                    .into(),
            );
        }
        Ok(false)
    }

    fn score(&self) -> Option<impl Ord> {
        let width = self.records.get(self.titles)?.fields;
        let fits_all = self.rows_that_fit(self.titles) == self.records.len() - self.titles - 1;
        Some((width > 1).then_some((fits_all, std::cmp::Reverse(self.titles), width)))
    }
}
