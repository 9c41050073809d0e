//! What each row of a table covers, and which row wins where several do.

use std::collections::BinaryHeap;
use std::path::Path;

use arrow::array::{Array, ArrayRef};
use refmap_schemas::{IndexKind, Overlaps};

use super::measure::Day;
use super::scale::{Form, Points, Scale, blocks, float_at, without_plus};
use super::text::Address;
use crate::index::scratch::Scratch;
use crate::{Error, Result};

/// Some words, and whether the point lies just after them.
pub(super) type Point<'a> = (&'a [u64], bool);

/// The end of a span, which is not part of it. An open one is after every other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum End<'a> {
    At(Point<'a>),
    Open,
}

pub(super) enum Fault {
    Row(usize, &'static str),
    Other(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

const IS_PRESENT: u8 = 1;
const IS_V6: u8 = 2;
const HAS_END: u8 = 4;
const STARTS_AFTER: u8 = 8;
const ENDS_AFTER: u8 = 16;

pub(super) struct Spans {
    pub words: usize,
    /// Each row's start and then, unless it is an as-of row that lasts until the next, its end.
    points: Scratch<u64>,
    stride: usize,
    flags: Scratch<u8>,
}

impl Spans {
    pub fn read(directory: &Path, scale: &Scale, low: &ArrayRef, high: &ArrayRef) -> Result<Self, Fault> {
        let words = scale.points(&low.slice(0, 0), Day::Start)?.words;
        let stride = if scale.definition.kind() == IndexKind::AsOf { words } else { 2 * words };
        let (points, flags) =
            (Scratch::with_capacity(directory, stride * low.len())?, Scratch::with_capacity(directory, low.len())?);
        let mut spans = Self { words, points, stride, flags };
        for (low, high) in blocks(low).zip(blocks(high)) {
            let before = spans.flags.len();
            spans.read_block(scale, &low, &high).map_err(|fault| match fault {
                Fault::Row(row, problem) => Fault::Row(before + row, problem),
                other => other,
            })?;
        }
        for row in 0..low.len() {
            match spans.end(row).cmp(&End::At(spans.start(row))) {
                std::cmp::Ordering::Less if spans.is_present(row) => {
                    return Err(Fault::Row(row, "ends before it begins"));
                }
                std::cmp::Ordering::Equal => spans.flags[row] &= !IS_PRESENT,
                _ => {}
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
        for row in 0..rows {
            let end = ends.as_ref().map(|ends| ends.get(row));
            self.points.extend(starts.get(row).0.iter().chain(end.map_or(&[][..], |end| end.0)).copied());
            let flags = [
                (IS_PRESENT, starts.is_valid(row)),
                (IS_V6, starts.is_v6.get(row) == Some(&true)),
                (HAS_END, ends.as_ref().is_some_and(|ends| ends.is_valid(row))),
                (STARTS_AFTER, starts.is_after[row]),
                (ENDS_AFTER, end.is_some_and(|end| end.1)),
            ];
            self.flags.push(flags.into_iter().map(|(flag, is_set)| flag * u8::from(is_set)).sum());
        }
        Ok(())
    }

    fn has(&self, row: usize, flag: u8) -> bool {
        self.flags[row] & flag != 0
    }

    pub fn is_present(&self, row: usize) -> bool {
        self.has(row, IS_PRESENT)
    }

    pub fn family(&self, row: usize) -> usize {
        self.has(row, IS_V6).into()
    }

    pub fn start(&self, row: usize) -> Point<'_> {
        (&self.points[row * self.stride..][..self.words], self.has(row, STARTS_AFTER))
    }

    pub fn end(&self, row: usize) -> End<'_> {
        match self.has(row, HAS_END) {
            true => End::At((&self.points[row * self.stride + self.words..][..self.words], self.has(row, ENDS_AFTER))),
            false => End::Open,
        }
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
    pub fn sweep(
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
