//! Short ways to write JSON Schema.

use serde_json::{Map, Value, json};

/// The document's schemas, by name.
pub type Schemas = Map<String, Value>;

pub fn named(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

pub fn of_type(name: &str) -> Value {
    json!({"type": name})
}

pub fn list(item: Value) -> Value {
    json!({"type": "array", "items": item})
}

pub fn nullable(schema: Value) -> Value {
    json!({"oneOf": [schema, of_type("null")]})
}

pub fn any_of_names(names: &[impl AsRef<str>]) -> Value {
    json!({"oneOf": Vec::from_iter(names.iter().map(|name| named(name.as_ref())))})
}

/// An object whose fields are all optional.
pub fn partial(description: &str, fields: Value) -> Value {
    json!({"type": "object", "description": description, "properties": fields})
}

/// An object whose fields are all required.
pub fn whole(description: &str, fields: Value) -> Value {
    let required = json!(Vec::from_iter(fields.as_object().into_iter().flat_map(Map::keys)));
    let mut schema = partial(description, fields);
    schema["required"] = required;
    schema
}

/// The field that tells the members of a union apart.
pub fn tag(value: &str) -> Value {
    json!({"type": "string", "const": value})
}

/// Turns `message.created` and `Event` into `MessageCreatedEvent`.
pub fn name_for(tag: &str, suffix: &str) -> String {
    tag.split(['.', '_']).map(|word| word[..1].to_uppercase() + &word[1..]).collect::<String>() + suffix
}
