//! Metadata: arbitrary JSON that the app attaches. It is kept as text, so that numbers lose no precision.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    column::column_type,
    error::{Error, Result, check_size},
};
use crate::config::Limits;

/// Any JSON object of the app's, within the limits on size and depth.
// Deserialising skips validation, so use it only for what replicas send each other, and for records. A request has `RawMetadata`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(value_type = HashMap<String, Value>)]
pub struct Metadata(Box<RawValue>);

/// Any JSON object of the app's, within the limits on size and depth.
#[derive(Clone, Debug, Deserialize, ToSchema)]
#[schema(as = Metadata, value_type = HashMap<String, Value>)]
pub struct RawMetadata(Box<RawValue>);

column_type!(Metadata, String, |json| json.0.get().to_owned(), |text| RawValue::from_string(text)
    .ok()
    .map(Metadata));

impl From<Metadata> for RawMetadata {
    fn from(unchecked: Metadata) -> Self {
        Self(unchecked.0)
    }
}

impl RawMetadata {
    /// Validates and compacts the metadata. The size limit applies without white space or needless escapes, so it does
    /// not depend on the client's encoder.
    pub fn check(&self, limits: &Limits) -> Result<Metadata> {
        let bytes_max = limits.metadata_bytes.get();
        let levels_max = limits.metadata_levels.get();
        if !self.0.get().starts_with('{') {
            return Err(Error::invalid("metadata: expected a JSON object"));
        }
        let mut text = String::with_capacity(self.0.get().len());
        match write_compact(&self.0, KeyOrder::AsGiven, levels_max, &mut text) {
            Ok(()) => check_size("metadata", text.len(), bytes_max)?,
            Err(Flaw::TooDeep) => {
                return Err(Error::invalid(format!("metadata: nested deeper than {levels_max} levels")));
            }
            Err(Flaw::Json(error)) => return Err(Error::invalid(format!("metadata: {error}"))),
        }
        Ok(Metadata(RawValue::from_string(text).expect("compacting JSON gives JSON")))
    }
}

impl Metadata {
    pub fn bytes(&self) -> usize {
        self.0.get().len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.get() == "{}"
    }

    /// The top-level fields, each with its value if that is a scalar. Equal scalars have the same text, so `1.0` is `1`.
    pub fn fields(&self) -> Vec<(String, Option<String>)> {
        let fields: IndexMap<String, &RawValue> = serde_json::from_str(self.0.get()).unwrap_or_default();
        let scalar = |json: &str| match (json.parse::<i128>(), json.parse::<f64>()) {
            _ if json.starts_with(['{', '[']) => None,
            (Ok(whole), _) => Some(whole.to_string()),
            // Adding 0 turns -0 into 0.
            (_, Ok(number)) if json.contains(['.', 'e', 'E']) && number.is_finite() => {
                Some((number + 0.0).to_string())
            }
            _ => Some(json.to_owned()),
        };
        fields.into_iter().map(|(name, value)| (name, scalar(value.get()))).collect()
    }

    /// Returns the JSON with sorted keys, so that equal objects give the same text whatever order the client used.
    pub fn canonical(&self) -> String {
        let mut text = String::new();
        write_compact(&self.0, KeyOrder::Sorted, usize::MAX, &mut text).expect("metadata was checked");
        text
    }
}

impl Default for Metadata {
    fn default() -> Self {
        Self(RawValue::from_string("{}".to_owned()).expect("{} is JSON"))
    }
}

impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum KeyOrder {
    AsGiven,
    Sorted,
}

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("too deep")]
    TooDeep,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// Writes `value` without white space. Each string is decoded to reject lone surrogates, which `RawValue` accepts.
fn write_compact(value: &RawValue, keys: KeyOrder, levels: usize, out: &mut String) -> Result<(), Flaw> {
    let json = value.get();
    match json.as_bytes().first() {
        Some(b'{' | b'[') if levels == 0 => return Err(Flaw::TooDeep),
        Some(b'{') => {
            let mut fields: IndexMap<String, &RawValue> = serde_json::from_str(json)?;
            if keys == KeyOrder::Sorted {
                fields.sort_keys();
            }
            out.push('{');
            for (index, (key, value)) in fields.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                out.push_str(&serde_json::to_string(key)?);
                out.push(':');
                write_compact(value, keys, levels - 1, out)?;
            }
            out.push('}');
        }
        Some(b'[') => {
            out.push('[');
            for (index, value) in serde_json::from_str::<Vec<&RawValue>>(json)?.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                write_compact(value, keys, levels - 1, out)?;
            }
            out.push(']');
        }
        Some(b'"') => out.push_str(&serde_json::to_string(&serde_json::from_str::<String>(json)?)?),
        _ => out.push_str(json),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Count;

    fn check(json: &str) -> Result<Metadata> {
        let limits =
            Limits { metadata_bytes: Count::new(64), metadata_levels: Count::new(3), ..Limits::default() };
        serde_json::from_str::<RawMetadata>(json).unwrap().check(&limits)
    }

    #[test]
    fn digits_and_key_order_are_kept_and_white_space_is_not() {
        let metadata =
            check("{ \"z\": 1.10, \"a\": [1e999, 12345678901234567890123, \"\\u00e9\"]\n}").unwrap();
        assert_eq!(metadata.0.get(), r#"{"z":1.10,"a":[1e999,12345678901234567890123,"é"]}"#);
        assert_eq!(metadata.canonical(), r#"{"a":[1e999,12345678901234567890123,"é"],"z":1.10}"#);
    }

    #[test]
    fn flaws_are_named() {
        assert!(check(r#"{"a":[[1]]}"#).is_ok());
        for json in [r#"{"a":[[[1]]]}"#, "[]", "1", r#"{"a":"\ud800"}"#, r#"{"\udc00":1}"#] {
            assert!(
                matches!(check(json), Err(Error::Invalid(detail)) if detail.starts_with("metadata: ")),
                "{json}"
            );
        }
        assert!(matches!(check(&format!(r#"{{"a":"{}"}}"#, "x".repeat(57))), Err(Error::TooLarge(_))));
    }
}
