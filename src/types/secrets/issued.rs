//! The secrets that a plugin has received, and the only constructor of [`Redacted`] values.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use isoplug_ops::grants::Denial;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use super::redactor::{Redactor, Tail};
use crate::util::error::Error;

/// How many values are retained for one secret id, if its source rotates them.
const MAX_VALUE_COUNT_PER_ID: usize = 16;

/// A value whose secrets [`IssuedSecrets`] has redacted. A function that publishes a plugin's data takes
/// this type, so that its caller cannot omit the redaction.
#[derive(Clone)]
pub struct Redacted<T>(T);

impl<T> Redacted<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> Deref for Redacted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Redacted<String> {
    pub fn with_prefix(self, prefix: &'static str) -> Self {
        Self(prefix.to_owned() + &self.0)
    }
}

impl Redacted<Error> {
    pub fn with_context(self, context: &'static str) -> Self {
        Self(self.0.context(context))
    }
}

/// The secrets that were issued to any instance of one plugin. They outlive an instance, because the
/// plugin can store them in its files.
#[derive(Default)]
pub struct IssuedSecrets {
    /// Ids and values, oldest first.
    values: Mutex<Vec<(String, SecretString)>>,
    /// Unset until the first secret is issued, so that a plugin without secrets takes no lock.
    redactor: OnceLock<Mutex<Arc<Redactor>>>,
}

impl IssuedSecrets {
    /// Adds `value` to the secrets to redact. Call this before the plugin receives `value`.
    pub fn record_secret(&self, id: &str, value: &SecretString) -> Result<(), String> {
        let mut values = self.values.lock();
        if values.iter().any(|(known, old)| known == id && old.expose_secret() == value.expose_secret()) {
            return Ok(());
        }
        let mut new_values = values.clone();
        let indices: Vec<_> = (0..new_values.len()).filter(|&index| new_values[index].0 == id).collect();
        if indices.len() == MAX_VALUE_COUNT_PER_ID {
            new_values.remove(indices[0]);
        }
        new_values.push((id.to_owned(), value.clone()));
        let redactor = Redactor::new(new_values.iter().map(|(_, value)| value.expose_secret()));
        let redactor = Arc::new(redactor.map_err(|error| error.to_string())?);
        *self.redactor.get_or_init(|| Mutex::new(redactor.clone())).lock() = redactor.clone();
        *values = new_values;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.redactor.get().is_none()
    }

    fn get_redactor(&self) -> Option<Arc<Redactor>> {
        self.redactor.get().map(|current| current.lock().clone())
    }

    fn redact_with<T>(&self, mut value: T, redact: impl FnOnce(&Redactor, &mut T)) -> Redacted<T> {
        if let Some(redactor) = self.get_redactor() {
            redact(&redactor, &mut value);
        }
        Redacted(value)
    }

    /// Redacts whole secrets in the text of a result.
    pub fn redact_text(&self, text: String) -> Redacted<String> {
        self.redact_with(text, Redactor::redact_text)
    }

    /// Redacts whole and partial secrets in a log line or an error message.
    pub fn redact_message(&self, message: String) -> Redacted<String> {
        self.redact_with(message, Redactor::redact_message)
    }

    /// Redacts the strings and numbers of `json`, which stays valid JSON.
    pub fn redact_json(&self, json: String) -> Redacted<String> {
        self.redact_json_and_keep_original(json).0
    }

    /// Like [`Self::redact_json`], but also returns the original `json` if it contained a secret.
    pub fn redact_json_and_keep_original(&self, json: String) -> (Redacted<String>, Option<String>) {
        match self.get_redactor().and_then(|redactor| redactor.redact_json(&json)) {
            Some(redacted) => (Redacted(redacted), Some(json)),
            None => (Redacted(json), None),
        }
    }

    /// Redacts the message of `error`.
    pub fn redact_error(&self, error: Error) -> Redacted<Error> {
        let message = self.redact_message(error.message().to_owned());
        Redacted(error.with_message(message.0))
    }

    pub fn redact_denial(&self, denial: Denial) -> Redacted<Denial> {
        self.redact_with(denial, |redactor, denial| denial.redact(|text| redactor.redact_message(text)))
    }

    /// Redacts the next `chunk` of a stream. A suffix that may start a secret is buffered in `tail`.
    pub fn redact_chunk(&self, tail: &mut Tail, chunk: String) -> Redacted<String> {
        self.redact_with(chunk, |redactor, chunk| *chunk = redactor.append_chunk(tail, chunk))
    }

    /// Like [`Self::redact_chunk`], for a `text` that replaces all earlier chunks of the stream.
    pub fn redact_replacement(&self, tail: &mut Tail, text: String) -> Redacted<String> {
        self.redact_with(text, |redactor, text| *text = redactor.restart_stream(tail, text))
    }

    /// Returns the text that is buffered in `tail`.
    pub fn flush_tail(&self, tail: &mut Tail) -> Redacted<String> {
        self.redact_with(String::new(), |redactor, text| *text = redactor.flush_tail(tail))
    }

    /// Returns, for each of `texts`, whether it contains a secret: in an encoding that redaction
    /// supports, or in hexadecimal.
    pub fn find_secrets(&self, texts: &[String]) -> Vec<bool> {
        if self.is_empty() {
            return vec![false; texts.len()];
        }
        let contains_secret = |text: &str| *self.redact_text(text.to_owned()) != text;
        texts.iter().map(|text| contains_secret(text) || contains_secret(&decode_hex_runs(text))).collect()
    }
}

/// Decodes each run of hexadecimal digits in `text`, from its first digit and from its second.
fn decode_hex_runs(text: &str) -> String {
    let runs = text.split(|character: char| !character.is_ascii_hexdigit()).filter(|run| run.len() > 1);
    let aligned = runs.flat_map(|run| [run, &run[1..]]).map(|run| &run[..run.len() / 2 * 2]);
    String::from_utf8_lossy(&aligned.flat_map(hex::decode).flatten().collect::<Vec<_>>()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "correct-horse-battery";

    fn create_secrets() -> IssuedSecrets {
        let secrets = IssuedSecrets::default();
        secrets.record_secret("token", &SECRET.into()).unwrap();
        secrets
    }

    #[test]
    fn original_json_is_returned_only_if_it_contained_a_secret() {
        let json = format!("[\"{SECRET}\"]");
        let (redacted, original) = create_secrets().redact_json_and_keep_original(json.clone());
        assert_eq!((redacted.as_str(), original), ("[\"[REDACTED]\"]", Some(json)));
        assert_eq!(create_secrets().redact_json_and_keep_original("[1]".into()).1, None);
    }

    #[test]
    fn a_secret_is_redacted_across_any_chunk_boundary() {
        let (secrets, text) = (create_secrets(), format!("<{SECRET}>"));
        for index in 0..=text.len() {
            let mut tail = Tail::default();
            let mut output = secrets.redact_chunk(&mut tail, text[..index].into()).into_inner();
            output += &secrets.redact_chunk(&mut tail, text[index..].into());
            output += &secrets.flush_tail(&mut tail);
            assert_eq!(output, "<[REDACTED]>", "split at {index}");
        }
    }

    #[test]
    fn hexadecimal_secrets_are_found_at_both_alignments() {
        let texts = [hex::encode(SECRET), format!("f{}", hex::encode(SECRET)), "public".into()];
        assert_eq!(create_secrets().find_secrets(&texts), [true, true, false]);
        assert_eq!(IssuedSecrets::default().find_secrets(&texts), [false; 3]);
    }

    #[test]
    fn rotation_evicts_the_oldest_value_of_an_id() {
        let secrets = create_secrets();
        for index in 0..MAX_VALUE_COUNT_PER_ID {
            assert_eq!(secrets.find_secrets(&[SECRET.into()]), [true]);
            secrets.record_secret("token", &format!("rotated-value-{index}").into()).unwrap();
        }
        assert_eq!(secrets.find_secrets(&[SECRET.into()]), [false]);
    }
}
