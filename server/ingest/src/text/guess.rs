//! Decides a column's type and spelling from all its values, read in every way at once.

use arrow::datatypes::DataType;

use super::respell::{self, Locale, Respelled};
use super::value::{Cell, Evidence, Value, classify};

const LOCALES: [Locale; 2] = [Locale::Point, Locale::Comma];

/// What a column has shown. It only accumulates, so no decision depends on the order of the rows.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Seen {
    pub plain: Evidence,
    respelled: [Evidence; 2],
    /// Whether the two locales have read some value differently.
    differs: bool,
}

/// What settles a column that reads both ways.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Preference {
    pub numbers: Option<Locale>,
    pub dates: Option<Locale>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Guess {
    pub seen: Seen,
    pub is_key: bool,
    pub preference: Preference,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spelling {
    Plain,
    /// Not plain, but both locales read it alike.
    Either,
    As(Locale),
    Ambiguous,
}

impl Seen {
    pub fn add(&mut self, evidence: Evidence) {
        self.merge(Self { plain: evidence, respelled: [evidence; 2], differs: false });
    }

    pub fn merge(&mut self, other: Self) {
        self.plain |= other.plain;
        self.respelled = [0, 1].map(|locale| self.respelled[locale] | other.respelled[locale]);
        self.differs |= other.differs;
    }

    /// Whether the column is text, whatever else it holds.
    pub fn is_settled(&self) -> bool {
        self.respelled.iter().chain([&self.plain]).all(|evidence| evidence.has(Evidence::TEXT))
    }

    pub fn observe<'a>(&mut self, cells: impl IntoIterator<Item = Cell<'a>>, date_format: Option<&str>) {
        let mut buffer = Vec::new();
        for cell in cells {
            if self.is_settled() {
                break;
            }
            let (plain, _) = classify(cell, date_format);
            if !plain.has(Evidence::TEXT | Evidence::DECIMAL | Evidence::NUMBER_OR_CODE) {
                self.add(plain);
                continue;
            }
            self.plain |= plain;
            let values = LOCALES.map(|locale| {
                let seen = &mut self.respelled[locale as usize];
                let (evidence, value) = match locale {
                    _ if seen.has(Evidence::TEXT) => return None,
                    Locale::Point if plain == Evidence::DECIMAL => classify(cell, date_format),
                    _ => read_as(cell, locale, date_format, &mut buffer),
                };
                *seen |= evidence;
                Some(value)
            });
            self.differs |= values[0] != values[1];
        }
    }

    /// The decimal mark that this column alone shows.
    pub fn decimal_mark(&self) -> Option<Locale> {
        match self.respelled.map(|evidence| evidence.data_type(false).is_numeric()) {
            [true, false] => Some(Locale::Point),
            [false, true] => Some(Locale::Comma),
            _ => None,
        }
    }

    pub fn has_short_years(&self) -> bool {
        let is_short = |seen: &Evidence| {
            seen.has(Evidence::SHORT_YEAR) && seen.is_within(Evidence::SHORT_YEAR | Evidence::NULL_WORD)
        };
        self.respelled.iter().any(is_short)
    }
}

impl Guess {
    pub fn decide(&self) -> (DataType, Spelling) {
        let Seen { plain, respelled, differs } = self.seen;
        if plain.data_type(false) != DataType::Utf8 {
            return (plain.data_type(self.is_key), Spelling::Plain);
        }
        let [point, comma] = respelled.map(|evidence| evidence.data_type(false));
        let preferred = if point.is_numeric() { self.preference.numbers } else { self.preference.dates };
        let spelling = match (point != DataType::Utf8, comma != DataType::Utf8) {
            (false, false) => return (DataType::Utf8, Spelling::Plain),
            (true, false) => Spelling::As(Locale::Point),
            (false, true) => Spelling::As(Locale::Comma),
            _ if !differs => Spelling::Either,
            _ => preferred.map_or(Spelling::Ambiguous, Spelling::As),
        };
        match respelled[spelling.locale() as usize].data_type(self.is_key) {
            DataType::Utf8 => (DataType::Utf8, Spelling::Plain),
            data_type => (data_type, spelling),
        }
    }

    /// With a declared type, one value that fits no guess does not undo the spelling of the others.
    pub fn declared_spelling(&self, data_type: &DataType) -> Spelling {
        let preferred = if data_type.is_numeric() { self.preference.numbers } else { self.preference.dates };
        preferred.filter(|_| self.seen.is_settled()).map_or_else(|| self.decide().1, Spelling::As)
    }
}

impl Spelling {
    fn locale(self) -> Locale {
        if let Self::As(locale) = self { locale } else { Locale::Point }
    }

    /// The cell in plain spelling. None if it has no meaning in this one.
    pub fn make_plain<'a>(
        self,
        cell: Cell<'a>,
        date_format: Option<&str>,
        buffer: &'a mut Vec<u8>,
    ) -> Option<Cell<'a>> {
        if self == Self::Plain { Some(cell) } else { Some(respell(cell, self.locale(), date_format, buffer)?.0) }
    }

    pub fn describe(self, data_type: &DataType) -> Option<&'static str> {
        Some(match (self, data_type.is_numeric()) {
            (Self::Plain, _) => return None,
            (Self::Ambiguous, _) => "can be read in two ways",
            (Self::As(Locale::Comma), true) => "as in 1.234,5",
            (_, true) => "as in 1,234.5",
            (Self::As(Locale::Comma), false) => "day first",
            (Self::As(Locale::Point), false) => "month first",
            (Self::Either, false) => "not in ISO 8601",
        })
    }
}

pub(super) fn reads_two_ways(cell: Cell<'_>, date_format: Option<&str>) -> bool {
    let [point, comma] = LOCALES.map(|locale| read_as(cell, locale, date_format, &mut Vec::new()).1);
    point != comma
}

fn read_as(cell: Cell<'_>, locale: Locale, date_format: Option<&str>, buffer: &mut Vec<u8>) -> (Evidence, Value) {
    match respell(cell, locale, date_format, buffer) {
        None => (Evidence::TEXT, Value::Text),
        Some((_, Respelled::ShortYear)) => (Evidence::SHORT_YEAR, Value::Text),
        Some((cell, respelled)) => match classify(cell, date_format) {
            (Evidence::INTEGER, value) if respelled == Respelled::ValueOrCode => (Evidence::INTEGER_OR_CODE, value),
            read => read,
        },
    }
}

fn respell<'a>(
    cell: Cell<'a>,
    locale: Locale,
    date_format: Option<&str>,
    buffer: &'a mut Vec<u8>,
) -> Option<(Cell<'a>, Respelled)> {
    let (Cell::Field(bytes) | Cell::ContinentalField(bytes) | Cell::String(bytes)) = cell else {
        return Some((cell, Respelled::Value));
    };
    let (text, is_string) = (std::str::from_utf8(bytes).ok()?.trim(), matches!(cell, Cell::String(_)));
    buffer.clear();
    if let Some(respelled) = (!is_string).then(|| respell::number(text, locale, buffer)).flatten() {
        return Some((Cell::Field(buffer), respelled));
    }
    buffer.clear();
    // A declared pattern is the only one, and dates in ISO 8601 need no help.
    let is_plain = || matches!(classify(cell, date_format).1, Value::Moment { .. });
    if let Some(respelled) =
        (date_format.is_none() && !is_plain()).then(|| respell::moment(text, locale, buffer)).flatten()
    {
        return Some((Cell::Field(buffer), respelled));
    }
    let has_other_mark = locale == Locale::Comma && text.contains('.') && text.parse::<f64>().is_ok();
    (!has_other_mark).then_some((cell, Respelled::Value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_read_in_the_one_spelling_that_fits_all_of_it() {
        let cases = [
            ("1,5|2|NA", "Float64 As(Comma)"),
            ("1.234,5|7", "Float64 As(Comma)"),
            ("1,234.5|1,000,000", "Float64 As(Point)"),
            ("1,234|12,345,678", "Int64 As(Point)"),
            ("1,23,456|7", "Int64 As(Point)"),
            ("1'234.5|-7", "Float64 As(Point)"),
            ("1 234|56", "Int64 Either"),
            ("1,234|5", "Int64 Ambiguous"),
            ("(1,200.5)|7.25-|3", "Float64 As(Point)"),
            ("(212)|65-", "Utf8 Plain"),
            ("0,125|5", "Float64 As(Comma)"),
            ("1,5|2.5", "Utf8 Plain"),
            ("123 456 789|987 654 321", "Utf8 Plain"),
            ("10.100.200.123", "Utf8 Plain"),
            ("1.2.3|2024.1.3", "Utf8 Plain"),
            ("001,234", "Utf8 Plain"),
            ("01/02/2027|13/02/2027", "Date32 As(Comma)"),
            ("01/02/2027|2/13/2027", "Date32 As(Point)"),
            ("01/02/2027|03/04/2027", "Date32 Ambiguous"),
            ("13/02/2027|02/13/2027", "Utf8 Plain"),
            ("01.02.2027|2027-03-04", "Date32 As(Comma)"),
            ("2027/01/02 00:47|2027/1/3", "Timestamp(µs) Either"),
            ("5 Jan 2027|January 6, 2027|07-JAN-2027", "Date32 Either"),
            ("17/May/2015:10:05:03 +0000|Sun, 17 May 2015 10:05:03 GMT", "Timestamp(µs, \"UTC\") Either"),
            ("1/13/2027 1:05 PM", "Timestamp(µs) As(Point)"),
            ("31/02/2027", "Utf8 Plain"),
            ("31/01/27", "Utf8 Plain"),
        ];
        for (values, expected) in cases {
            let mut guess = Guess::default();
            guess.seen.observe(values.split('|').map(|value| Cell::Field(value.as_bytes())), None);
            let (data_type, spelling) = guess.decide();
            assert_eq!(format!("{data_type} {spelling:?}"), expected, "{values}");
        }
    }
}
