//! Decodes a request body or a frame, with errors that name the field.

use std::collections::BTreeMap;

use serde::{Deserialize, de::value::MapDeserializer};
use serde_json::value::RawValue;

use crate::model::{Error, Result};

/// A JSON object whose values are not decoded yet. Skipping a value does not recurse, so deep nesting cannot overflow
/// the stack.
pub struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        serde_json::from_str(text).map(Self).map_err(|error| match error.is_data() {
            true => Error::invalid("expected a JSON object"),
            false => Error::invalid(format!("malformed JSON: {error}")),
        })
    }

    /// Removes one field and decodes it. `null` counts as absent.
    pub fn take<T: Deserialize<'a>>(&mut self, name: &str) -> Result<Option<T>> {
        let decode = |value: &'a RawValue| {
            serde_json::from_str(value.get()).map_err(|error| field_error(name, &error))
        };
        self.0.remove(name).map_or(Ok(None), decode)
    }

    pub fn require<T: Deserialize<'a>>(&mut self, name: &str) -> Result<T> {
        self.take(name)?.ok_or_else(|| Error::invalid(format!("missing field `{name}`")))
    }

    /// Decodes all the fields that are left.
    pub fn decode<T: Deserialize<'a>>(self) -> Result<T> {
        let fields = MapDeserializer::<_, serde_json::Error>::new(self.0.into_iter());
        serde_path_to_error::deserialize(fields)
            .map_err(|error| field_error(&error.path().to_string(), error.inner()))
    }
}

fn field_error(path: &str, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    // Drop the line and column. They are relative to the field's value, not to the body, so they would mislead.
    let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
    let message = match message {
        "unexpected end of hex escape" | "lone leading surrogate in hex escape" => "holds a lone surrogate",
        other => other,
    };
    Error::invalid(if path == "." { message.to_owned() } else { format!("{path}: {message}") })
}
