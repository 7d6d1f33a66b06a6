//! The encodings in which a plugin may accidentally output a secret.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

/// A shorter secret would match ordinary text too often.
pub const MIN_SECRET_BYTES: usize = 4;

/// The same limit for the part of a Base64 encoding that does not depend on adjacent bytes.
const MIN_BASE64_LENGTH: usize = 8;

/// The same limit for one line of a secret, which may be as common as `"port": 443,`.
const MIN_LINE_BYTES: usize = 16;

/// The punctuation that `encodeURIComponent` does not escape.
const URI_COMPONENT_PUNCTUATION: &str = "-_.!~*'()";

/// For each common URL encoder, the punctuation that it does not escape, and its encoding of a space.
const URL_ENCODERS: [(&str, &str); 8] = [
    (URI_COMPONENT_PUNCTUATION, "%20"),
    // `encodeURIComponent` inside a `URL`, RFC 3986, and `URLSearchParams`.
    ("-_.!~*()", "%20"),
    ("-_.~", "%20"),
    ("-_.*", "+"),
    // The user name and the password of a `URL`.
    ("-_.!~*'()&+$,%", "%20"),
    // `encodeURI`, and the query and the path of a `URL`.
    ("-_.!~*'();/?:@&=+$,#", "%20"),
    ("-_.!~*();/?:@&=+$,%[\\]^`{|}", "%20"),
    ("-_.!~*'();/:@&=+$,%[]^|", "%20"),
];

/// Returns `secret` in every supported encoding. The result may contain duplicates.
pub fn list_encodings(secret: &str) -> Vec<String> {
    let mut encodings = Vec::new();
    // A value that was read from a file often ends in a line feed, which plugins trim.
    let trimmed = Some(secret.trim()).filter(|trimmed| *trimmed != secret);
    for value in [secret].into_iter().chain(trimmed).filter(|value| value.len() >= MIN_SECRET_BYTES) {
        // The second is Python's `repr`.
        encodings.extend([value.to_owned(), value.replace('\\', r"\\")]);
        // `util.inspect`, when the value has every kind of quote.
        encodings.push(value.replace('\\', r"\\").replace('\'', r"\'"));
        encodings.extend(
            list_json_encodings(value).into_iter().flat_map(|escaped| [escape_json(&escaped), escaped]),
        );
        for (unescaped, space) in URL_ENCODERS {
            encodings
                .extend([false, true].map(|is_lowercase| encode_url(value, unescaped, space, is_lowercase)));
        }
        for encoded in list_base64_encodings(value) {
            encodings.extend([encode_url(&encoded, URI_COMPONENT_PUNCTUATION, "%20", false), encoded]);
        }
        // A `Buffer` prints its bytes in hexadecimal, with or without spaces.
        let hex_bytes: Vec<_> = value.bytes().map(|byte| format!("{byte:02x}")).collect();
        encodings.extend([hex_bytes.concat(), hex_bytes.join(" ")]);
        // Host names are lowercased, and `console.log` splits a string at its line feeds.
        let variants = value.lines().map(|line| line.trim().to_owned()).chain([value.to_lowercase()]);
        encodings.extend(variants.filter(|variant| variant.len() >= MIN_LINE_BYTES));
    }
    encodings
}

/// The lines of a multi-line `secret` that are shorter than [`MIN_LINE_BYTES`], except those that are only
/// punctuation.
pub fn list_short_lines(secret: &str) -> impl Iterator<Item = &str> {
    let is_short = |line: &&str| line.len() < MIN_LINE_BYTES && line.contains(char::is_alphanumeric);
    let secret = secret.trim();
    secret.lines().map(str::trim).filter(is_short).filter(|_| secret.contains('\n'))
}

fn escape_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// `value` as the JSON encoders of PHP, Python, Go and JavaScript escape it. Backends and MCP servers use
/// these languages.
fn list_json_encodings(value: &str) -> [String; 4] {
    let plain = escape_json(value);
    let escape_chars = |is_escaped: fn(char) -> bool| -> String {
        let mut escaped = String::with_capacity(plain.len());
        for c in plain.chars() {
            if is_escaped(c) {
                escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\u{unit:04x}")));
            } else {
                escaped.push(c);
            }
        }
        escaped
    };
    let python = escape_chars(|c| c > '~');
    let go = escape_chars(|c| "<>&\u{2028}\u{2029}".contains(c));
    [python.replace('/', r"\/"), python, go, plain]
}

fn encode_url(text: &str, unescaped: &str, space: &str, is_lowercase: bool) -> String {
    let mut encoded = String::with_capacity(text.len());
    for byte in text.bytes() {
        match char::from(byte) {
            ' ' => encoded += space,
            c if c.is_ascii_alphanumeric() || unescaped.contains(c) => encoded.push(c),
            _ if is_lowercase => encoded += &format!("%{byte:02x}"),
            _ => encoded += &format!("%{byte:02X}"),
        }
    }
    encoded
}

/// The Base64 encodings of `value` alone and, as in Basic authentication, at each alignment inside a longer
/// text.
fn list_base64_encodings(value: &str) -> Vec<String> {
    let mut encodings = Vec::new();
    for alphabet in [STANDARD, URL_SAFE] {
        let standalone = alphabet.encode(value);
        encodings.extend([standalone.trim_end_matches('=').to_owned(), standalone]);
        for offset in 0..3 {
            let shifted = alphabet.encode([&[0; 2][..offset], value.as_bytes()].concat());
            // The characters at either end also depend on the neighbouring bytes.
            let inner = &shifted[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6];
            if inner.len() >= MIN_BASE64_LENGTH {
                encodings.push(inner.to_owned());
            }
        }
    }
    encodings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_json_url_and_hexadecimal_encodings() {
        let encodings = list_encodings("a b/\"é\n");
        for expected in [
            "a b/\"é",
            r#"a b/\"é\n"#,
            r#"a b\/\"\u00e9"#,
            "a%20b%2F%22%C3%A9",
            "a+b%2f%22%c3%a9",
            "6120622f22c3a9",
            "61 20 62 2f 22 c3 a9",
        ] {
            assert!(encodings.iter().any(|encoding| encoding == expected), "{expected} is missing");
        }
    }

    #[test]
    fn a_secret_below_the_minimum_length_has_no_encodings() {
        assert!(list_encodings("abc").is_empty());
    }

    #[test]
    fn matches_base64_at_every_alignment() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let secret: String = (0..rng.usize(8..40)).map(|_| rng.alphanumeric()).collect();
            let mut bytes: Vec<_> = (0..rng.usize(..6)).map(|_| rng.u8(..)).collect();
            bytes.extend(secret.bytes());
            bytes.extend((0..rng.usize(..6)).map(|_| rng.u8(..)));
            let encodings = list_base64_encodings(&secret);
            for text in [STANDARD.encode(&bytes), URL_SAFE.encode(&bytes)] {
                assert!(encodings.iter().any(|encoding| text.contains(encoding)), "{secret} in {text}");
            }
        }
    }

    #[test]
    fn lists_short_lines_only_for_a_multi_line_secret() {
        assert_eq!(list_short_lines("{\n  pin: 12\n}").collect::<Vec<_>>(), ["pin: 12"]);
        assert_eq!(list_short_lines("pin: 12\n").count(), 0);
    }
}
