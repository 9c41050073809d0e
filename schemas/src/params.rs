//! A pipeline's parameters.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{NameError, SpecError, find_name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Option<toml::Value>", untagged)]
pub enum Param {
    Text(String),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    /// Any other value, as the text that Arrow would cast to that type.
    Typed {
        text: String,
        arrow_type: String,
    },
    Null,
}

impl schemars::JsonSchema for Param {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Param".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["string", "number", "boolean"]})
    }
}

impl TryFrom<Option<toml::Value>> for Param {
    type Error = &'static str;

    fn try_from(value: Option<toml::Value>) -> Result<Self, Self::Error> {
        let Some(value) = value else { return Ok(Self::Null) };
        let part = |name| value.get(name).and_then(toml::Value::as_str).map(str::to_owned);
        if let Some((text, arrow_type)) = part("text").zip(part("arrow_type")) {
            return Ok(Self::Typed { text, arrow_type });
        }
        match value {
            toml::Value::String(text) => Ok(Self::Text(text)),
            toml::Value::Datetime(moment) => Ok(Self::Text(moment.to_string())),
            toml::Value::Integer(number) => Ok(Self::Integer(number)),
            toml::Value::Float(number) if number.is_finite() => Ok(Self::Float(number)),
            toml::Value::Boolean(flag) => Ok(Self::Boolean(flag)),
            _ => Err("a parameter is text, a finite number, a date or a boolean"),
        }
    }
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) | Self::Typed { text, .. } => text.fmt(f),
            Self::Null => f.write_str("null"),
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Boolean(flag) => flag.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Params(BTreeMap<String, Param>);

impl Params {
    pub fn insert(&mut self, name: impl ToString, value: Param) {
        self.0.insert(name.to_string(), value);
    }

    /// Overrides a declared parameter. Text is read as the kind of value that the default is.
    pub fn set(&mut self, name: &str, value: &Param) -> Result<(), SpecError> {
        let (name, default) = self.find(name)?;
        let Param::Text(value) = value else {
            self.0.insert(name.clone(), value.clone());
            return Ok(());
        };
        let number = || value.parse().ok().filter(|number: &f64| number.is_finite()).map(Param::Float);
        let (parsed, expected) = match default {
            Param::Text(_) | Param::Typed { .. } | Param::Null => (Some(Param::Text(value.to_owned())), "text"),
            Param::Integer(_) => (value.parse().ok().map(Param::Integer).or_else(number), "a number"),
            Param::Float(_) => (number(), "a number"),
            Param::Boolean(_) => (value.to_lowercase().parse().ok().map(Param::Boolean), "true or false"),
        };
        let name = name.clone();
        let parsed =
            parsed.ok_or_else(|| SpecError::ParamType { name: name.clone(), expected, value: value.into() })?;
        self.0.insert(name, parsed);
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<&Param, NameError> {
        Ok(self.find(name)?.1)
    }

    fn find(&self, name: &str) -> Result<(&String, &Param), NameError> {
        let position = find_name("parameter", name, self.0.keys().map(String::as_str))?;
        Ok(self.0.iter().nth(position).expect("the position came from these keys"))
    }

    /// Replaces `$name` and `${name}` in a path. `$$` is a dollar sign.
    pub fn substitute(&self, template: &str) -> Result<String, NameError> {
        let mut result = String::new();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('$') {
            result.push_str(before);
            let name;
            (name, rest) = after.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or_else(|| {
                after.split_at(after.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(after.len()))
            });
            if name.is_empty() {
                result.push('$');
                rest = rest.strip_prefix('$').unwrap_or(rest);
            } else {
                result.push_str(&self.get(name)?.to_string());
            }
        }
        Ok(result + rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_take_parameters_and_overrides_keep_their_kind() {
        let mut params: Params = toml::from_str("day = 2027-01-02\nlimit = 5").unwrap();
        params.set("limit", &Param::Text("7".into())).unwrap();
        assert_eq!(params.substitute("ref/$day/${limit}_a$$b.csv").unwrap(), "ref/2027-01-02/7_a$b.csv");
        assert_eq!(params.get("limit").unwrap(), &Param::Integer(7));
        assert!(params.set("limit", &Param::Text("many".into())).is_err());
        assert!(params.substitute("$dya").unwrap_err().to_string().contains("did you mean `day`"));
    }
}
