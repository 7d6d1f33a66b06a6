//! Redacts secrets in text, in JSON and in streamed text.

use std::borrow::Cow;
use std::ops::Range;

use aho_corasick::{AhoCorasick, BuildError};
use secrecy::zeroize::Zeroizing;

use super::encodings;
use super::fragments::{self, Fragments};
use super::percent::Decoded;

const PLACEHOLDER: &str = "[REDACTED]";

/// A shorter prefix of a secret is likely to match by coincidence, and reveals little.
const MIN_PREFIX_BYTES: usize = 4;

/// A shorter run of digits inside a longer number is a coincidence, and redacting it would corrupt that
/// number.
const MIN_EMBEDDED_DIGIT_COUNT: usize = 8;

pub struct Redactor {
    /// Every encoding of every secret, sorted.
    patterns: Zeroizing<Vec<String>>,
    matcher: AhoCorasick,
    fragments: Fragments,
    /// Longest first, so that redacting one does not split a longer one.
    short_lines: Zeroizing<Vec<String>>,
}

/// The buffered suffix of a streamed text that could be the prefix of a secret.
#[derive(Default)]
pub struct Tail {
    text: String,
    /// How many bytes of `text` have already been output or redacted.
    processed_length: usize,
}

impl Redactor {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str> + Clone) -> Result<Self, BuildError> {
        let short_lines = secrets.clone().flat_map(encodings::list_short_lines).map(str::to_owned);
        let mut short_lines = Zeroizing::new(short_lines.collect::<Vec<_>>());
        short_lines.sort_unstable_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        short_lines.dedup();
        let fragments = Fragments::new(secrets.clone());
        let mut patterns = Zeroizing::new(secrets.flat_map(encodings::list_encodings).collect::<Vec<_>>());
        patterns.sort_unstable();
        patterns.dedup();
        // The default for few patterns is a DFA, which takes hundreds of bytes for each byte of a pattern.
        let kind = Some(aho_corasick::AhoCorasickKind::ContiguousNFA);
        Ok(Self {
            matcher: AhoCorasick::builder().kind(kind).build(patterns.iter())?,
            patterns,
            fragments,
            short_lines,
        })
    }

    pub fn redact_text(&self, text: &mut String) {
        if let Some(redacted) = self.to_redacted(text) {
            *text = redacted;
        }
    }

    /// `None` if `text` holds no secret.
    fn to_redacted(&self, text: &str) -> Option<String> {
        let ranges = self.find_ranges(text);
        (!ranges.is_empty()).then(|| mask_ranges(text, ranges, 0, text.len()).0)
    }

    /// Like [`Redactor::redact_text`], for a log line or an error message, which may contain only a fragment
    /// of a secret. A false positive is harmless there, unlike in a result.
    pub fn redact_message(&self, text: &mut String) {
        self.redact_truncated_text(text);
        *text = mask_ranges(text, self.fragments.find_ranges(text), 0, text.len()).0;
        for line in self.short_lines.iter().map(String::as_str) {
            if text.trim() == line || line.len() >= encodings::MIN_SECRET_BYTES && text.contains(line) {
                *text = text.replace(line, PLACEHOLDER);
            }
        }
    }

    /// Like [`Redactor::redact_text`], for a `text` that may have been truncated in the middle of a secret.
    fn redact_truncated_text(&self, text: &mut String) {
        let Some(truncated) = text.strip_suffix("...") else { return self.redact_text(text) };
        // The truncation may have split a surrogate pair.
        let truncated = truncated.strip_suffix(char::REPLACEMENT_CHARACTER).unwrap_or(truncated);
        let start = self.find_partial_match(truncated);
        if truncated.len() - start < MIN_PREFIX_BYTES {
            return self.redact_text(text);
        }
        let (output, processed_length) = self.mask_slice(truncated, 0, start);
        *text = format!("{output}{}...", if processed_length > start { "" } else { PLACEHOLDER });
    }

    /// The redacted `json`, if it holds a secret. Only strings and numbers change, so it stays valid.
    pub fn redact_json(&self, json: &str) -> Option<String> {
        let mut redacted = String::new();
        let mut copied_length = 0;
        let mut offset = 0;
        while let Some(token) = find_next_scalar(json, offset) {
            let source = &json[token.clone()];
            let unescaped =
                source.contains('\\').then(|| serde_json::from_str::<String>(source).ok()).flatten();
            let value = unescaped.map_or(Cow::Borrowed(source.trim_matches('"')), Cow::Owned);
            if let Some(value) = self.to_redacted(&value) {
                redacted += &json[copied_length..token.start];
                redacted += &serde_json::Value::from(value).to_string();
                copied_length = token.end;
            }
            offset = token.end;
        }
        (copied_length > 0).then(|| redacted + &json[copied_length..])
    }

    /// Returns the redacted text that can be output once `chunk` follows `tail`. A possible prefix of a
    /// secret stays in `tail`.
    pub fn append_chunk(&self, tail: &mut Tail, chunk: &str) -> String {
        let text = std::mem::take(&mut tail.text) + chunk;
        let start = self.find_partial_match(&text);
        let (output, processed_length) = self.mask_slice(&text, tail.processed_length, start);
        *tail = Tail { text: text[start..].to_owned(), processed_length: processed_length - start };
        output
    }

    /// Discards `tail` and starts a new stream with `text`. Such a text is usually complete, so a suffix
    /// shorter than [`MIN_PREFIX_BYTES`] is not withheld.
    pub fn restart_stream(&self, tail: &mut Tail, text: &str) -> String {
        *tail = Tail::default();
        let output = self.append_chunk(tail, text);
        if tail.text.len() < MIN_PREFIX_BYTES { output + &self.flush_tail(tail) } else { output }
    }

    /// Returns the part of `tail` that has not been output yet, redacted.
    pub fn flush_tail(&self, tail: &mut Tail) -> String {
        let (output, processed_length) = self.mask_slice(&tail.text, tail.processed_length, tail.text.len());
        tail.processed_length = processed_length;
        output
    }

    /// Redacts `text[start..end]`, and returns the offset where the output ended. That is past `end` if a
    /// secret spans it.
    fn mask_slice(&self, text: &str, start: usize, end: usize) -> (String, usize) {
        mask_ranges(text, self.find_ranges(text), start, end)
    }

    /// The byte ranges of the secrets in `text`, in order. Overlapping ranges are merged.
    fn find_ranges(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges = self.find_encodings(text.as_bytes());
        if let Some(decoded) = Decoded::new(text) {
            ranges.extend(
                self.find_encodings(&decoded.bytes).into_iter().map(|range| decoded.to_source_range(range)),
            );
        }
        // A plugin often returns the message of an error that it caught.
        if fragments::ELLIPSES.iter().any(|ellipsis| text.contains(ellipsis)) {
            ranges.extend(
                self.fragments
                    .find_ranges(text)
                    .into_iter()
                    .filter(|range| fragments::is_truncated(text, range)),
            );
        }
        ranges.sort_unstable_by_key(|range| range.end);
        merge_overlapping(ranges)
    }

    fn find_encodings(&self, text: &[u8]) -> Vec<Range<usize>> {
        if !self.matcher.is_match(text) {
            return Vec::new();
        }
        let matches = self.matcher.find_overlapping_iter(text).map(|found| found.range());
        merge_overlapping(matches.filter(|range| !is_inside_number(text, range)))
    }

    /// The offset of the longest suffix of `text` that is a proper prefix of an encoded secret, or else
    /// `text.len()`.
    fn find_partial_match(&self, text: &str) -> usize {
        let is_proper_prefix = |suffix: &str| {
            let next = self.patterns.get(self.patterns.partition_point(|pattern| pattern.as_str() <= suffix));
            next.is_some_and(|pattern| pattern.starts_with(suffix))
        };
        let earliest = text.len().saturating_sub(self.matcher.max_pattern_len());
        (earliest..text.len())
            .find(|&start| text.get(start..).is_some_and(is_proper_prefix))
            .unwrap_or(text.len())
    }
}

/// Replaces the ordered `ranges` in `text[start..end]`, and returns the offset where the output ended.
fn mask_ranges(text: &str, ranges: Vec<Range<usize>>, start: usize, end: usize) -> (String, usize) {
    let mut output = String::new();
    let mut processed_length = start;
    for secret in ranges.into_iter().take_while(|secret| secret.start < end) {
        if secret.start >= processed_length {
            output.extend([&text[processed_length..secret.start], PLACEHOLDER]);
        }
        processed_length = processed_length.max(secret.end);
    }
    (output + text.get(processed_length..end).unwrap_or_default(), processed_length.max(end))
}

/// `ranges` must be in the order of their ends.
fn merge_overlapping(ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut merged: Vec<Range<usize>> = Vec::new();
    for mut range in ranges {
        while let Some(earlier) = merged.pop_if(|earlier| earlier.end > range.start) {
            range.start = range.start.min(earlier.start);
        }
        merged.push(range);
    }
    merged
}

/// Whether `range` is a few digits of a longer number.
fn is_inside_number(text: &[u8], range: &Range<usize>) -> bool {
    let is_preceded = matches!(text[..range.start], [.., b'0'..=b'9'] | [.., b'0'..=b'9', b'.']);
    let is_followed = matches!(text[range.end..], [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..]);
    (is_preceded || is_followed)
        && range.len() < MIN_EMBEDDED_DIGIT_COUNT
        && text[range.clone()].iter().all(u8::is_ascii_digit)
}

/// The range of the next string or number in `json` at or after `offset`. Scanning, unlike parsing, has no
/// depth limit.
fn find_next_scalar(json: &str, offset: usize) -> Option<Range<usize>> {
    let bytes = json.as_bytes();
    let start = offset + bytes[offset..].iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
    let rest = &bytes[start + 1..];
    let length = if bytes[start] == b'"' {
        let mut is_escaped = false;
        let is_closing_quote = |&byte: &u8| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        };
        rest.iter().position(is_closing_quote).map(|quote| quote + 1)
    } else {
        rest.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-'))
    };
    Some(start..start + 1 + length.unwrap_or(rest.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "hunter2-secret";

    fn create_redactor(secrets: &[&str]) -> Redactor {
        Redactor::new(secrets.iter().copied()).unwrap()
    }

    #[test]
    fn redacts_a_secret_in_any_percent_encoding() {
        let redacted = create_redactor(&[SECRET]).to_redacted("a%20%68unter2%2Dsecret&b");
        assert_eq!(redacted.as_deref(), Some("a%20[REDACTED]&b"));
    }

    #[test]
    fn merges_overlapping_secrets() {
        let redacted = create_redactor(&["abcdef", "defghi"]).to_redacted("<abcdefghi>");
        assert_eq!(redacted.as_deref(), Some("<[REDACTED]>"));
    }

    #[test]
    fn keeps_json_valid_and_longer_numbers_unchanged() {
        let redactor = create_redactor(&[SECRET, "4711"]);
        let redacted = redactor.redact_json(r#"["\"\u0068unter2-secret",4711,147110]"#);
        assert_eq!(redacted.as_deref(), Some(r#"["\"[REDACTED]","[REDACTED]",147110]"#));
        assert_eq!(redactor.redact_json(r#"{"a":1}"#), None);
    }

    #[test]
    fn redacts_a_fragment_in_a_message_but_not_in_a_result() {
        let redactor = create_redactor(&[SECRET]);
        for (text, expected) in [("got hunter2-s", "got [REDACTED]"), ("got hunt...", "got [REDACTED]...")] {
            assert_eq!(redactor.to_redacted(text), None);
            let mut message = text.to_owned();
            redactor.redact_message(&mut message);
            assert_eq!(message, expected);
        }
    }

    #[test]
    fn streaming_gives_the_same_output_for_any_chunk_boundaries() {
        let redactor = create_redactor(&[SECRET]);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let text: String = (0..8).map(|_| [SECRET, "hunter", " ", "h", "xyz"][rng.usize(..5)]).collect();
            let mut tail = Tail::default();
            let mut output = String::new();
            let mut remaining = text.as_str();
            while !remaining.is_empty() {
                let (chunk, rest) = remaining.split_at(rng.usize(1..=remaining.len().min(10)));
                output += &redactor.append_chunk(&mut tail, chunk);
                remaining = rest;
            }
            output += &redactor.flush_tail(&mut tail);
            assert_eq!(output, text.replace(SECRET, PLACEHOLDER));
        }
    }
}
