//! Translates Echo's regular expressions, which have Go's syntax, to the JavaScript syntax of JSON Schema.

use serde_json::json;

use super::rules::FieldResult;
use crate::util::schema::Schema;

/// The limit on all compiled patterns of one manifest, which the host holds outside the plugin's heap.
const MAX_TOTAL_PATTERN_BYTES: usize = 16 << 20;

/// The compiler reports only whether a pattern fits a limit. A pattern is charged the first size that it fits.
const PATTERN_SIZE_CLASSES: [usize; 2] = [16 << 10, 128 << 10];

/// The memory that the patterns of one manifest take.
#[derive(Default)]
pub struct PatternBudget {
    used_bytes: usize,
}

impl PatternBudget {
    /// Adds the compiled size of `pattern` to the budget, and returns its [standard form](translate_pattern).
    pub fn add_pattern(&mut self, pattern: &str) -> FieldResult<String> {
        let standard = translate_pattern(pattern)?;
        let schema = json!({"pattern": standard});
        let fits_limit = |limit: &usize| Schema::compile_with_pattern_limit(&schema, *limit).is_ok();
        self.used_bytes +=
            PATTERN_SIZE_CLASSES.into_iter().find(fits_limit).unwrap_or(Schema::MAX_PATTERN_BYTES);
        if self.used_bytes > MAX_TOTAL_PATTERN_BYTES {
            return Err(format!(
                "the manifest's compiled patterns exceed the limit of {MAX_TOTAL_PATTERN_BYTES} bytes; use \
                 maxLength in place of large repetition counts"
            ));
        }
        Ok(standard)
    }
}

const NAMED_CLASSES: [(&str, &str); 14] = [
    ("alnum", "0-9A-Za-z"),
    ("alpha", "A-Za-z"),
    ("ascii", r"\x00-\x7F"),
    ("blank", r"\t-\t\x20-\x20"),
    ("cntrl", r"\x00-\x1F\x7F-\x7F"),
    ("digit", "0-9"),
    ("graph", r"\x21-\x7E"),
    ("lower", "a-z"),
    ("print", r"\x20-\x7E"),
    ("punct", r"\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E"),
    ("space", r"\t-\r\x20-\x20"),
    ("upper", "A-Z"),
    ("word", "_-_0-9A-Za-z"),
    ("xdigit", "0-9A-Fa-f"),
];

/// Rewrites the parts of a character class that Go parses differently: POSIX classes and a leading `]`.
///
/// A POSIX class expands to ranges only, so that a hyphen after it cannot start a new range.
fn translate_pattern(pattern: &str) -> FieldResult<String> {
    let (mut standard, mut rest, mut in_class) = (String::new(), pattern, false);
    while let Some(next) = rest.chars().next() {
        let named_class = rest.strip_prefix("[:").and_then(|after| {
            let (name, after) = after.split_at(after.find(|c: char| !c.is_ascii_alphabetic() && c != '^')?);
            Some((name, after.strip_prefix(":]")?))
        });
        if let Some((name, after)) = named_class.filter(|_| in_class) {
            let class = NAMED_CLASSES.iter().find(|(known, _)| *known == name);
            standard +=
                class.ok_or_else(|| format!("[:{name:.64}:] is not supported; list its characters"))?.1;
            rest = after;
            continue;
        }
        let length = match next {
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            '[' if !in_class && rest.starts_with("[^") => 2,
            _ => next.len_utf8(),
        };
        standard += &rest[..length];
        rest = &rest[length..];
        if let Some(after) = rest.strip_prefix(']').filter(|_| next == '[' && !in_class) {
            standard += r"\]";
            rest = after;
        }
        in_class = next == '[' || in_class && next != ']';
    }
    Ok(standard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn character_classes_are_translated() {
        for (pattern, expected) in [
            ("^[[:digit:]x]+$", "^[0-9x]+$"),
            ("[:digit:]", "[:digit:]"),
            (r"\[[:digit:]]", r"\[[:digit:]]"),
            ("[]a]", r"[\]a]"),
            ("[^]a]", r"[^\]a]"),
        ] {
            assert_eq!(translate_pattern(pattern).unwrap(), expected);
        }
        assert!(translate_pattern("[[:^digit:]]").is_err());
    }

    #[test]
    fn translation_is_idempotent() {
        let tokens = ["[", "]", "^", "\\", "é", "a", "-", "[:digit:]"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let pattern: String =
                (0..random.usize(..10)).map(|_| tokens[random.usize(..tokens.len())]).collect();
            let translated = translate_pattern(&pattern).unwrap();
            assert_eq!(translate_pattern(&translated).unwrap(), translated, "{pattern}");
        }
    }
}
