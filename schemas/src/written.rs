//! The ways in which settings are written.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{self, Deserializer};

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub(crate) enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

/// Reads `"a"` as `["a"]`.
pub(crate) fn one_or_many<'de, D: Deserializer<'de>, T: From<Vec<String>>>(deserializer: D) -> Result<T, D::Error> {
    Ok(match OneOrMany::deserialize(deserializer)? {
        OneOrMany::One(one) => vec![one].into(),
        OneOrMany::Many(many) => many.into(),
    })
}

pub(crate) fn interval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let interval = humantime::parse_duration(&text).ok().filter(|interval| !interval.is_zero());
    interval
        .map(Some)
        .ok_or_else(|| de::Error::custom(format!("{text:?} is not an interval such as \"30s\", \"15m\" or \"1h\"")))
}

/// A number from 0 to 1.
pub(crate) fn share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match Option::<f64>::deserialize(deserializer)? {
        share @ (None | Some(0.0..=1.0)) => Ok(share),
        Some(other) => Err(de::Error::custom(format!("{other} is not a share from 0 to 1, such as 0.98"))),
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Lets a flag take the same words as the file does.
macro_rules! from_word {
    ($($name:ty),*) => {$(
        impl std::str::FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Self::deserialize(serde::de::IntoDeserializer::into_deserializer(text))
            }
        }
    )*};
}
pub(crate) use from_word;
