//! Finds a delimited file's separator, its header and the titles above it.

use refmap_schemas::ReadSettings;

use super::blocks::{Fault, not_utf8};
use super::records::{Record, Records, Tokenizer};
use super::value::{Cell, Evidence, classify};

const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];
const SAMPLE_RECORDS: usize = 40;

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub delimiter: u8,
    pub names: Vec<String>,
    /// The fields that a row must have. Further columns have no name, and come from trailing separators.
    pub required: usize,
    /// The offset of the first data row.
    pub data_start: usize,
    pub titles: usize,
    /// Whether a space follows each separator, as in `id, name`.
    pub is_spaced: bool,
}

/// None if `head` holds too little of the file to tell.
pub(super) fn detect(head: &[u8], is_whole: bool, settings: &ReadSettings) -> Result<Option<Layout>, Fault> {
    let has_header = settings.header.unwrap_or(true);
    let delimiters = settings.delimiter.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter.0]);
    let trials: Vec<Trial> =
        delimiters.iter().map(|&delimiter| Trial::new(head, is_whole, delimiter, has_header)).collect();
    let trial = trials.iter().rev().max_by_key(|trial| trial.score()).expect("there is a delimiter to try");
    let Some(&first) = trial.records.get(trial.titles) else {
        return Ok(is_whole.then(|| Layout {
            delimiter: trial.delimiter,
            data_start: head.len(),
            ..Layout::default()
        }));
    };
    let unnamed = |position: usize| format!("column{}", position + 1);
    let mut layout =
        Layout { delimiter: trial.delimiter, required: first.fields, titles: trial.titles, ..Layout::default() };
    if has_header {
        let line = &head[..first.end];
        std::str::from_utf8(&line[first.start..]).map_err(|error| not_utf8(line, first.start + error.valid_up_to()))?;
        if line.contains(&0) {
            let problem = "this is not text\nhint: if it is UTF-16 with no byte order mark, set `encoding` to utf-16le";
            return Err(Fault(0, problem.into()));
        }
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
        (layout.required, layout.data_start) = (trial.filled_width(first), first.end);
    } else if let Some(names) = &settings.columns {
        (layout.names, layout.required) = (names.clone(), names.len());
    } else {
        layout.names = (0..first.fields).map(unnamed).collect();
    }
    Ok(Some(layout))
}

/// The start of a file, as one delimiter splits it.
struct Trial {
    delimiter: u8,
    text: Records,
    records: Vec<Record>,
    titles: usize,
}

impl Trial {
    fn new(head: &[u8], is_whole: bool, delimiter: u8, has_header: bool) -> Self {
        let mut text = Records::default();
        Tokenizer::new(head, delimiter).read(SAMPLE_RECORDS, &mut text);
        let records = text.all().iter().copied().filter(|record| is_whole || record.end < head.len()).collect();
        let mut trial = Self { delimiter, text, records, titles: 0 };
        if has_header {
            trial.titles = trial.count_titles(head).unwrap_or(0);
        }
        trial
    }

    fn filled_width(&self, record: Record) -> usize {
        self.text.fields(record).rposition(|field| !field.trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }

    fn rows_that_fit(&self, header: usize) -> usize {
        let first = self.records[header];
        let required = self.filled_width(first);
        let fits = |&&row: &&Record| row.fields >= required && self.filled_width(row) <= first.fields;
        self.records[header + 1..].iter().filter(fits).count()
    }

    /// Lines count as titles only above a header that has no numbers in it, and that every row fits.
    fn count_titles(&self, head: &[u8]) -> Option<usize> {
        let width = self.records.last()?.fields;
        let is_title = |&record: &Record| {
            let is_comment = self.text.field(record, 0).starts_with(b"#") && record.fields != width;
            is_comment || self.filled_width(record) <= ((width - 1) / 2).max(1)
        };
        let titles = self.records.iter().position(|record| !is_title(record))?;
        let is_name = |field| classify(Cell::Field(field), None).0.has(Evidence::TEXT | Evidence::NULL_WORD);
        let rows = self.records.len() - titles - 1;
        let (last_title, header) = (self.records[titles.checked_sub(1)?], self.records[titles]);
        if rows == 0 || self.rows_that_fit(titles) < rows || !self.text.fields(header).all(is_name) {
            return None;
        }
        // One column of `Smith, John` under `name` looks the same so far, so something more must set the lines apart.
        let gap = &head[last_title.start..header.start];
        let has_gap = gap.iter().filter(|&&byte| byte == b'\n').count() > 1;
        let is_prose = self.text.field(self.records[0], 0).trim_ascii().contains(&b' ')
            && self.text.fields(header).all(|name| !name.starts_with(b" "));
        let has_numbers = !self.text.fields(self.records[titles + 1]).all(is_name);
        (has_gap || gap.starts_with(b"#") || is_prose || has_numbers).then_some(titles)
    }

    fn score(&self) -> Option<impl Ord> {
        let width = self.records.get(self.titles)?.fields;
        let fits_all = self.rows_that_fit(self.titles) == self.records.len() - self.titles - 1;
        Some((width > 1).then_some((fits_all, std::cmp::Reverse(self.titles), width)))
    }
}
