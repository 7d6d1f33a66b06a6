//! Finds parts of a secret, such as the first characters that an error message quotes.

use std::ops::Range;

use secrecy::zeroize::Zeroizing;

/// A shorter fragment is likely to match by coincidence, and reveals little.
const MIN_FRAGMENT_BYTES: usize = 8;

/// Every run of [`MIN_FRAGMENT_BYTES`] bytes in a set of secrets, sorted.
pub struct Fragments(Zeroizing<Vec<[u8; MIN_FRAGMENT_BYTES]>>);

impl Fragments {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Self {
        let windows = secrets.flat_map(|secret| secret.as_bytes().array_windows().copied());
        // Indentation and rows of dashes occur in unrelated text.
        let mut windows: Vec<[u8; MIN_FRAGMENT_BYTES]> = windows.filter(is_distinctive).collect();
        windows.sort_unstable();
        windows.dedup();
        Self(windows.into())
    }

    /// The maximal ranges of `text` that are made of fragments, in order.
    pub fn find_ranges(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for (offset, window) in text.as_bytes().array_windows().enumerate() {
            if self.0.binary_search(window).is_err() {
                continue;
            }
            let end = text.ceil_char_boundary(offset + MIN_FRAGMENT_BYTES);
            match ranges.last_mut() {
                Some(last) if offset < last.end => last.end = end,
                _ => ranges.push(text.floor_char_boundary(offset)..end),
            }
        }
        ranges
    }
}

fn is_distinctive(window: &[u8; MIN_FRAGMENT_BYTES]) -> bool {
    window.iter().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()).count()
        >= MIN_FRAGMENT_BYTES / 2
}

/// Whether an adjacent ellipsis shows that `range` was truncated from a longer value, as in V8's `"abc"...`.
pub fn is_truncated(text: &str, range: &Range<usize>) -> bool {
    const QUOTES: [char; 3] = ['"', '\'', '`'];
    let before = text[..range.start].trim_end_matches(QUOTES);
    let after = text[range.end..].trim_start_matches(QUOTES);
    ELLIPSES.iter().any(|ellipsis| before.ends_with(ellipsis) || after.starts_with(ellipsis))
}

pub const ELLIPSES: [&str; 2] = ["...", "\u{2026}"];
