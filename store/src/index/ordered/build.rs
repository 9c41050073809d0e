//! Builds an order file: sorts each key's rows, settles where they overlap, and writes the steps that result.

use std::path::Path;

use arrow::array::RecordBatch;
use refmap_schemas::{FileEntry, IndexSpec};

use super::file::{Group, Header, Sections, Step, WINDOW, head, is_after, step};
use super::scale::{Form, Scale};
use super::spans::{Fault, Point, Spans};
use crate::index::null_in_any;
use crate::index::repeats::{Repeat, Repeats, show_row};
use crate::index::scratch::Scratch;
use crate::{Error, Result};

/// `columns` are all those of the index. `leaders` gives, for each row, the first that has its key.
pub(in crate::index) fn build_order_index(
    directory: &Path,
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
    let spans = Spans::read(directory, &scale, ends[0].1, ends[ends.len() - 1].1).map_err(|fault| match fault {
        Fault::Row(row, problem) => fail(problem, &[row], "correct or remove that row"),
        Fault::Other(error) => error,
    })?;

    let (group_of, keys) = number_groups(directory, table, key, leaders)?;
    let families = if matches!(scale.form, Form::Address) { 2 } else { 1 };
    let group = |row: usize| group_of.get(row).map_or(1, |&group| group as usize) * families + spans.family(row);
    // Each row as its group, its first word and its id, so that sorting seldom looks further.
    let place = |row: usize| (group(row) as u128) << 96 | u128::from(spans.start(row).0[0]) << 32 | row as u128;
    let mut sorted = Scratch::with_capacity(directory, table.num_rows())?;
    sorted.extend((0..table.num_rows()).filter(|&row| spans.is_present(row) && group(row) >= families).map(place));
    sorted.sort_unstable();
    for ties in sorted.chunk_by_mut(|one, next| one >> 32 == next >> 32).filter(|ties| ties.len() > 1) {
        // Of spans that start together, the inner ones come last.
        ties.sort_by_key(|&place| {
            (spans.start(place as u32 as usize), std::cmp::Reverse(spans.end(place as u32 as usize)))
        });
    }

    let mut steps = Steps::new(directory, sorted.len(), (keys + 1) * families, spans.words - 1)?;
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
fn number_groups(
    directory: &Path,
    table: &RecordBatch,
    key: &[usize],
    leaders: Option<&[u32]>,
) -> Result<(Scratch<u32>, usize)> {
    if key.is_empty() {
        return Ok((Scratch::zeroed(directory, 0)?, 1));
    }
    let nulls = null_in_any(&key.iter().map(|&column| table.column(column).clone()).collect::<Vec<_>>());
    let (mut group_of, mut groups) = (Scratch::zeroed(directory, table.num_rows())?, 0);
    for row in (0..table.num_rows()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
        let leader = leaders.map_or(row, |leaders| leaders[row] as usize);
        groups += u32::from(leader == row);
        group_of[row] = if leader == row { groups } else { group_of[leader] };
    }
    Ok((group_of, groups as usize))
}

struct Steps {
    groups: Scratch<Group>,
    buckets: Scratch<u32>,
    steps: Scratch<Step>,
    tails: Scratch<u64>,
    tail_words: usize,
}

impl Steps {
    fn new(directory: &Path, rows: usize, groups: usize, tail_words: usize) -> Result<Self> {
        // A row may begin and end a step, and a group has one more, and under two buckets for each.
        let steps = 2 * rows + groups + WINDOW;
        Ok(Self {
            groups: Scratch::with_capacity(directory, groups)?,
            buckets: Scratch::with_capacity(directory, 2 * steps)?,
            steps: Scratch::with_capacity(directory, steps)?,
            tails: Scratch::with_capacity(directory, steps * tail_words)?,
            tail_words,
        })
    }

    /// The group's steps begin at `first`.
    fn push(&mut self, (words, after): Point<'_>, row: Option<usize>, first: usize) {
        let tail_start = self.tails.len().saturating_sub(self.tail_words);
        if let Some(&last) = self.steps[first..].last()
            && (head(last), &self.tails[tail_start..], is_after(last)) == (words[0], &words[1..], after)
        {
            let last = self.steps.len() - 1;
            self.steps.truncate(last);
            self.tails.truncate(tail_start);
        }
        let occupant = row.map_or(0, |row| row as u32 + 1);
        if self.steps[first..].last().is_none_or(|&last| last as u32 != occupant) {
            self.steps.push(step(words[0], after, occupant));
            self.tails.extend(words[1..].iter().copied());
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
            self.buckets.grow_to(group.bucket(head(step)) as usize + 1, (first + position) as u32);
        }
        self.buckets.grow_to((first_bucket + group.last_bucket) as usize + 1, self.steps.len() as u32);
        self.groups.push(group);
        Ok(())
    }

    /// Closes the last bucket, and drops the words that are zero in every step, such as the last of IPv4's.
    fn finish(&mut self) {
        self.buckets.push(self.steps.len() as u32);
        let used = |tail: &[u64]| tail.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
        let kept = self.tails.chunks(self.tail_words.max(1)).map(used).max().unwrap_or(0);
        for step in 0..self.steps.len() {
            self.tails.copy_within(step * self.tail_words..step * self.tail_words + kept, step * kept);
        }
        self.tails.truncate(self.steps.len() * kept);
        self.tail_words = kept;
        self.steps.extend([0; WINDOW]);
        self.tails.grow_to(self.steps.len() * kept, 0);
    }
}
