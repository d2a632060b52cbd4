//! Erases the GPS directory of an EXIF block, which has the structure of a TIFF file, without moving anything else.

use std::ops::Range;

pub const HEADERS: [&[u8; 4]; 2] = [b"II*\0", b"MM\0*"];
const GPS_POINTER: usize = 0x8825;
const ENTRY_BYTES: usize = 12;
/// Far more entries than any camera writes. It bounds the work for a crafted file.
const ENTRIES_MAX: usize = 512;
/// Likewise for the size of one GPS value. It also keeps a damaged entry from erasing much else.
const VALUE_BYTES_MAX: usize = 1024;

/// `block` starts with one of [`HEADERS`], and may go on past the end of the EXIF data. Returns whether it changed.
pub fn erase_gps(block: &mut [u8]) -> bool {
    let mut tiff = Tiff { is_big_endian: block.starts_with(b"MM"), bytes: block };
    tiff.erase_gps().is_some()
}

struct Tiff<'a> {
    bytes: &'a mut [u8],
    is_big_endian: bool,
}

impl Tiff<'_> {
    fn erase_gps(&mut self) -> Option<()> {
        let entries = self.entries(self.number(4, 4)?)?;
        // The pointer is one value of the type LONG or IFD. Chance does not produce all of that in other data.
        let is_pointer = |entry: &usize| {
            self.number(*entry, 2) == Some(GPS_POINTER)
                && matches!(self.number(entry + 2, 2), Some(4 | 13))
                && self.number(entry + 4, 4) == Some(1)
        };
        let pointer = entries.clone().step_by(ENTRY_BYTES).find(is_pointer)?;
        if let Some(gps) = self.entries(self.number(pointer + 8, 4)?) {
            for entry in gps.clone().step_by(ENTRY_BYTES) {
                self.erase_value(entry);
            }
            self.bytes[gps.start - 2..gps.end].fill(0);
        }
        // Close the gap. The four bytes after the entries are the offset of the next directory.
        let end = (entries.end + 4).min(self.bytes.len());
        self.bytes.copy_within(pointer + ENTRY_BYTES..end, pointer);
        self.bytes[end - ENTRY_BYTES..end].fill(0);
        let count = (entries.len() / ENTRY_BYTES - 1) as u16;
        let count = if self.is_big_endian { count.to_be_bytes() } else { count.to_le_bytes() };
        self.bytes[entries.start - 2..entries.start].copy_from_slice(&count);
        Some(())
    }

    /// Erases an entry's value if that is too long to be in the entry itself.
    fn erase_value(&mut self, entry: usize) -> Option<()> {
        let item_bytes = match self.number(entry + 2, 2)? {
            3 | 8 => 2,
            4 | 9 | 11 => 4,
            5 | 10 | 12 => 8,
            _ => 1,
        };
        let length = self.number(entry + 4, 4)?.checked_mul(item_bytes).filter(|length| *length > 4)?;
        let at = self.number(entry + 8, 4).filter(|at| *at >= 8)?;
        let value = self.bytes.get_mut(at..)?;
        let length = length.min(VALUE_BYTES_MAX).min(value.len());
        value[..length].fill(0);
        Some(())
    }

    /// The bytes of the whole entries of the directory at this offset.
    fn entries(&self, directory: usize) -> Option<Range<usize>> {
        let count = self.number(directory, 2).filter(|count| directory >= 8 && *count <= ENTRIES_MAX)?;
        let start = directory + 2;
        Some(start..start + count.min((self.bytes.len() - start) / ENTRY_BYTES) * ENTRY_BYTES)
    }

    fn number(&self, at: usize, length: usize) -> Option<usize> {
        let bytes = self.bytes.get(at..)?.get(..length)?.iter();
        let add = |number: usize, byte: &u8| number << 8 | usize::from(*byte);
        Some(if self.is_big_endian { bytes.fold(0, add) } else { bytes.rev().fold(0, add) })
    }
}
