//! Builds an order file: sorts each key's rows, settles where they overlap, and writes the steps that result.

use std::collections::BinaryHeap;
use std::path::Path;

use arrow::array::{Array, ArrayRef, RecordBatch};
use refmap_schemas::{FileEntry, IndexKind, IndexSpec, Overlaps};

use super::file::{Group, Header, Sections, Step, WINDOW, head, is_after, step};
use super::measure::Day;
use super::scale::{Form, Points, Scale, blocks, float_at, without_plus};
use super::text::Address;
use crate::index::null_in_any;
use crate::index::repeats::{Repeat, Repeats, show_row};
use crate::{Error, Result};

/// `columns` are all those of the index. `leaders` gives, for each row, the first that has its key.
pub(in crate::index) fn build_order_index(
    path: &Path,
    table: &RecordBatch,
    definition: &IndexSpec,
    columns: &[usize],
    leaders: Option<&[u32]>,
    repeats: &mut Repeats<'_>,
) -> Result<(FileEntry, fs_err::File)> {
    let (key, ordered) = columns.split_at(definition.key.len());
    let ends: Vec<_> = ordered.iter().map(|&column| (table.schema_ref().field(column), table.column(column))).collect();
    let (scale, chosen) = Scale::fit(definition, &ends)?;
    let fail = |problem: &str, rows: &[usize], hint| {
        let shown = rows.iter().map(|&row| Ok(format!("({})", show_row(table, columns, row)?)));
        let problem = shown.collect::<Result<Vec<_>>>().map(|shown| format!("{} {problem}", shown.join(" and ")));
        problem.map_or_else(|error| error, |problem| Error::Unindexable { problem, rows: rows.into(), hint })
    };
    let spans = Spans::read(&scale, ends[0].1, ends[ends.len() - 1].1).map_err(|fault| match fault {
        Fault::Row(row, problem) => fail(problem, &[row], "correct or remove that row"),
        Fault::Other(error) => error,
    })?;

    let (group_of, keys) = number_groups(table, key, leaders);
    let families = if matches!(scale.form, Form::Address) { 2 } else { 1 };
    let group = |row: usize| group_of.get(row).map_or(1, |&group| group as usize) * families + spans.family(row);
    // Each row as its group, its first word and its id, so that sorting seldom looks further.
    let place = |row: usize| (group(row) as u128) << 96 | u128::from(spans.start(row).0[0]) << 32 | row as u128;
    let mut sorted: Vec<u128> =
        (0..table.num_rows()).filter(|&row| spans.is_present[row] && group(row) >= families).map(place).collect();
    sorted.sort_unstable();
    for ties in sorted.chunk_by_mut(|one, next| one >> 32 == next >> 32).filter(|ties| ties.len() > 1) {
        // Of spans that start together, the inner ones come last.
        ties.sort_by_key(|&place| {
            (spans.start(place as u32 as usize), std::cmp::Reverse(spans.end(place as u32 as usize)))
        });
    }

    let mut steps = Steps { tail_words: spans.words - 1, ..Steps::default() };
    let mut rest = &sorted[..];
    for group in 0..(keys + 1) * families {
        let members = rest.split_off(..rest.partition_point(|place| (place >> 96) as usize <= group));
        let rows = members.unwrap_or_default().chunk_by(|&one, &next| {
            let (one, next) = (one as u32 as usize, next as u32 as usize);
            spans.start(one) == spans.start(next) && spans.end(one) == spans.end(next)
        });
        let settle = |ties: &[u128]| {
            let rows = ties.iter().map(|&place| place as u32 as usize);
            rows.reduce(|earlier, later| repeats.settle(Repeat { earlier, later })).expect("a chunk is not empty")
        };
        let first = steps.steps.len();
        steps.push((&vec![0; spans.words], false), None, first);
        spans.sweep(&scale, rows.map(settle), &mut |point, row| steps.push(point, row, first)).map_err(|rows| {
            let hint = "set `overlaps` to \"narrowest\", \"first\" or \"last\" or, if one range ends where the next \
                        begins, `bounds` to \"[)\"";
            fail("overlap", &rows, hint)
        })?;
        steps.end_group(first)?;
    }
    steps.finish();
    let Steps { groups, buckets, steps, tails, tail_words } = &steps;
    let header = Header {
        form: scale.form,
        column: ordered[chosen],
        table_rows: table.num_rows() as u64,
        tail_words: *tail_words,
        section_bytes: Default::default(),
    };
    Sections { group_of: &group_of, groups, buckets, steps, tails }.write(path, header)
}

/// Each row's group, counting from one, or zero if its key has a null. Also returns how many there are.
fn number_groups(table: &RecordBatch, key: &[usize], leaders: Option<&[u32]>) -> (Vec<u32>, usize) {
    if key.is_empty() {
        return (Vec::new(), 1);
    }
    let nulls = null_in_any(&key.iter().map(|&column| table.column(column).clone()).collect::<Vec<_>>());
    let (mut group_of, mut groups) = (vec![0; table.num_rows()], 0);
    for row in (0..table.num_rows()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
        let leader = leaders.map_or(row, |leaders| leaders[row] as usize);
        groups += u32::from(leader == row);
        group_of[row] = if leader == row { groups } else { group_of[leader] };
    }
    (group_of, groups as usize)
}

/// Some words, and whether the point lies just after them.
type Point<'a> = (&'a [u64], bool);

/// The end of a span, which is not part of it. An open one is after every other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End<'a> {
    At(Point<'a>),
    Open,
}

enum Fault {
    Row(usize, &'static str),
    Other(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// What each row covers.
#[derive(Default)]
struct Spans {
    words: usize,
    starts: Points,
    /// Empty for as-of rows, which last until the next.
    ends: Points,
    is_open: Vec<bool>,
    is_present: Vec<bool>,
}

impl Spans {
    fn read(scale: &Scale, low: &ArrayRef, high: &ArrayRef) -> Result<Self, Fault> {
        let mut spans = Self { words: scale.points(&low.slice(0, 0), Day::Start)?.words, ..Self::default() };
        (spans.starts.words, spans.ends.words) = (spans.words, spans.words);
        for (low, high) in blocks(low).zip(blocks(high)) {
            let before = spans.is_present.len();
            spans.read_block(scale, &low, &high).map_err(|fault| match fault {
                Fault::Row(row, problem) => Fault::Row(before + row, problem),
                other => other,
            })?;
        }
        for row in 0..spans.is_open.len() {
            match spans.end(row).cmp(&End::At(spans.start(row))) {
                std::cmp::Ordering::Less if spans.is_present[row] => {
                    return Err(Fault::Row(row, "ends before it begins"));
                }
                order => spans.is_present[row] &= order.is_gt(),
            }
        }
        Ok(spans)
    }

    fn read_block(&mut self, scale: &Scale, low: &ArrayRef, high: &ArrayRef) -> Result<(), Fault> {
        let (kind, rows, words) = (scale.definition.kind(), low.len(), self.words);
        let exactly = |values: &ArrayRef, day| {
            let (points, nulls) = (scale.points(values, day)?, values.logical_nulls());
            let is_lost =
                |&row: &usize| !points.is_valid(row) && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            (0..rows).find(is_lost).map_or(Ok(points), |row| Err(Fault::Row(row, "has a value that is not a number")))
        };
        let (starts, ends) = match (kind, scale.form) {
            (IndexKind::Cidr, _) => {
                let text = scale.text(low)?;
                let parse = |(row, text): (usize, Option<&str>)| {
                    text.map(Address::parse_network).transpose().map_err(|problem| Fault::Row(row, problem))
                };
                let networks = text.iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>()?;
                let starts = Points::from_addresses(networks.iter().map(|network| Some((*network)?.0)));
                (starts, Some(Points::from_addresses(networks.iter().map(|network| (*network)?.1))))
            }
            (IndexKind::Prefix, Form::Text(alphabet)) => {
                let (text, digits, mut ends) = (scale.text(low)?, alphabet.writer(), scale.points(low, Day::Start)?);
                let length = |row| if text.is_valid(row) { without_plus(text.value(row), true).len() } else { 0 };
                for (row, words) in ends.values.chunks_exact_mut(words).enumerate().filter(|(row, _)| length(*row) > 0)
                {
                    digits.step_past(length(row), words);
                }
                ends.nulls = Some((0..rows).map(|row| length(row) > 0).collect());
                (scale.points(low, Day::Start)?, Some(ends))
            }
            (IndexKind::Range, _) => {
                let [has_low, has_high] = scale.definition.bounds.includes();
                let mut starts = exactly(low, if has_low { Day::Start } else { Day::End })?;
                let mut ends = exactly(high, if has_high { Day::End } else { Day::Start })?;
                for row in 0..rows {
                    starts.is_after[row] = starts.is_valid(row) && (starts.is_after[row] || !has_low);
                    ends.is_after[row] |= has_high;
                    if !starts.is_valid(row) {
                        starts.values[row * words..][..words].fill(0);
                    }
                    if !starts.is_v6.is_empty() && ends.is_valid(row) && starts.is_v6[row] != ends.is_v6[row] {
                        if starts.is_valid(row) {
                            return Err(Fault::Row(row, "mixes IPv4 and IPv6"));
                        }
                        starts.is_v6[row] = ends.is_v6[row];
                    }
                }
                starts.nulls = None;
                (starts, Some(ends))
            }
            _ => (exactly(low, Day::Start)?, None),
        };
        self.is_present.extend((0..rows).map(|row| starts.is_valid(row)));
        self.is_open.extend(ends.iter().flat_map(|ends| (0..rows).map(|row| !ends.is_valid(row))));
        for (all, block) in [(&mut self.starts, starts), (&mut self.ends, ends.unwrap_or_default())] {
            all.values.extend(block.values);
            all.is_after.extend(block.is_after);
            all.is_v6.extend(block.is_v6);
        }
        Ok(())
    }

    fn family(&self, row: usize) -> usize {
        self.starts.is_v6.get(row).map_or(0, |&is_v6| is_v6.into())
    }

    fn start(&self, row: usize) -> Point<'_> {
        self.starts.get(row)
    }

    fn end(&self, row: usize) -> End<'_> {
        if self.is_open.get(row) == Some(&false) { End::At(self.ends.get(row)) } else { End::Open }
    }

    /// Never less for a span than for one inside it.
    fn width(&self, row: usize, form: Form) -> u128 {
        let (End::At((end, _)), (start, _)) = (self.end(row), self.start(row)) else { return u128::MAX };
        let leading = |words: &[u64]| u128::from(words[0]) << 64 | u128::from(words.get(1).copied().unwrap_or(0));
        match form {
            Form::Float | Form::Exact { .. } if leading(start) == 0 => u128::MAX,
            Form::Float => (float_at(end[0]) - float_at(start[0])).abs().to_bits().into(),
            _ => leading(end) - leading(start),
        }
    }

    /// Given rows in the order of their starts, reports each point at which the winner may change.
    /// Fails with two rows that overlap, if no winner is declared.
    fn sweep(
        &self,
        scale: &Scale,
        rows: impl Iterator<Item = usize>,
        emit: &mut dyn FnMut(Point<'_>, Option<usize>),
    ) -> Result<(), [usize; 2]> {
        let (kind, rule) = (scale.definition.kind(), scale.definition.overlaps);
        // The winner is on top. Spans that have ended leave when they get there.
        let mut open: BinaryHeap<(u128, usize, usize)> = BinaryHeap::new();
        for (turn, row) in rows.map(Some).chain([None]).enumerate() {
            let next = row.map_or(End::Open, |row| End::At(self.start(row)));
            while let Some(End::At(end)) = open.peek().map(|&(.., top)| self.end(top)).filter(|&end| end <= next) {
                while open.peek().is_some_and(|&(.., top)| self.end(top) <= End::At(end)) {
                    open.pop();
                }
                emit(end, open.peek().map(|&(.., top)| top));
            }
            let Some(row) = row else { break };
            let rank = match (kind, rule, open.peek()) {
                (IndexKind::AsOf, ..) => {
                    open.clear();
                    0
                }
                (IndexKind::Range, Overlaps::Fail, Some(&(.., other))) => return Err([row.min(other), row.max(other)]),
                (_, Overlaps::Narrowest, _) => !self.width(row, scale.form),
                (_, Overlaps::First, _) => !(row as u128),
                (_, Overlaps::Last, _) => row as u128,
                // Networks and prefixes nest, so the last to start is the longest.
                (_, Overlaps::Fail, _) => 0,
            };
            open.push((rank, turn, row));
            emit(self.start(row), open.peek().map(|&(.., top)| top));
        }
        Ok(())
    }
}

#[derive(Default)]
struct Steps {
    groups: Vec<Group>,
    buckets: Vec<u32>,
    steps: Vec<Step>,
    tails: Vec<u64>,
    tail_words: usize,
}

impl Steps {
    /// The group's steps begin at `first`.
    fn push(&mut self, (words, after): Point<'_>, row: Option<usize>, first: usize) {
        let tail_start = self.tails.len().saturating_sub(self.tail_words);
        if let Some(&last) = self.steps[first..].last()
            && (head(last), &self.tails[tail_start..], is_after(last)) == (words[0], &words[1..], after)
        {
            self.steps.pop();
            self.tails.truncate(tail_start);
        }
        let occupant = row.map_or(0, |row| row as u32 + 1);
        if self.steps[first..].last().is_none_or(|&last| last as u32 != occupant) {
            self.steps.push(step(words[0], after, occupant));
            self.tails.extend_from_slice(&words[1..]);
        }
    }

    fn end_group(&mut self, first: usize) -> Result<()> {
        let steps = &self.steps[first..];
        // Ends such as the year 9999 would crowd all other steps into one bucket.
        let outliers = (steps.len() / 256 + 2).min((steps.len() - 1) / 2);
        let (least, most) = (head(steps[outliers]), head(steps[steps.len() - 1 - outliers]));
        let bucket_bits = if steps.len() <= WINDOW { 0 } else { steps.len().next_power_of_two().ilog2() };
        let shift = (u64::BITS - (most - least).leading_zeros()).saturating_sub(bucket_bits).min(63);
        let last_bucket = if bucket_bits == 0 { 0 } else { (most - least) >> shift };
        if self.steps.len().max(self.buckets.len() + last_bucket as usize) >= u32::MAX as usize - WINDOW {
            return Err(Error::TooManyRows);
        }
        let first_bucket = self.buckets.len() as u32;
        let group = Group { least, first_bucket, last_bucket: last_bucket as u32, shift: shift.into() };
        for (position, &step) in steps.iter().enumerate() {
            let through = self.buckets.len().max(group.bucket(head(step)) as usize + 1);
            self.buckets.resize(through, (first + position) as u32);
        }
        self.buckets.resize((first_bucket + group.last_bucket) as usize + 1, self.steps.len() as u32);
        self.groups.push(group);
        Ok(())
    }

    /// Closes the last bucket, and drops the words that are zero in every step, such as the last of IPv4's.
    fn finish(&mut self) {
        self.buckets.push(self.steps.len() as u32);
        let used = |tail: &[u64]| tail.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
        let kept = self.tails.chunks(self.tail_words.max(1)).map(used).max().unwrap_or(0);
        let mut positions = (0..self.tail_words).cycle();
        self.tails.retain(|_| positions.next().is_some_and(|position| position < kept));
        self.tail_words = kept;
        self.steps.extend([0; WINDOW]);
        self.tails.resize(self.steps.len() * kept, 0);
    }
}
