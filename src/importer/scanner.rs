//! Cuts a JSON array of objects, or JSON Lines, into its objects without parsing them.
//!
//! A parser would stop at the first flaw, and lose all that follows. This goes on from the next object that begins a
//! line, and holds one object at a time.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

pub const RECORD_BYTES_MAX: usize = 8 << 20;

/// One object, or whatever stood in the place of one.
pub struct RawRecord<'a> {
    pub line: u64,
    /// `None` if it is larger than [`RECORD_BYTES_MAX`].
    pub json: Option<&'a [u8]>,
}

pub struct Scanner<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    position: Position,
    record: Vec<u8>,
    /// The bytes that have been scanned.
    pub scanned: u64,
}

struct Position {
    line: u64,
    /// The white space so far, until the line has anything else.
    indent: Option<usize>,
}

/// The record that is being read.
struct Open {
    line: u64,
    indent: Option<usize>,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    /// The last byte that is not white space.
    last: u8,
}

enum Step {
    Continue,
    End,
    /// The byte belongs to the next record.
    EndBefore,
}

impl<R: Read> Scanner<R> {
    pub fn new(input: R) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let position = Position { line: 1, indent: Some(0) };
        Self { input: BufReader::with_capacity(64 << 10, decoded), position, record: Vec::new(), scanned: 0 }
    }

    pub fn next(&mut self) -> io::Result<Option<RawRecord<'_>>> {
        self.record.clear();
        let (mut open, mut is_over) = (None::<Open>, false);
        while !is_over {
            let buffer = self.input.fill_buf()?;
            let (mut start, mut used) = (0, 0);
            is_over = buffer.is_empty();
            for &byte in buffer {
                let step = match &mut open {
                    Some(open) => open.take(byte, self.position.indent),
                    None if byte.is_ascii_whitespace() || b"[],".contains(&byte) => {
                        start += 1;
                        Step::Continue
                    }
                    None => open.insert(Open::at(&self.position)).take(byte, None),
                };
                is_over = !matches!(step, Step::Continue);
                if !matches!(step, Step::EndBefore) {
                    self.position.pass(byte);
                    used += 1;
                }
                if is_over {
                    break;
                }
            }
            if self.record.len() <= RECORD_BYTES_MAX {
                self.record.extend_from_slice(&buffer[start..used]);
            }
            self.input.consume(used);
            self.scanned += used as u64;
        }
        let json = Some(&self.record[..]).filter(|json| json.len() <= RECORD_BYTES_MAX);
        Ok(open.map(|open| RawRecord { line: open.line, json }))
    }
}

impl Position {
    fn pass(&mut self, byte: u8) {
        self.line += u64::from(byte == b'\n');
        self.indent = match byte {
            b'\n' | b'\r' => Some(0),
            b' ' | b'\t' => self.indent.map(|indent| indent + 1),
            _ => None,
        };
    }
}

impl Open {
    fn at(&Position { line, indent }: &Position) -> Self {
        Self { line, indent, depth: 0, in_string: false, is_escaped: false, last: b',' }
    }

    /// `indent` is set if nothing but white space is before the byte in its line.
    fn take(&mut self, byte: u8, indent: Option<usize>) -> Step {
        if self.in_string {
            // No string has a line break, so one that reaches it was cut.
            self.in_string = byte != b'\n' && (self.is_escaped || byte != b'"');
            self.is_escaped = self.in_string && !self.is_escaped && byte == b'\\';
            return Step::Continue;
        }
        match byte {
            b'{' if self.is_cut_before(indent) => return Step::EndBefore,
            b'\n' | b',' if self.depth == 0 => return Step::End,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' if self.depth <= 1 => return Step::End,
            b'}' | b']' => self.depth -= 1,
            b'"' => self.in_string = true,
            _ if byte.is_ascii_whitespace() => return Step::Continue,
            _ => {}
        }
        self.last = byte;
        Step::Continue
    }

    /// Whether an object that begins a line is the next record, and not a part of this one. It is if it lines up with
    /// this one, or if no value can stand here.
    fn is_cut_before(&self, indent: Option<usize>) -> bool {
        indent.is_some() && (indent == self.indent && self.last != b'[' || !b"[,:".contains(&self.last))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each record's line, and its field `n` or else null.
    fn scan(text: &[u8]) -> Value {
        let (mut scanner, mut found) = (Scanner::new(text), Vec::new());
        while let Some(RawRecord { line, json }) = scanner.next().unwrap() {
            let parsed = json.and_then(|json| serde_json::from_slice::<Value>(json).ok());
            found.push(json!([line, parsed.unwrap_or_default()["n"]]));
        }
        found.into()
    }

    #[test]
    fn every_layout_gives_the_same_records() {
        let records = json!([{"n": 1, "text": "}\"{\\", "list": [{}, {}]}, {"n": 2}]);
        let pretty = format!("{records:#}");
        let lines = format!("{}\n\n{}", records[0], records[1]);
        let utf16 = Vec::from_iter(format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes));
        let texts = [records.to_string(), pretty.replace('\n', "\r\n"), format!("\u{feff}{pretty}"), lines];
        for text in texts.iter().map(String::as_bytes).chain([&utf16[..]]) {
            let found = scan(text);
            assert_eq!(json!([found[0][1], found[1][1], found[2]]), json!([1, 2, null]), "{found}");
        }
    }

    #[test]
    fn a_flawed_record_costs_only_itself() {
        let large = format!(r#"{{"n": "{}"}}"#, "x".repeat(RECORD_BYTES_MAX));
        for flawed in [r#"{"n": "cut"#, r#"{"n": 1,"#, r#"{"n": {"a": 1}"#, "not JSON", "null", &large] {
            for (before, indent) in [("", ""), ("[", "  ")] {
                let text = format!("{before}\n{indent}{{\"n\": 1}}\n{indent}{flawed}\n{indent}{{\"n\": 3}}");
                assert_eq!(scan(text.as_bytes()), json!([[2, 1], [3, null], [4, 3]]), "{flawed:.20}");
            }
        }
    }
}
