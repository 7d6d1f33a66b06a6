//! The names under which plugins and their tools are listed.

use sha2::{Digest, Sha256};

/// Returns `<plugin_id>-<name>`, limited to the 64 letters, digits, underscores and hyphens that model APIs allow.
pub fn qualify_tool_name(plugin_id: &str, name: &str) -> String {
    const MAX_NAME_LENGTH: usize = 64;
    let sanitize = |text: &str| match replace_invalid_characters(text.trim(), "_-").trim_matches(['-', '_']) {
        "" => "tool".to_owned(),
        sanitized => sanitized.to_owned(),
    };
    let local_name =
        name.trim().strip_prefix(plugin_id).and_then(|rest| rest.strip_prefix('.')).unwrap_or(name);
    let qualified_name = format!("{}-{}", sanitize(plugin_id), sanitize(local_name));
    if qualified_name.len() <= MAX_NAME_LENGTH {
        return qualified_name;
    }
    // The digest distinguishes names that differ only in the truncated part.
    let digest = hex::encode(&Sha256::digest(&qualified_name)[..4]);
    format!("{}-{digest}", &qualified_name[..MAX_NAME_LENGTH - digest.len() - 1])
}

/// Turns each run of characters other than ASCII letters, digits and `allowed` into one hyphen.
pub fn replace_invalid_characters(text: &str, allowed: &str) -> String {
    let is_kept = |c: &char| c.is_ascii_alphanumeric() || allowed.contains(*c);
    let characters: Vec<_> = text.chars().collect();
    let runs = characters.chunk_by(|a, b| is_kept(a) == is_kept(b));
    runs.flat_map(|run| if is_kept(&run[0]) { run } else { &['-'] }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tool_names_are_prefixed_and_sanitized() {
        assert_eq!(qualify_tool_name("acme.notes", "read file"), "acme-notes-read-file");
        assert_eq!(qualify_tool_name("notes", "notes.read"), "notes-read");
        assert_eq!(qualify_tool_name("notes", "天气"), "notes-tool");
    }

    #[test]
    fn truncated_tool_names_stay_distinct() {
        let [first, second] = ["a", "b"].map(|suffix| qualify_tool_name("notes", &("x".repeat(80) + suffix)));
        assert_eq!((first.len(), second.len()), (64, 64));
        assert_ne!(first, second);
    }

    #[test]
    fn every_tool_name_is_valid_for_model_apis() {
        let characters = ['a', 'Z', '7', '.', ' ', '-', '_', 'é'];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let name: String = (0..random.usize(..100)).map(|_| characters[random.usize(..8)]).collect();
            let qualified = qualify_tool_name("notes", &name);
            assert!(qualified.len() <= 64, "{qualified}");
            assert!(qualified.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)));
        }
    }
}
