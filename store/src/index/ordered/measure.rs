//! Numbers and times of any type, counted in the ticks of another, with nothing rounded away.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type, TimeUnit, UInt64Type};
use chrono::Utc;

use crate::Result;
use crate::convert::{has_offset, parse_scaled};

const DAY_NANOSECONDS: i128 = 86_400_000_000_000;

/// What a date means beside a time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Day {
    /// As in SQL.
    Midnight,
    /// These three take a time to be on its date, and a date to be this moment of its day.
    Start,
    Middle,
    End,
}

/// The size of a type's smallest step, as a fraction of one or in nanoseconds.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tick {
    times: i128,
    over: i128,
}

impl Tick {
    pub const ONE: Self = Self { times: 1, over: 1 };
    const DAY: Self = Self { times: DAY_NANOSECONDS, over: 1 };

    pub fn of(data_type: &DataType) -> Self {
        let power = |exponent: i8| 10i128.pow(exponent.clamp(0, 38) as u32);
        match *data_type {
            Date32 | Date64 => Self::DAY,
            Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) => Self {
                times: match unit {
                    TimeUnit::Second => power(9),
                    TimeUnit::Millisecond => power(6),
                    TimeUnit::Microsecond => power(3),
                    TimeUnit::Nanosecond => 1,
                },
                over: 1,
            },
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
                Self { times: power(scale.saturating_neg()), over: power(scale) }
            }
            _ => Self::ONE,
        }
    }

    pub fn is_finer_than(self, other: Self) -> bool {
        self.times < other.times || self.over > other.over
    }

    /// How many of the finer tick make the coarser.
    fn ratio(self, other: Self) -> i128 {
        let quotient = |one: i128, other: i128| one.max(other) / one.min(other);
        quotient(self.times, other.times).saturating_mul(quotient(self.over, other.over))
    }

    /// A float as ticks. One that prints as a whole number of them is that number.
    pub fn count(self, value: f64) -> Amount {
        let (times, over) = (self.times as f64, self.over as f64);
        let (ticks, nearest) = (value * over / times, (value * over / times).round());
        match nearest * times / over {
            printed if printed == value => (nearest as i128, 0.0),
            _ if ticks != nearest => (ticks.floor() as i128, ticks - ticks.floor()),
            printed if printed < value => (nearest as i128, f64::EPSILON),
            _ => ((nearest as i128).saturating_sub(1), 1.0 - f64::EPSILON),
        }
    }
}

/// Whole ticks, and a fraction of one more.
pub(super) type Amount = (i128, f64);

#[derive(Default)]
pub(super) struct Measures {
    pub whole: Vec<i128>,
    /// Empty if all are zero.
    pub fractions: Vec<f64>,
    pub nulls: Option<NullBuffer>,
}

impl FromIterator<Option<Amount>> for Measures {
    fn from_iter<I: IntoIterator<Item = Option<Amount>>>(amounts: I) -> Self {
        let split = |amount: Option<Amount>| (amount.unwrap_or_default(), amount.is_some());
        let ((whole, fractions), is_valid): (_, Vec<bool>) = amounts.into_iter().map(split).unzip();
        Self { whole, fractions, nulls: Some(is_valid.into()) }
    }
}

impl Measures {
    pub fn get(&self, row: usize) -> Amount {
        (self.whole[row], self.fractions.get(row).copied().unwrap_or(0.0))
    }

    /// Plain `values`, in the ticks of the type `to`.
    pub fn new(values: &ArrayRef, to: &DataType, day: Day) -> Result<Self> {
        let (from, tick) = (values.data_type(), Tick::of(to));
        let whole = match from {
            Null => vec![0; values.len()],
            Utf8 | LargeUtf8 => return Self::parse(values, to, day),
            Date64 => return Self::new(&cast(values, &Date32)?, to, day),
            // The day is that of the time's own zone.
            Timestamp(_, Some(zone)) if tick == Tick::DAY && !["UTC", "+00:00"].contains(&&**zone) => {
                return Self::new(&cast(values, &Date32)?, to, day);
            }
            Decimal256(_, scale) => return Self::new(&cast(values, &Decimal128(38, *scale.min(&38)))?, to, day),
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => {
                cast(values, &Decimal128(38, *scale))?.as_primitive::<Decimal128Type>().values().to_vec()
            }
            UInt64 => values.as_primitive::<UInt64Type>().values().iter().map(|&value| value.into()).collect(),
            _ if from.is_floating() => {
                let count = |value: Option<f64>| value.filter(|value| !value.is_nan()).map(|value| tick.count(value));
                return Ok(cast(values, &Float64)?.as_primitive::<Float64Type>().iter().map(count).collect());
            }
            _ => cast(values, &Int64)?.as_primitive::<Int64Type>().values().iter().map(|&value| value.into()).collect(),
        };
        Ok(Self { whole, fractions: Vec::new(), nulls: values.logical_nulls() }.rescale(Tick::of(from), tick, day))
    }

    pub fn rescale(mut self, from: Tick, to: Tick, day: Day) -> Self {
        let ratio = from.ratio(to);
        if to.is_finer_than(from) {
            let into_day = if from == Tick::DAY { day.offset(ratio) } else { 0 };
            self.whole.iter_mut().for_each(|value| *value = value.saturating_mul(ratio).saturating_add(into_day));
        } else if from.is_finer_than(to) {
            let divide = |value: &mut i128| {
                // Dividing 128 bits is several times slower.
                let quotient = match (i64::try_from(*value), i64::try_from(ratio)) {
                    (Ok(value), Ok(ratio)) => value.div_euclid(ratio).into(),
                    _ => value.div_euclid(ratio),
                };
                std::mem::replace(value, quotient).wrapping_sub(quotient.wrapping_mul(ratio))
            };
            let remainders = self.whole.iter_mut().map(divide);
            if to == Tick::DAY && day != Day::Midnight {
                remainders.for_each(drop);
            } else {
                self.fractions = remainders.map(|remainder| remainder as f64 / ratio as f64).collect();
            }
        }
        self
    }

    fn parse(text: &ArrayRef, to: &DataType, day: Day) -> Result<Self> {
        let (large, tick) = (cast(text, &LargeUtf8)?, Tick::of(to));
        let values = large.as_string::<i64>().iter().map(|value| value.map(str::trim));
        Ok(match to {
            Time32(_) | Time64(_) => Self::new(&cast(text, &Time64(TimeUnit::Nanosecond))?, to, day)?,
            Date32 | Date64 | Timestamp(..) => {
                let parse = |value: &str| {
                    let is_comparable = tick == Tick::DAY || has_offset(value) == matches!(to, Timestamp(_, Some(_)));
                    let at = string_to_datetime(&Utc, value).ok().filter(|_| is_comparable)?;
                    let ticks_in_day = DAY_NANOSECONDS / tick.times;
                    let into_day = if value.len() == "2027-01-31".len() { day.offset(ticks_in_day) } else { 0 };
                    let nanoseconds = i128::from(at.timestamp()) * 1_000_000_000;
                    Some((nanoseconds + i128::from(at.timestamp_subsec_nanos()) + into_day * tick.times, 0.0))
                };
                let nanoseconds: Self = values.map(|value| parse(value?)).collect();
                nanoseconds.rescale(Tick::ONE, tick, day)
            }
            _ => {
                let parse = |value: &str| {
                    let integer = value.parse::<i64>().ok().and_then(|integer| tick.over.checked_mul(integer.into()));
                    let exact = integer.or_else(|| parse_scaled(value, tick.over.ilog10() as usize)?.to_i128());
                    let float = || Some(tick.count(value.parse().ok().filter(|value: &f64| !value.is_nan())?));
                    exact.filter(|_| tick.times == 1).map(|exact| (exact, 0.0)).or_else(float)
                };
                values.map(|value| parse(value?)).collect()
            }
        })
    }
}

impl Day {
    fn offset(self, ticks_in_day: i128) -> i128 {
        match self {
            Self::Midnight | Self::Start => 0,
            Self::Middle => ticks_in_day / 2,
            Self::End => ticks_in_day - 1,
        }
    }
}
