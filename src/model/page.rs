//! Pagination: pages by cursor and by sequence number, and the `cursor` and `limit` parameters.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error as _},
};
use utoipa::ToSchema;

use super::{
    error::{Error, Result},
    message::Message,
};

/// One page of a list. Pass `next` as `cursor` for the following one.
#[derive(Debug, Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    #[schema(required)]
    pub next: Option<Cursor>,
}

impl<T> Page<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }

    /// Builds a page from a query that asked for [`Limit::probe`] rows. `position` gives a row's cursor.
    pub fn from_probe<P: Serialize>(mut rows: Vec<T>, limit: Limit, position: impl Fn(&T) -> P) -> Self {
        let next = limit.cut(&mut rows).then(|| rows.last().map(|row| Cursor::at(&position(row)))).flatten();
        Self { items: rows, next }
    }
}

/// One page of a list that is paged by sequence number, in ascending order.
#[derive(Debug, Serialize, ToSchema)]
pub struct SeqPage<T> {
    pub items: Vec<T>,
    /// Whether more lies in the direction that the request went.
    pub has_more: bool,
}

/// An opaque place in a list.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cursor(String);

impl Cursor {
    pub fn at(position: &impl Serialize) -> Self {
        let json = serde_json::to_vec(position).expect("a position is numbers and strings");
        Self(BASE64_URL_SAFE_NO_PAD.encode(json))
    }

    pub fn position<P: DeserializeOwned>(cursor: Option<&Self>) -> Result<Option<P>> {
        let decode = |cursor: &Self| {
            let json = BASE64_URL_SAFE_NO_PAD.decode(&cursor.0).ok();
            json.and_then(|json| serde_json::from_slice(&json).ok())
                .ok_or_else(|| Error::invalid("cursor: not the `next` of this list"))
        };
        cursor.map(decode).transpose()
    }
}

/// How many items a page may hold: 50 unless given, and lowered to 200.
#[derive(Clone, Copy, Debug, ToSchema)]
pub struct Limit(u32);

impl Limit {
    pub const MAX: Self = Self(200);

    pub fn at_most(count: i64) -> Self {
        Self(count.clamp(1, Self::MAX.0.into()) as u32)
    }

    pub fn count(self) -> i64 {
        self.0.into()
    }

    /// The number of rows to query: one more than the page holds, which shows whether another page follows.
    pub fn probe(self) -> i64 {
        self.count() + 1
    }

    /// Truncates `rows` to the page size, and returns whether there were more.
    pub fn cut<T>(self, rows: &mut Vec<T>) -> bool {
        let more = rows.len() > self.0 as usize;
        rows.truncate(self.0 as usize);
        more
    }
}

impl Default for Limit {
    fn default() -> Self {
        Self(50)
    }
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.parse::<i64>() {
            Ok(count @ 1..) => Ok(Self::at_most(count)),
            Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Ok(Self::MAX),
            _ => Err(D::Error::custom("expected a whole number from 1")),
        }
    }
}

/// Ends a page early if it has much streamed text. Such messages can be eight times as long as others, so a full page
/// of them could exceed the memory that its reader's connection may hold.
#[derive(Default)]
pub struct StreamedTextBudget {
    spent: usize,
}

impl StreamedTextBudget {
    const BYTES: usize = 2 << 20;

    pub fn spend(&mut self, message: Option<&Message>) {
        self.spent += message.and_then(|message| message.stream).map_or(0, |stream| stream.length);
    }

    pub fn is_spent(&self) -> bool {
        self.spent >= Self::BYTES
    }

    /// Drops the items after the one that uses up the budget, and returns whether there were any.
    pub fn cut<T>(items: &mut Vec<T>, message: impl Fn(&T) -> Option<&Message>) -> bool {
        let (mut budget, count) = (Self::default(), items.len());
        items.retain(|item| {
            let fits = !budget.is_spent();
            budget.spend(message(item));
            fits
        });
        items.len() < count
    }
}

/// Treats an empty query parameter as present. By default `seqs=` decodes as absent, so a client that asked for no
/// messages would get the latest page.
pub fn even_if_empty<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}
