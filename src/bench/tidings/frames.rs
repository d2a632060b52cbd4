//! The fields that the benchmark reads from the server's frames.

use serde::Deserialize;

/// A frame of any type.
#[derive(Deserialize)]
pub struct Frame<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(default, borrow)]
    pub items: Vec<Event<'a>>,
    pub message: Option<Text<'a>>,
    #[serde(rename = "ref")]
    pub number: Option<u64>,
    pub code: Option<&'a str>,
    pub retry_after: Option<u64>,
    pub head: Option<u64>,
    #[serde(default)]
    pub reset: bool,
}

#[derive(Deserialize)]
pub struct Event<'a> {
    pub user_seq: Option<u64>,
    pub conversation_id: &'a str,
    pub seq: Option<u64>,
    #[serde(borrow)]
    pub data: Data<'a>,
}

#[derive(Deserialize)]
pub struct Data<'a> {
    #[serde(borrow)]
    pub message: Option<Text<'a>>,
}

#[derive(Deserialize)]
pub struct Text<'a> {
    pub seq: u64,
    pub text: &'a str,
}
