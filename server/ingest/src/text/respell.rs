//! Numbers and dates as people write them, rewritten in the plain form that [`super::value`] reads.

use std::io::Write;

use chrono::{Month, Weekday};

/// The two conventions that can give one text two meanings. No column holds both numbers and dates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Locale {
    /// `1,234.5`, or the month first.
    Point,
    /// `1.234,5`, or the day first.
    Comma,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Respelled {
    Value,
    /// Groups of three digits all through, as in many phone and account numbers.
    ValueOrCode,
    ShortYear,
}

/// Appends the number to `plain`, if it is one.
pub(super) fn number(text: &str, locale: Locale, plain: &mut Vec<u8>) -> Option<Respelled> {
    let (decimal, thousands) = if locale == Locale::Point { ('.', ',') } else { (',', '.') };
    // Accountants write (1.50) or 1.50-. With no mark in it, that could as well be an area code or an age band.
    let in_accounts = text.strip_prefix('(').map_or_else(|| text.strip_suffix('-'), |rest| rest.strip_suffix(')'));
    let in_accounts = in_accounts.filter(|digits| digits.contains(['.', ',']));
    let unsigned = text.strip_prefix(['-', '\u{2212}']).or(in_accounts).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == decimal) {
        return None;
    }
    let (whole, fraction) = unsigned.split_once(decimal).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let separator = whole.chars().find(|c| !c.is_ascii_digit());
    let groups: Vec<&str> = whole.split(|c| Some(c) == separator).collect();
    if let Some(separator) = separator {
        // Indian numbers have pairs before the last three.
        let is_even = |size: usize| {
            groups[0].len() <= size && groups[1..groups.len() - 1].iter().all(|group| group.len() == size)
        };
        let is_address =
            groups.len() == 4 && separator == '.' && groups.iter().all(|group| group.parse::<u8>().is_ok());
        let is_grouped = [thousands, ' ', '\u{A0}', '\u{202F}', '\'', '\u{2019}'].contains(&separator)
            && groups.iter().all(|group| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit()))
            && groups[groups.len() - 1].len() == 3
            && (is_even(3) || (separator == ',' && is_even(2)));
        (is_grouped && !(is_address && fraction.is_none())).then_some(())?;
    }
    plain.extend((unsigned.len() < text.len()).then_some(b'-'));
    plain.extend(groups.iter().flat_map(|group| group.bytes()));
    if let Some(fraction) = fraction {
        fraction.starts_with(|c: char| c.is_ascii_digit()).then(|| write!(plain, ".{fraction}"))?.ok()?;
    }
    let is_code = matches!(separator, Some(' ' | '.')) && groups.len() > 2 && groups[0].len() == 3 && text == whole;
    Some(if is_code { Respelled::ValueOrCode } else { Respelled::Value })
}

/// Appends the date, and any time after it, to `plain` in ISO 8601. Whether such a day exists is not checked.
pub(super) fn moment(text: &str, locale: Locale, plain: &mut Vec<u8>) -> Option<Respelled> {
    let mut rest = match text.split_once(", ") {
        Some((weekday, rest)) if weekday.parse::<Weekday>().is_ok() => rest,
        _ => text,
    };
    let (mut parts, mut separators) = ([""; 3], [""; 2]);
    for (position, part) in parts.iter_mut().enumerate() {
        let is_number = rest.starts_with(|c: char| c.is_ascii_digit());
        let is_part = |c: char| if is_number { c.is_ascii_digit() } else { c.is_ascii_alphabetic() };
        (*part, rest) = rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
        if let Some(separator) = separators.get_mut(position) {
            (*separator, rest) = rest.split_at(rest.find(|c| !"/-., ".contains(c)).filter(|at| (1..=2).contains(at))?);
        }
    }
    let month = |name: &str| name.parse::<Month>().ok().map(|month| month.number_from_month());
    let small = |digits: &str| digits.parse::<u32>().ok().filter(|_| digits.len() <= 2);
    let [first, second, third] = parts;
    let (year, month, day) = match (month(first), month(second)) {
        (Some(month), _) => (third, month, small(second)?),
        (_, Some(month)) if first.len() == 4 => (first, month, small(third)?),
        (_, Some(month)) => (third, month, small(first)?),
        _ if separators[0] != separators[1] || !["/", "-", ".", ". "].contains(&separators[0]) => return None,
        // Unpadded, it could as well be a release, such as 2024.1.3.
        _ if first.len() == 4 && separators[0] == "." && second.len() + third.len() < 4 => return None,
        _ if first.len() == 4 => (first, small(second)?, small(third)?),
        _ if locale == Locale::Comma => (third, small(second)?, small(first)?),
        // Nobody writes the month first with dots.
        _ if separators[0].starts_with('.') => return None,
        _ => (third, small(first)?, small(second)?),
    };
    if year.len() == 2 && small(year).is_some() && (1..=12).contains(&month) && (1..=31).contains(&day) {
        return Some(Respelled::ShortYear);
    }
    (year.len() == 4 && (year.starts_with(['1', '2']) || ["0001", "9999"].contains(&year))).then_some(())?;
    write!(plain, "{year}-{month:02}-{day:02}").ok()?;
    if rest.is_empty() { Some(Respelled::Value) } else { time(rest, plain).map(|()| Respelled::Value) }
}

fn time(text: &str, plain: &mut Vec<u8>) -> Option<()> {
    let text = text.strip_prefix([' ', 'T', ':', ','])?.trim_start();
    let (clock, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len()));
    let (hour, minutes) = clock.split_once(':')?;
    let (mut hour, mut zone) = (hour.parse::<u8>().ok()?, rest.trim_start());
    if let Some(half) =
        ["am", "pm"].iter().position(|half| zone.get(..2).is_some_and(|word| word.eq_ignore_ascii_case(half)))
    {
        (hour, zone) = ((1..=12).contains(&hour).then_some(hour % 12 + 12 * half as u8)?, zone[2..].trim_start());
    }
    let zone = if ["GMT", "UTC"].contains(&zone) { "Z" } else { zone };
    // Abbreviations such as CST name several zones.
    (zone.is_empty() || zone == "Z" || zone.starts_with(['+', '-'])).then_some(())?;
    write!(plain, "T{hour:02}:{}{zone}", minutes.replace(',', ".")).ok()
}
