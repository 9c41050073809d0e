//! Table names, and the one rule by which a name that a user wrote finds what it means.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_TABLE_NAME_BYTES: usize = 128;
const MAX_NAMES_LISTED: usize = 20;

/// A table's name. It becomes a file name, so parsing it is also the guard against `../`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
pub struct TableName(String);

impl TableName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for TableName {
    type Error = NameError;

    fn try_from(name: String) -> Result<Self, NameError> {
        let is_allowed = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        if name.is_empty()
            || name.len() > MAX_TABLE_NAME_BYTES
            || name.starts_with('-')
            || !name.chars().all(is_allowed)
        {
            return Err(NameError::InvalidTableName(name));
        }
        Ok(Self(name))
    }
}

impl FromStr for TableName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error("`{0}` cannot name a table or array\nhint: use up to {MAX_TABLE_NAME_BYTES} letters, digits, `_` and `-`")]
    InvalidTableName(String),
    #[error("there is no {kind} `{name}`\nhint: {}", advice(kind, name, known))]
    Unknown { kind: &'static str, name: String, known: Vec<String> },
    #[error("`{name}` could mean the {kind} `{first}` or `{second}`\nhint: write it in the exact letter case")]
    Ambiguous { kind: &'static str, name: String, first: String, second: String },
}

impl NameError {
    pub fn unknown<'a>(kind: &'static str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::Unknown { kind, name: name.to_owned(), known: known.into_iter().map(str::to_owned).collect() }
    }
}

fn advice(kind: &str, name: &str, known: &[String]) -> String {
    if let Some(near) = nearest_name(name, known.iter().map(String::as_str)) {
        return format!("did you mean `{near}`?");
    }
    if known.is_empty() {
        return format!("there are no {kind}s yet");
    }
    let listed: Vec<String> = known.iter().take(MAX_NAMES_LISTED).map(|name| format!("`{name}`")).collect();
    let more = if known.len() > MAX_NAMES_LISTED { ", ..." } else { "" };
    format!("the {kind}s are {}{more}", listed.join(", "))
}

/// The position of exactly `name`, else of the one candidate that matches it ignoring case.
pub fn find_name<'a>(
    kind: &'static str,
    name: &str,
    candidates: impl IntoIterator<Item = &'a str, IntoIter: Clone>,
) -> Result<usize, NameError> {
    let candidates = candidates.into_iter();
    if let Some(position) = candidates.clone().position(|candidate| candidate == name) {
        return Ok(position);
    }
    let folded = name.to_lowercase();
    let mut alike = candidates.clone().enumerate().filter(|(_, candidate)| candidate.to_lowercase() == folded);
    match (alike.next(), alike.next()) {
        (Some((position, _)), None) => Ok(position),
        (Some((_, first)), Some((_, second))) => {
            Err(NameError::Ambiguous { kind, name: name.into(), first: first.into(), second: second.into() })
        }
        (None, _) => Err(NameError::unknown(kind, name, candidates)),
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let folded = name.to_lowercase();
    let tolerance = (name.chars().count() / 3).max(1);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= 4 * tolerance)
        .map(|candidate| (strsim::osa_distance(&folded, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_name_wins_and_case_is_ignored_only_when_that_is_unambiguous() {
        let columns = ["SKU", "sku", "Größe"];
        assert_eq!(find_name("column", "sku", columns).unwrap(), 1);
        assert_eq!(find_name("column", "GRÖßE", columns).unwrap(), 2);
        assert!(matches!(find_name("column", "Sku", columns), Err(NameError::Ambiguous { .. })));
    }

    #[test]
    fn an_unknown_name_suggests_the_near_miss() {
        let error = find_name("column", "cutsomer", ["amount", "customer"]).unwrap_err();
        assert_eq!(error.to_string(), "there is no column `cutsomer`\nhint: did you mean `customer`?");
    }

    #[test]
    fn a_table_name_cannot_leave_its_folder() {
        for name in ["", "..", "../x", "a/b", "a\0", "-x", "a.arrow"] {
            assert!(name.parse::<TableName>().is_err(), "{name:?}");
        }
    }
}
