//! One schema for all the files of a source. Columns bind by name.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use indexmap::IndexMap;
use refmap_schemas::{ColumnType, DecimalMark, ReadSettings, find_name};
use refmap_store::{describe_type, plain_type};

use crate::input::{Contents, Input};
use crate::text::{Cell, Guess, Locale, Preference, Reading, Shape};
use crate::typed::common_type;
use crate::{Error, MAX_COLUMNS, Result};

/// What the use of some columns says about their type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hints {
    /// Key columns, which are never guessed to be floats.
    pub keys: Vec<String>,
    /// Columns that are looked up in a text key, and so are read as text.
    pub text: BTreeSet<String>,
    /// Columns that hold no value at all, and are used as numbers.
    pub numbers: BTreeSet<String>,
    /// The columns that files read earlier had. They come first, and no type is narrower than theirs.
    pub earlier: Vec<Field>,
    /// A file that cannot be read fails only its own pieces.
    pub is_lenient: bool,
}

pub(crate) struct Column {
    pub field: Field,
    /// How text files give it.
    pub reading: Reading,
}

/// The columns of a source, and where each file keeps them.
pub(crate) struct Binding {
    pub schema: SchemaRef,
    pub columns: Vec<Column>,
    /// For each file and each column, its position in the file. Its folders' columns follow its own.
    pub positions: Vec<Vec<Option<usize>>>,
}

/// What the files show of one column.
#[derive(Default)]
struct Sightings<'a> {
    text: Option<(Shape, &'a Arc<str>)>,
    typed: Vec<(&'a Field, &'a Arc<str>)>,
    positions: Vec<(usize, usize)>,
}

pub(crate) fn bind(inputs: &[Input], settings: &ReadSettings, hints: &Hints) -> Result<Binding> {
    let earlier_files: Arc<str> = "the files enriched earlier".into();
    let seed = |field| Sightings { typed: vec![(field, &earlier_files)], ..Sightings::default() };
    let mut sightings = hints.earlier.iter().map(|field| (field.name().as_str(), seed(field))).collect();
    sight_columns(inputs, settings, &mut sightings)?;
    let preference = prefer(inputs, settings, &sightings);
    let find = |sightings: &IndexMap<&str, Sightings<'_>>, setting, name: &str| {
        find_name("column", name, sightings.keys().copied()).map_err(|error| Error::UnknownColumn { setting, error })
    };
    let mut declared = IndexMap::new();
    for (name, column_type) in &settings.types {
        let position = find(&sightings, "types", name)?;
        declared.insert(*sightings.get_index(position).expect("it was just found").0, declared_type(column_type)?);
    }
    if let Some(kept) = &settings.columns {
        let mut all = std::mem::take(&mut sightings);
        for name in kept {
            sightings.extend(all.shift_remove_index(find(&all, "columns", name)?));
        }
    }
    let find_all = |names: &mut dyn Iterator<Item = &String>| -> Vec<usize> {
        names.filter_map(|name| find(&sightings, "key", name).ok()).collect()
    };
    let (keys, texts) = (find_all(&mut hints.keys.iter()), find_all(&mut hints.text.iter()));

    let mut positions = vec![vec![None; sightings.len()]; inputs.len()];
    let mut columns = Vec::new();
    for (column, (&name, seen)) in sightings.iter().enumerate() {
        seen.positions.iter().for_each(|&(file, position)| positions[file][column] = Some(position));
        columns.push(match declared.get(name).or(hints.numbers.contains(name).then_some(&DataType::Float64)) {
            Some(declared) => {
                let guess = Guess {
                    seen: seen.text.as_ref().map(|(shape, _)| shape.seen).unwrap_or_default(),
                    is_key: false,
                    preference,
                };
                Column {
                    field: Field::new(name, declared.clone(), true),
                    reading: Reading::Declared(declared.clone(), guess),
                }
            }
            None => seen.settle(name, keys.contains(&column), texts.contains(&column), preference)?,
        });
    }
    let schema = Arc::new(Schema::new(columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>()));
    Ok(Binding { schema, columns, positions })
}

/// How to read what a column alone leaves open. Its decimal mark is that of the other columns.
fn prefer(inputs: &[Input], settings: &ReadSettings, sightings: &IndexMap<&str, Sightings<'_>>) -> Preference {
    let mut marks = sightings.values().filter_map(|seen| seen.text.as_ref()?.0.seen.decimal_mark());
    let shown = marks.next().filter(|&first| marks.all(|mark| mark == first));
    // Those who separate fields with commas do not write 1,234 for a little over one.
    let has_commas = |input: &Input| {
        input.text().and_then(|text| text.layout()).is_none_or(|layout| layout.dialect.delimiter == b',')
    };
    let declared = settings.decimal.map(|mark| if mark == DecimalMark::Comma { Locale::Comma } else { Locale::Point });
    Preference {
        numbers: declared.or(shown).or(inputs.iter().all(has_commas).then_some(Locale::Point)),
        dates: settings.day_first.map(|day_first| if day_first { Locale::Comma } else { Locale::Point }),
    }
}

fn sight_columns<'a>(
    inputs: &'a [Input],
    settings: &ReadSettings,
    sightings: &mut IndexMap<&'a str, Sightings<'a>>,
) -> Result<()> {
    for (file, input) in inputs.iter().enumerate() {
        let names = input.column_names();
        if names.len() > MAX_COLUMNS {
            return Err(input.file.unreadable(format!("it has more than {MAX_COLUMNS} columns")));
        }
        let blank = if let Contents::Text(text) = &input.contents { text.blank_columns() } else { Vec::new() };
        let known = sightings.len();
        for (position, &name) in names.iter().enumerate().filter(|(position, _)| !blank.contains(position)) {
            // Another file's column in another letter case is the same one, unless this file has both.
            let alike = || {
                let earlier = || sightings.keys().take(known).copied();
                let other = earlier().nth(find_name("column", name, earlier()).ok()?)?;
                (find_name("column", other, names.iter().copied()).ok()? == position).then_some(other)
            };
            let name = if sightings.contains_key(name) { name } else { alike().unwrap_or(name) };
            let seen = sightings.entry(name).or_default();
            if seen.positions.last().is_some_and(|&(other, _)| other == file) {
                return Err(input.file.unreadable(format!("two columns are named `{name}`\nhint: rename one of them")));
            }
            seen.positions.push((file, position));
            let mut merge =
                |shape: &Shape| seen.text.get_or_insert((Shape::default(), &input.file.name)).0.merge(shape);
            match (&input.contents, input.partition(position)) {
                (_, Some(value)) => {
                    let mut shape = Shape::default();
                    shape.seen.observe([Cell::of_partition(value)], settings.date_format.as_deref());
                    merge(&shape);
                }
                (Contents::Text(text), _) => merge(&text.rows.fields[position]),
                (Contents::Typed { schema, .. }, _) => seen.typed.push((schema.field(position), &input.file.name)),
                (Contents::Failed(_), _) => {}
            }
        }
    }
    Ok(())
}

impl Sightings<'_> {
    fn settle(&self, name: &str, is_key: bool, is_text: bool, preference: Preference) -> Result<Column> {
        let mut typed = self.typed.iter().map(|&(field, file)| (plain_type(field.data_type()), file));
        let is_text = is_text || typed.clone().any(|(data_type, _)| data_type == DataType::Utf8);
        let reading = self
            .text
            .as_ref()
            .filter(|_| !is_text)
            .map_or(Reading::Text, |(shape, _)| shape.reading(is_key, preference));
        let guessed = self.text.as_ref().filter(|(shape, _)| self.typed.is_empty() || !shape.is_blank());
        let first = guessed.map(|&(_, file)| (reading.data_type(), file)).or_else(|| typed.next());
        let (data_type, _) = typed.try_fold(
            first.expect("some file has the column"),
            |(first, first_file), (second, second_file)| {
                let conflict = || Error::TypeConflict {
                    column: name.into(),
                    first: describe_type(&first),
                    first_file: first_file.clone(),
                    second: describe_type(&second),
                    second_file: second_file.clone(),
                };
                let file = if first == DataType::Null { second_file } else { first_file };
                Ok::<_, Error>((common_type(&first, &second).ok_or_else(conflict)?, file))
            },
        )?;
        // Metadata, such as the name of an extension type, holds only for the type that it came with.
        let original = self.typed.iter().find(|(field, _)| field.data_type() == &data_type);
        let field = Field::new(name, data_type, true);
        let field =
            original.into_iter().fold(field, |field, (original, _)| field.with_metadata(original.metadata().clone()));
        Ok(Column { field, reading })
    }
}

fn declared_type(column_type: &ColumnType) -> Result<DataType> {
    Ok(match column_type {
        ColumnType::Text => DataType::Utf8,
        ColumnType::Boolean => DataType::Boolean,
        ColumnType::Int32 => DataType::Int32,
        ColumnType::Int64 => DataType::Int64,
        ColumnType::UInt64 => DataType::UInt64,
        ColumnType::Float => DataType::Float64,
        ColumnType::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
        ColumnType::Date => DataType::Date32,
        ColumnType::Time => DataType::Time64(TimeUnit::Microsecond),
        ColumnType::Timestamp { zone } => {
            if let Some(zone) = zone.as_ref().filter(|zone| zone.parse::<arrow::array::timezone::Tz>().is_err()) {
                return Err(Error::Setting(format!("`{zone}` is not a time zone; try UTC, Europe/Paris or +01:00")));
            }
            DataType::Timestamp(TimeUnit::Microsecond, zone.as_deref().map(Into::into))
        }
    })
}
