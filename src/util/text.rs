//! Text that comes from files and from plugins.

use std::borrow::Cow;
use std::io::{self, Read};

/// Reads UTF-8 of at most `limit` bytes, and drops a byte-order mark.
pub fn read_utf8(file: impl Read, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(16 << 10);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("the file is larger than the limit of {limit} bytes")));
    }
    simdutf8::basic::from_utf8(&bytes).map_err(|_| {
        io::Error::new(
            io::ErrorKind::InvalidData,
            "the file is not UTF-8 text; save it with the UTF-8 encoding",
        )
    })?;
    // SAFETY: `bytes` was validated as UTF-8 above.
    let mut text = unsafe { String::from_utf8_unchecked(bytes) };
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// Returns `text`, or its first `max_bytes` bytes and `...`. The redactor uses that suffix to find a
/// truncated secret.
pub fn truncate_with_ellipsis(text: &str, max_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    [kept, if kept.len() < text.len() { "..." } else { "" }].concat()
}

/// Replaces each escaped lone surrogate in `json` with U+FFFD. Other programs write one when they
/// truncate a string inside a surrogate pair, and serde_json would reject the whole document.
pub fn replace_lone_surrogates(json: &str) -> Cow<'_, str> {
    const ESCAPE_LENGTH: usize = r"\ufffd".len();
    let parse_code_unit =
        |offset| u16::from_str_radix(json.get(offset..offset + ESCAPE_LENGTH)?.strip_prefix(r"\u")?, 16).ok();
    let mut replaced = Cow::Borrowed(json);
    let mut next_offset = 0;
    for (offset, _) in json.match_indices('\\') {
        if offset < next_offset {
            continue;
        }
        next_offset = match parse_code_unit(offset) {
            Some(0xd800..0xdc00)
                if matches!(parse_code_unit(offset + ESCAPE_LENGTH), Some(0xdc00..0xe000)) =>
            {
                offset + 2 * ESCAPE_LENGTH
            }
            Some(0xd800..0xe000) => {
                replaced.to_mut().replace_range(offset..offset + ESCAPE_LENGTH, r"\ufffd");
                offset + ESCAPE_LENGTH
            }
            _ => offset + 2,
        };
    }
    replaced
}

/// Makes a plugin's text safe to show in a terminal.
///
/// Control characters other than line feeds and tabs, and bidirectional controls, are
/// written as escapes such as `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    // Each such character starts with one of these bytes. With no early exit, the search is vectorised.
    let may_start_escape = |byte| matches!(byte, ..b'\t' | 0x0b..b' ' | 0x7f | 0xc2 | 0xe2);
    if !text.bytes().fold(false, |found, byte| found | may_start_escape(byte)) || !text.contains(needs_escape)
    {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if needs_escape(c) { escaped.extend(c.escape_unicode()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// Appends `part` to `buffer`, and returns its byte range in `buffer`.
pub fn append_with_range(buffer: &mut String, part: &str) -> std::ops::Range<usize> {
    buffer.push_str(part);
    buffer.len() - part.len()..buffer.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaced_surrogates_match_lossy_utf16_decoding() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let units: Vec<u16> =
                (0..random.usize(..6)).filter_map(|_| random.choice([0x61, 0x5c, 0xd83d, 0xde00])).collect();
            let escapes: Vec<_> = units.iter().map(|unit| format!(r"\u{unit:04x}")).collect();
            let json = format!(r#""{}""#, escapes.concat());
            let parsed: String = serde_json::from_str(&replace_lone_surrogates(&json)).unwrap();
            assert_eq!(parsed, String::from_utf16_lossy(&units), "{json}");
        }
        assert_eq!(replace_lone_surrogates(r#""\\ud83d""#), r#""\\ud83d""#);
    }

    #[test]
    fn truncation_keeps_whole_characters() {
        assert_eq!(truncate_with_ellipsis("aé", 2), "a...");
        assert_eq!(truncate_with_ellipsis("aé", 3), "aé");
    }

    #[test]
    fn printable_escapes_terminal_and_bidirectional_controls() {
        assert_eq!(printable("\x1b[2J\u{9b}\u{202e}\r\n\t€"), "\\u{1b}[2J\\u{9b}\\u{202e}\n\t€");
    }
}
