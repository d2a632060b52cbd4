//! Checks the sizes that a WebP file declares. Its decoder allocates by them before it applies any limit.

/// Whether every chunk lies within the file, and no frame has more than `pixels_max` pixels.
pub fn is_within(file: &[u8], pixels_max: u64) -> bool {
    file.get(12..).is_some_and(|chunks| are_within(chunks, pixels_max, true))
}

fn are_within(mut chunks: &[u8], pixels_max: u64, may_nest: bool) -> bool {
    while let [k0, k1, k2, k3, l0, l1, l2, l3, rest @ ..] = chunks {
        let length = u32::from_le_bytes([*l0, *l1, *l2, *l3]) as usize;
        let Some(data) = rest.get(..length) else { return false };
        let side = |low: &u8, high: &u8| u64::from(u16::from_le_bytes([*low, *high]) & 0x3FFF);
        let fits = match (&[*k0, *k1, *k2, *k3], data) {
            // The decoder compares a lossless frame with the canvas before it decodes, but a lossy one only after.
            (b"VP8 ", [_, _, _, _, _, _, w0, w1, h0, h1, ..]) => side(w0, w1) * side(h0, h1) <= pixels_max,
            (b"ANMF", _) => {
                may_nest && data.get(16..).is_some_and(|frame| are_within(frame, pixels_max, false))
            }
            _ => true,
        };
        if !fits {
            return false;
        }
        chunks = rest.get(length + length % 2..).unwrap_or_default();
    }
    true
}
