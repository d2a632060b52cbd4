//! Formats values as SQL literals. MySQL accepts several statements in one round trip only if they have no parameters.

use std::fmt::Write;

use sea_orm::{
    Value,
    sea_query::{MysqlQueryBuilder, QueryBuilder},
};

/// Appends `value` to `out`. Text is written as hex, which rules out SQL injection whatever the content or the SQL
/// mode.
pub fn mysql_literal(value: &Value, out: &mut String) {
    match value {
        Value::BigInt(Some(number)) => write!(out, "{number}").expect("a String takes any write"),
        Value::String(Some(text)) => hex_literal(text.as_bytes(), out),
        Value::Char(Some(letter)) => hex_literal(letter.to_string().as_bytes(), out),
        Value::Bytes(Some(bytes)) => hex_literal(bytes, out),
        other => out.push_str(&MysqlQueryBuilder.value_to_string(other)),
    }
}

fn hex_literal(bytes: &[u8], out: &mut String) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    out.push_str("x'");
    out.extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|n| char::from(DIGITS[n as usize])));
    out.push('\'');
}
