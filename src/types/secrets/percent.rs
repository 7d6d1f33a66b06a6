//! Percent-decoding that records offsets, so that a match in the result maps back to the text.
//!
//! URL encoders differ in which characters they escape, so no list of encoded forms is complete.

use std::ops::Range;

pub struct Decoded {
    pub bytes: Vec<u8>,
    /// The index in `bytes` of each byte that was an escape.
    escape_indices: Vec<usize>,
}

impl Decoded {
    /// `None` if `text` has no escape.
    pub fn new(text: &str) -> Option<Self> {
        let mut bytes = Vec::new();
        let mut escape_indices = Vec::new();
        let mut copied_length = 0;
        for (offset, _) in text.match_indices('%') {
            let mut byte = [0];
            if text
                .get(offset + 1..offset + 3)
                .is_some_and(|digits| hex::decode_to_slice(digits, &mut byte).is_ok())
            {
                bytes.extend(&text.as_bytes()[copied_length..offset]);
                escape_indices.push(bytes.len());
                bytes.extend(byte);
                copied_length = offset + 3;
            }
        }
        if escape_indices.is_empty() {
            return None;
        }
        bytes.extend(&text.as_bytes()[copied_length..]);
        Some(Self { bytes, escape_indices })
    }

    /// The range of the text from which this `range` of `bytes` was decoded.
    pub fn to_source_range(&self, range: Range<usize>) -> Range<usize> {
        let to_offset = |index| index + 2 * self.escape_indices.partition_point(|&escape| escape < index);
        to_offset(range.start)..to_offset(range.end)
    }
}
