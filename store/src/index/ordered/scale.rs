//! Values of any ordered type to points: words that compare as the values do.

use std::net::IpAddr;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Float64Type};
use refmap_schemas::{IndexKind, IndexSpec};
use serde::{Deserialize, Serialize};

use super::measure::{Day, Measures, Tick};
use super::text::{Address, Alphabet, MAX_TEXT_BYTES};
use crate::convert::{Family, check_probe_type, family, probe_mismatch};
use crate::index::{BLOCK_ROWS, normalize};
use crate::kernel::pack_bits;
use crate::{Error, Result, describe_type, plain_type};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Form {
    /// Ticks past `base`, which is below every value of the table. Two words if `is_wide`.
    Exact {
        base: i128,
        is_wide: bool,
    },
    Float,
    Address,
    Text(Alphabet),
}

pub(super) struct Scale {
    pub form: Form,
    /// The column whose type the points are counted in.
    pub field: Field,
    pub definition: IndexSpec,
}

/// Each point is `words` words, most significant first.
#[derive(Default)]
pub(super) struct Points {
    pub words: usize,
    pub values: Vec<u64>,
    /// The value lies just after its words: past them, and before any greater ones.
    pub is_after: Vec<bool>,
    /// Empty unless the points are addresses.
    pub is_v6: Vec<bool>,
    pub nulls: Option<NullBuffer>,
    /// Empty unless the form is exact.
    pub measures: Measures,
}

impl Points {
    #[inline(always)]
    pub fn get(&self, row: usize) -> (&[u64], bool) {
        (&self.values[row * self.words..][..self.words], self.is_after[row])
    }

    pub fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    pub fn from_addresses(addresses: impl ExactSizeIterator<Item = Option<Address>>) -> Self {
        let rows = addresses.len();
        let (mut values, mut is_v6, mut is_valid) = (vec![0; 2 * rows], vec![false; rows], vec![false; rows]);
        for (row, address) in addresses.enumerate().filter_map(|(row, address)| Some((row, address?))) {
            (values[2 * row], values[2 * row + 1]) = ((address.bits >> 64) as u64, address.bits as u64);
            (is_v6[row], is_valid[row]) = (address.is_v6, true);
        }
        let nulls = Some(pack_bits(&is_valid).into());
        Self { words: 2, values, is_after: vec![false; rows], is_v6, nulls, ..Self::default() }
    }
}

pub(in crate::index) fn check_order_types(kind: IndexKind, column: &Field) -> Result<()> {
    use Family::*;
    let problem = match (kind, family(column.data_type())) {
        (IndexKind::Cidr | IndexKind::Prefix | IndexKind::Range, Text | Nothing) => return Ok(()),
        (IndexKind::Prefix, Exact) if column.data_type().is_integer() => return Ok(()),
        (IndexKind::Cidr | IndexKind::Prefix, _) => "networks and prefixes are text",
        (_, Exact | Float | LocalMoment | Instant | TimeOfDay | Span) => return Ok(()),
        // With no values it has no type yet, which only building can tell.
        (_, Text | Nothing) => return Ok(()),
        _ => "only numbers, dates and times have an order to search",
    };
    Err(Error::UnusableKey { column: column.name().clone(), problem: problem.into() })
}

pub(super) fn blocks(column: &ArrayRef) -> impl Iterator<Item = ArrayRef> {
    (0..column.len()).step_by(BLOCK_ROWS).map(|start| column.slice(start, BLOCK_ROWS.min(column.len() - start)))
}

impl Scale {
    /// A scale that holds every value of these columns exactly. Also returns which of them gives its type.
    pub fn fit(definition: &IndexSpec, columns: &[(&Field, &ArrayRef)]) -> Result<(Self, usize)> {
        let has_values = |position: &usize| columns[*position].1.logical_null_count() < columns[*position].1.len();
        let type_at = |position: usize| columns[position].0.data_type();
        let is_finer = |one: &DataType, other: &DataType| {
            !other.is_floating() && (one.is_floating() || Tick::of(one).is_finer_than(Tick::of(other)))
        };
        let filled: Vec<usize> = (0..columns.len()).filter(has_values).collect();
        let finest =
            filled.iter().copied().reduce(|one, two| if is_finer(type_at(two), type_at(one)) { two } else { one });
        let (chosen, unusable) = (finest.unwrap_or(0), |field: &Field, problem: String| Error::UnusableKey {
            column: field.name().clone(),
            problem,
        });
        if let [low, high] = filled[..]
            && family(type_at(low)) != family(type_at(high))
            && !(type_at(low).is_numeric() && type_at(high).is_numeric())
        {
            let (low, high) = (describe_type(type_at(low)), describe_type(type_at(high)));
            let hint = "hint: declare one type for both in `types`, and list any word for an open end in `nulls`";
            return Err(unusable(columns[1].0, format!("it is {high}, and the low end is {low}\n{hint}")));
        }
        let mut scale = Self { form: Form::Float, field: columns[chosen].0.clone(), definition: definition.clone() };
        let all_blocks = || columns.iter().flat_map(|(_, column)| blocks(column));
        let text_form = match (definition.kind(), family(scale.field.data_type())) {
            (IndexKind::Cidr, _) => Some(Form::Address),
            (IndexKind::Prefix, _) | (_, Family::Text) => {
                let mut survey = TextSurvey::default();
                all_blocks().try_for_each(|block| scale.text(&block).map(|text| survey.observe(&text)))?;
                survey.form(definition.kind()).map_err(|problem| unusable(&scale.field, problem))?
            }
            (_, Family::Float) => Some(Form::Float),
            _ => None,
        };
        scale.form = match text_form {
            Some(form) => form,
            None => {
                let mut span: Option<(i128, i128)> = None;
                for (block, day) in all_blocks().flat_map(|block| [(block.clone(), Day::Start), (block, Day::End)]) {
                    let Measures { whole, nulls, .. } = Measures::new(&block, scale.field.data_type(), day)?;
                    let valid = (0..whole.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
                    span = valid
                        .map(|row| (whole[row], whole[row]))
                        .chain(span)
                        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
                }
                let (least, most) = span.unwrap_or_default();
                Form::Exact { base: least.saturating_sub(1), is_wide: most.abs_diff(least) >= u128::from(u64::MAX - 1) }
            }
        };
        Ok((scale, chosen))
    }

    pub fn wants_text(&self) -> bool {
        let kind = self.definition.kind();
        kind == IndexKind::Prefix || (self.field.data_type().is_string() && !matches!(self.form, Form::Address))
    }

    pub fn check_probe(&self, probe: &DataType) -> Result<()> {
        use Family::*;
        let is_day = Tick::of(self.field.data_type()) == Tick::of(&Date32);
        match (self.form, family(probe), family(self.field.data_type())) {
            (Form::Address, Text | Bytes | Exact | Nothing, _) => Ok(()),
            (Form::Address, ..) => Err(probe_mismatch(probe, &self.field, "give addresses as text, integers or bytes")),
            _ if self.wants_text() => check_probe_type(probe, &self.field.clone().with_data_type(Utf8)),
            (_, Exact | Float, Exact | Float) => Ok(()),
            (_, Instant, LocalMoment) if is_day => Ok(()),
            _ => check_probe_type(probe, &self.field),
        }
    }

    /// The text as the index compares it.
    pub fn text(&self, values: &ArrayRef) -> Result<LargeStringArray> {
        let normal = normalize(&cast(values, &LargeUtf8)?, &self.definition.normalize)?;
        Ok(normal.as_string::<i64>().clone())
    }

    pub fn points(&self, values: &ArrayRef, day: Day) -> Result<Points> {
        let rows = values.len();
        let values = &match values.data_type() {
            Dictionary(..) | RunEndEncoded(..) | Utf8View | BinaryView => {
                cast(values, &plain_type(values.data_type()))?
            }
            _ => values.clone(),
        };
        Ok(match self.form {
            Form::Exact { base, is_wide } => {
                let measures = Measures::new(values, self.field.data_type(), day)?;
                let past = measures.whole.iter().map(|&value| if value > base { value.abs_diff(base) } else { 0 });
                let values = match is_wide {
                    true => past.flat_map(|past| [(past >> 64) as u64, past as u64]).collect(),
                    false => past.map(|past| past.min(u64::MAX.into()) as u64).collect(),
                };
                let mut is_after: Vec<bool> = measures.fractions.iter().map(|&fraction| fraction > 0.0).collect();
                is_after.resize(rows, false);
                let (words, nulls) = (1 + usize::from(is_wide), measures.nulls.clone());
                Points { words, values, is_after, nulls, measures, ..Points::default() }
            }
            Form::Float => float_points(values)?,
            Form::Address => match family(values.data_type()) {
                Family::Text => {
                    let text = self.text(values)?;
                    let onward = |row: usize| &text.value_data()[text.value_offsets()[row] as usize..];
                    let parse =
                        |row| text.is_valid(row).then(|| Address::parse_in_place(text.value(row), onward(row)))?;
                    Points::from_addresses((0..rows).map(parse))
                }
                Family::Bytes => {
                    let bytes = cast(values, &LargeBinary)?;
                    Points::from_addresses(bytes.as_binary::<i64>().iter().map(|bytes| Address::from_bytes(bytes?)))
                }
                _ => {
                    let numbers = Measures::new(values, &Int64, day)?;
                    let is_whole = |&row: &usize| {
                        numbers.get(row).1 == 0.0 && numbers.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
                    };
                    let address = |row| Address::from_integer(numbers.whole[Some(row).filter(is_whole)?]);
                    Points::from_addresses((0..rows).map(address))
                }
            },
            Form::Text(alphabet) => {
                let (text, digits) = (self.text(values)?, alphabet.writer());
                let (words, is_prefix) = (digits.words(), self.definition.kind() == IndexKind::Prefix);
                let mut values = vec![0; rows * words];
                let write = |(row, words)| digits.write(without_plus(text.value(row), is_prefix).as_bytes(), words);
                let is_after = values.chunks_exact_mut(words).enumerate().map(write).collect();
                Points { words, values, is_after, nulls: text.nulls().cloned(), ..Points::default() }
            }
        })
    }
}

pub(super) fn without_plus(text: &str, is_prefix: bool) -> &str {
    text.strip_prefix('+').filter(|_| is_prefix).unwrap_or(text)
}

const SIGN: u64 = 1 << 63;

pub(super) fn float_at(word: u64) -> f64 {
    f64::from_bits(if word & SIGN != 0 { word ^ SIGN } else { !word })
}

fn float_points(values: &ArrayRef) -> Result<Points> {
    let floats = cast(values, &Float64)?;
    let mut numbers = floats.as_primitive::<Float64Type>().values().to_vec();
    let mut is_after = vec![false; numbers.len()];
    if matches!(values.data_type(), Int64 | UInt64) {
        // Past 2^53, an integer may lie between two floats.
        let integers = Measures::new(values, &Int64, Day::Start)?.whole;
        for ((number, is_after), integer) in numbers.iter_mut().zip(&mut is_after).zip(integers) {
            *is_after = *number as i128 != integer;
            *number = if *number as i128 > integer { number.next_down() } else { *number };
        }
    }
    let is_number = NullBuffer::new(pack_bits(&numbers.iter().map(|number| !number.is_nan()).collect::<Vec<_>>()));
    // Adding zero turns -0.0 into 0.0.
    let bits = numbers.iter().map(|number| (number + 0.0).to_bits());
    let values = bits.map(|bits| if bits & SIGN == 0 { bits | SIGN } else { !bits }).collect();
    let nulls = NullBuffer::union(floats.logical_nulls().as_ref(), Some(&is_number));
    Ok(Points { words: 1, values, is_after, nulls, ..Points::default() })
}

/// What a text column holds, which decides how its values compare.
#[derive(Default)]
struct TextSurvey {
    alphabet: Option<Alphabet>,
    prefixes: Option<Alphabet>,
    not_digits: Option<String>,
    not_address: Option<String>,
    /// A value that would not sort as text in the way that it means.
    numeric: Option<String>,
}

impl TextSurvey {
    fn observe(&mut self, text: &LargeStringArray) {
        let values = || text.iter().flatten();
        self.alphabet = Alphabet::of(values(), self.alphabet);
        self.prefixes = Alphabet::of(values().map(|value| without_plus(value, true)), self.prefixes);
        let note = |seen: &mut Option<String>, is_it: fn(&str) -> bool| {
            *seen = seen.take().or_else(|| values().find(|value| is_it(value.trim())).map(str::to_owned));
        };
        note(&mut self.not_digits, |value| {
            !(1..=38).contains(&value.len()) || value.contains(|c: char| !c.is_ascii_digit())
        });
        note(&mut self.not_address, |value| value.parse::<IpAddr>().is_err());
        note(&mut self.numeric, |value| {
            let is_date = value.matches(|c: char| !c.is_alphanumeric()).count() > 1;
            let is_number =
                !value.contains(char::is_alphabetic) && (value.contains(['.', ',', ':']) || !value.contains('-'));
            value.trim_start_matches(['-', '+']).starts_with(|c: char| c.is_ascii_digit()) && (is_date || is_number)
        });
    }

    /// None for digits, which compare by value.
    fn form(self, kind: IndexKind) -> Result<Option<Form>, String> {
        let alphabet = if kind == IndexKind::Prefix { self.prefixes } else { self.alphabet };
        let alphabet = alphabet.unwrap_or(Alphabet { least: 0, most: 0, longest: 0 });
        let hint = "hint: declare its type in `types`, with `date_format` or `nulls` if need be";
        match (kind, self.not_digits, self.numeric) {
            _ if alphabet.longest > MAX_TEXT_BYTES => Err(format!("a value is longer than {MAX_TEXT_BYTES} bytes")),
            (IndexKind::Prefix, ..) => Ok(Some(Form::Text(alphabet))),
            (_, None, _) => Ok(None),
            (IndexKind::AsOf, Some(value), _) => Err(format!("it is text, such as {value:?}, and not times\n{hint}")),
            _ if self.not_address.is_none() => Ok(Some(Form::Address)),
            (_, Some(other), Some(value)) => {
                let also = if other == value { String::new() } else { format!(" beside {other:?}") };
                Err(format!("it is text, and {value:?}{also} would not sort by its value\n{hint}"))
            }
            (.., None) => Ok(Some(Form::Text(alphabet))),
        }
    }
}
