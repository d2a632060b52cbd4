//! The binary encoding of a list in one column: a format byte, followed by the list in postcard's format.

use serde::{Serialize, de::DeserializeOwned};

use crate::model::{Error, Result};

const FORMAT: u8 = 1;

pub fn pack<T: Serialize>(items: impl IntoIterator<Item = T>) -> Vec<u8> {
    let items: Vec<T> = items.into_iter().collect();
    postcard::to_extend(&items, vec![FORMAT]).expect("plain values can always be written to memory")
}

pub fn unpack<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<Vec<T>> {
    match bytes {
        [FORMAT, body @ ..] => postcard::from_bytes(body).ok(),
        _ => None,
    }
    .ok_or_else(|| Error::fault(format!("cannot decode {what}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_never_change() {
        let pairs = vec![(1_i64, 2_i64), (3, 300)];
        let bytes = [1, 2, 2, 4, 6, 0xD8, 0x04];
        assert_eq!(pack(pairs.clone()), bytes);
        assert_eq!(unpack::<(i64, i64)>("pairs", &bytes).unwrap(), pairs);
        for damaged in [&bytes[..6], &[2, 0], &[]] {
            assert!(unpack::<(i64, i64)>("pairs", damaged).is_err());
        }
    }
}
