//! The integers that JavaScript would round, as its numbers are doubles.

use serde_json::Value;

use super::size::skip_string;

/// Whether JavaScript reads `integer`, and writes it again, with the same digits.
pub fn is_exact_as_double(integer: i128) -> bool {
    integer.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS || (integer as f64).to_string() == integer.to_string()
}

/// The first integer in `value` that JavaScript would round, after the keys and indices that lead
/// to it, innermost first.
pub fn find_inexact_integer(value: &Value) -> Option<(Vec<String>, i128)> {
    fn find_among<'a>(
        mut children: impl Iterator<Item = (impl ToString, &'a Value)>,
    ) -> Option<(Vec<String>, i128)> {
        children.find_map(|(key, child)| {
            let (mut path, integer) = find_inexact_integer(child)?;
            path.push(key.to_string());
            Some((path, integer))
        })
    }
    match value {
        Value::Number(number) => number
            .as_i128()
            .filter(|&integer| !is_exact_as_double(integer))
            .map(|integer| (Vec::new(), integer)),
        Value::Array(items) => find_among(items.iter().enumerate()),
        Value::Object(fields) => find_among(fields.iter()),
        Value::Null | Value::Bool(_) | Value::String(_) => None,
    }
}

/// Whether the two values are equal once their numbers are doubles. The order of keys is ignored.
pub fn is_same_in_javascript(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.as_f64() == right.as_f64(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| is_same_in_javascript(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(key, left)| right.get(key).is_some_and(|right| is_same_in_javascript(left, right)))
        }
        _ => left == right,
    }
}

/// Refuses `json` if it has an integer literal past 64 bits, which parsing would round.
pub fn check_integer_literals(json: &[u8]) -> Result<(), String> {
    let mut remaining = json;
    while let Some(start) = remaining.iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9')) {
        remaining = &remaining[start..];
        if let [b'"', string @ ..] = remaining {
            remaining = skip_string(string);
            continue;
        }
        let is_in_number = |byte: &&u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
        let (number, rest) = remaining.split_at(remaining.iter().take_while(is_in_number).count());
        remaining = rest;
        // Every integer of up to 18 digits fits.
        let Some(number) = str::from_utf8(number).ok().filter(|number| number.len() > 18) else { continue };
        let is_integer = number.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        let fits = number.parse::<i64>().is_ok()
            || number.parse::<u64>().is_ok()
            || number.parse::<f64>().is_ok_and(|double| double.to_string() == number);
        if is_integer && !fits {
            return Err(format!(
                "the integer {number:.64} has more than 64 bits and would be rounded; send it as a string"
            ));
        }
    }
    Ok(())
}

/// Parses the JSON text of a client's request, or refuses it if a value would change.
pub fn parse_request(json: &str) -> serde_json::Result<Value> {
    check_integer_literals(json.as_bytes()).map_err(serde::de::Error::custom)?;
    super::from_str(json)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn inexact_integer_is_found_with_its_path() {
        let integer = (1_i64 << 53) + 1;
        let expected = Some((vec!["1".to_owned(), "ids".to_owned()], integer.into()));
        assert_eq!(find_inexact_integer(&json!({"ids": [integer - 1, integer]})), expected);
    }

    #[test]
    fn only_integer_literals_past_64_bits_are_refused() {
        assert!(check_integer_literals(b"[18446744073709551617]").is_err());
        assert!(check_integer_literals(b"[-9223372036854775809]").is_err());
        let accepted = br#"[18446744073709551615, "\"18446744073709551617", 0.18446744073709551617]"#;
        assert_eq!(check_integer_literals(accepted), Ok(()));
    }
}
