//! Points to row ids.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::DataType;
use refmap_schemas::{AsOf, Direction, IndexKind, IndexSpec, Tolerance};

use super::file::{Header, Sections, Step, WINDOW, head, is_after, step};
use super::measure::{Amount, Day, Measures, Tick};
use super::scale::{Form, Points, Scale, float_at};
use crate::gather::{BULK_ROWS, Columns};
use crate::index::{BLOCK_ROWS, Found, newly_null, to_row_ids};
use crate::kernel::{map_prefetched, prefetch, with_prefetch};
use crate::mapping::Mapping;
use crate::{Error, Result, describe_type};

/// How one lookup searches an ordered index.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Search {
    pub asof: AsOf,
    /// An as-of row at the very probe does not match.
    pub is_strict: bool,
    /// As in SQL. Otherwise a date covers its whole day.
    pub dates_are_midnight: bool,
}

impl From<AsOf> for Search {
    fn from(asof: AsOf) -> Self {
        Self { asof, ..Self::default() }
    }
}

pub(in crate::index) struct OrderIndex {
    header: Header,
    scale: Scale,
    /// A table with no values has no type either, and nothing matches it.
    is_blank: bool,
    pub mapping: Mapping,
}

impl OrderIndex {
    pub fn open(mapping: Mapping, table: &Columns, definition: &IndexSpec) -> Result<Self> {
        let header = Header::parse(mapping.bytes()).ok_or_else(|| mapping.damaged("it is not a whole index"))?;
        let field = (table.schema().fields().get(header.column))
            .filter(|_| header.table_rows == table.stored().num_rows() as u64)
            .ok_or_else(|| mapping.damaged("it belongs to another table"))?;
        let scale = Scale { form: header.form, field: field.as_ref().clone(), definition: definition.clone() };
        let column = table.stored().column(header.column);
        let is_blank = matches!(field.data_type(), DataType::Null | DataType::Utf8)
            && matches!(header.form, Form::Exact { .. })
            && column.logical_null_count() == column.len();
        Ok(Self { header, scale, is_blank, mapping })
    }

    pub fn wants_text(&self) -> bool {
        !self.is_blank && self.scale.wants_text()
    }

    pub fn check_probe(&self, probe: &DataType) -> Result<()> {
        if self.is_blank { Ok(()) } else { self.scale.check_probe(probe) }
    }

    pub fn check_search(&self, search: &Search) -> Result<()> {
        let field = &self.scale.field;
        let wanted = match (search.asof.within, field.data_type().is_temporal()) {
            _ if self.is_blank => return Ok(()),
            (Some(Tolerance::Number(_)), true) => "a unit, as in \"3 days\"",
            (Some(Tolerance::Time(_)), false) => "to be a plain number",
            _ => return Ok(()),
        };
        Err(Error::Setting(format!(
            "`{}` is {}, so `within` needs {wanted}",
            field.name(),
            describe_type(field.data_type())
        )))
    }

    /// `keyed` has a row of each probe's key, if the index has one.
    pub fn find(&self, probes: &ArrayRef, keyed: Option<&UInt32Array>, search: &Search) -> Result<Found> {
        let sections = Sections::of(self.mapping.bytes(), &self.header).expect("it was checked on opening");
        if probes.len() >= BULK_ROWS {
            self.mapping.expect_bulk_reads();
        }
        let is_asof = self.scale.definition.kind() == IndexKind::AsOf;
        let day = match search.asof.direction {
            _ if search.dates_are_midnight => Day::Midnight,
            Direction::Backward if is_asof => Day::End,
            Direction::Nearest => Day::Middle,
            _ => Day::Start,
        };
        let probes = match probes.as_any_dictionary_opt() {
            _ if self.is_blank => arrow::compute::is_not_null(probes).and_then(|known| {
                let zeros = UInt32Array::from(vec![0; known.len()]);
                arrow::compute::nullif(&zeros, &arrow::compute::not(&known)?)
            })?,
            // Each block would otherwise convert the whole dictionary.
            Some(dictionary) => arrow::compute::take(dictionary.values(), dictionary.keys(), None)?,
            None => probes.clone(),
        };
        let (mut occupants, mut invalid) = (Vec::with_capacity(probes.len()), Vec::new());
        for start in (0..probes.len()).step_by(BLOCK_ROWS) {
            let block = probes.slice(start, BLOCK_ROWS.min(probes.len() - start));
            let points = self.scale.points(&block, day)?;
            let unfit = newly_null(block.logical_nulls().as_ref(), points.nulls.as_ref());
            invalid.extend(unfit.into_iter().map(|row| start + row));
            let groups = sections.groups_of(&points, keyed.map(|keyed| keyed.slice(start, block.len())));
            let positions = sections.last_steps(&points, &groups, self.header.tail_words);
            if search.asof == AsOf::default() && !search.is_strict {
                occupants.extend(positions.iter().map(|&position| sections.steps[position] as u32));
            } else {
                let neighbours = Neighbours { index: self, sections: &sections, points: &points };
                let within = search.asof.within.map(|within| self.amount(within));
                let choose = |(row, &position)| neighbours.choose(row, position, search, within);
                occupants.extend(positions.iter().enumerate().map(choose));
            }
        }
        Ok(Found { rows: to_row_ids(occupants, self.header.table_rows, &self.mapping)?, invalid })
    }

    fn amount(&self, within: Tolerance) -> Amount {
        let tick = Tick::of(self.scale.field.data_type());
        match (within, self.scale.form) {
            (Tolerance::Number(number), Form::Float) => (0, number),
            (Tolerance::Number(number), _) => tick.count(number),
            (Tolerance::Time(time), _) => {
                let nanoseconds = Measures { whole: vec![time.as_nanos() as i128], ..Measures::default() };
                nanoseconds.rescale(Tick::ONE, tick, Day::Midnight).get(0)
            }
        }
    }
}

/// The file is not trusted, so whatever lies outside a section reads as group, bucket or step zero: a miss.
impl Sections<'_> {
    fn groups_of(&self, points: &Points, keyed: Option<UInt32Array>) -> Vec<u32> {
        let (group_of, rows) = (self.group_of, points.is_after.len());
        let read = |row: usize| group_of.get(row).copied().unwrap_or(0);
        let mut groups =
            keyed.as_ref().map_or_else(|| vec![1; rows], |keyed| map_prefetched(keyed.values(), group_of, read));
        groups.iter_mut().zip(&points.is_v6).for_each(|(group, &is_v6)| *group = *group << 1 | u32::from(is_v6));
        for nulls in points.nulls.iter().chain(keyed.as_ref().and_then(Array::nulls)) {
            (!nulls.inner()).set_indices().for_each(|row| groups[row] = 0);
        }
        groups
    }

    /// The position of the last step at or before each point. Each pass prefetches for itself.
    fn last_steps(&self, points: &Points, groups: &[u32], tail_words: usize) -> Vec<usize> {
        let Self { groups: all_groups, buckets, steps, .. } = *self;
        let mut heads = points.values.iter().step_by(points.words);
        let bucket = |group: usize| {
            all_groups.get(group).copied().unwrap_or_default().bucket(heads.next().copied().unwrap_or(0))
        };
        let homes = map_prefetched(groups, all_groups, bucket);
        let limit = (steps.len() - WINDOW) as u32;
        let span = |bucket: usize| match buckets.get(bucket..bucket + 2) {
            Some(&[start, end]) if start <= end && end <= limit => (start, end - start),
            _ => (0, 0),
        };
        let spans = map_prefetched(&homes, buckets, span);

        let mut positions = Vec::with_capacity(spans.len());
        let hint = |&(start, _): &(u32, u32)| {
            prefetch(steps, (start as usize).wrapping_sub(1));
            prefetch(steps, start as usize + WINDOW - 1);
        };
        let search = |row: usize| {
            let (start, length) = (spans[row].0 as usize, spans[row].1 as usize);
            let first_word = points.values[row * points.words];
            let count_to = |last: Step| match steps[start..].first_chunk::<WINDOW>() {
                Some(window) if length <= WINDOW => {
                    (0..WINDOW).map(|turn| usize::from((turn < length) & (window[turn] <= last))).sum()
                }
                _ => steps[start..start + length].partition_point(|&step| step <= last),
            };
            let is_narrow = points.words == 1;
            let end = start + count_to(step(first_word, !is_narrow | points.is_after[row], u32::MAX));
            let position = end.saturating_sub(1);
            if is_narrow || head(steps[position]) != first_word {
                return position;
            }
            self.settle_tie(start..end, points.get(row), tail_words)
        };
        with_prefetch(&spans, steps, hint, |burst| positions.extend(burst.map(search)));
        positions
    }

    /// Searches by whole points, where the first word does not decide.
    fn settle_tie(
        &self,
        mut range: std::ops::Range<usize>,
        (words, after): (&[u64], bool),
        tail_words: usize,
    ) -> usize {
        let (tail, unstored) = words[1..].split_at(tail_words);
        let point = (words[0], tail, after || unstored.iter().any(|&word| word != 0));
        while !range.is_empty() {
            let middle = range.start + range.len() / 2;
            let step = self.steps[middle];
            let is_reached = (head(step), &self.tails[middle * tail_words..][..tail_words], is_after(step)) <= point;
            range = if is_reached { middle + 1..range.end } else { range.start..middle };
        }
        range.start.saturating_sub(1)
    }
}

/// The as-of rows on either side of each point. A step with no row begins every group, and so ends the one before.
struct Neighbours<'a> {
    index: &'a OrderIndex,
    sections: &'a Sections<'a>,
    points: &'a Points,
}

impl Neighbours<'_> {
    fn choose(&self, row: usize, position: usize, search: &Search, within: Option<Amount>) -> u32 {
        let at = |position: usize| {
            let occupant = *self.sections.steps.get(position)? as u32;
            (occupant != 0).then(|| (self.distance(row, position), occupant))
        };
        let here = at(position);
        let is_tie = here.is_some_and(|(distance, _)| distance == (0, 0.0));
        let backward = || if is_tie && search.is_strict { at(position.wrapping_sub(1)) } else { here };
        let forward = || if is_tie && !search.is_strict { here } else { at(position + 1) };
        let found = match search.asof.direction {
            Direction::Backward => backward(),
            Direction::Forward => forward(),
            Direction::Nearest => backward().into_iter().chain(forward()).reduce(|a, b| if b.0 < a.0 { b } else { a }),
        };
        found.filter(|(distance, _)| within.is_none_or(|within| *distance <= within)).map_or(0, |(_, found)| found)
    }

    fn distance(&self, row: usize, position: usize) -> Amount {
        let first_word = head(self.sections.steps[position]);
        let Form::Exact { base, is_wide } = self.index.scale.form else {
            let (ours, theirs) = (float_at(self.points.get(row).0[0]), float_at(first_word));
            let apart = if ours == theirs { 0.0 } else { (ours - theirs).abs() };
            return (0, if self.points.is_after[row] { apart.next_up() } else { apart });
        };
        let tail = self.sections.tails.get(position).copied().unwrap_or(0);
        let past = if is_wide { u128::from(first_word) << 64 | u128::from(tail) } else { first_word.into() };
        let (whole, fraction) = self.points.measures.get(row);
        match whole.saturating_sub(base.wrapping_add_unsigned(past)) {
            ahead @ 0.. => (ahead, fraction),
            behind if fraction > 0.0 => (-(behind + 1), 1.0 - fraction),
            behind => (behind.saturating_neg(), 0.0),
        }
    }
}
