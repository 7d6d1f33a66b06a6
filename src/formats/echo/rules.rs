//! Validation rules that several manifest fields share.

use std::collections::HashSet;
use std::fmt::Display;

use crate::packages::digest::PackageFile;

/// The error message starts with the path of the invalid field.
pub type FieldResult<T = ()> = Result<T, String>;

pub fn check_rule(is_satisfied: bool, field: &str, rule: impl Display) -> FieldResult {
    if is_satisfied { Ok(()) } else { Err(format!("{field}: {rule}")) }
}

pub fn check_kebab_case(field: &str, text: &str) -> FieldResult {
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'));
    let rule = "the value must be lowercase kebab-case, such as my-name, and at most 64 characters long";
    check_rule(text.len() <= 64 && text.split('-').all(is_word), field, rule)
}

/// Checks that the trimmed `text` is not empty and has at most `max_bytes` bytes.
pub fn check_text(field: &str, text: &str, max_bytes: usize) -> FieldResult {
    check_rule(!text.trim().is_empty(), field, "the value is blank; provide text")?;
    check_rule(
        text.trim().len() <= max_bytes,
        field,
        format_args!("the value is longer than {max_bytes} bytes"),
    )
}

pub fn check_max_count(field: &str, count: usize, max_count: usize) -> FieldResult {
    check_rule(
        count <= max_count,
        field,
        format_args!("the list has {count} entries, past the limit of {max_count}"),
    )
}

/// Checks that no two entries of `list` have the same `key`.
pub fn check_unique<'a>(list: &str, key: &str, values: impl Iterator<Item = &'a String>) -> FieldResult {
    let mut seen = HashSet::new();
    values.enumerate().find(|(_, value)| !seen.insert(*value)).map_or(Ok(()), |(index, value)| {
        Err(format!("{list}[{index}].{key}: \"{value:.64}\" is a duplicate; rename or remove one"))
    })
}

/// The package's files, sorted by name. A manifest path must name one of them, so it cannot leave the package.
pub struct FileIndex(pub Vec<PackageFile>);

impl FileIndex {
    /// Returns the file at the relative `path`, which is the value of `field`.
    pub fn find(&self, field: &str, path: &str) -> FieldResult<&PackageFile> {
        let path = path.trim().replace('\\', "/");
        let is_absolute = path.starts_with('/') || path.get(1..2) == Some(":");
        check_rule(
            !is_absolute,
            field,
            "the value is an absolute path; give one relative to the plugin's directory",
        )?;
        let mut components = Vec::new();
        for component in path.split('/').filter(|component| !matches!(*component, "" | ".")) {
            match component {
                ".." => check_rule(
                    components.pop().is_some(),
                    field,
                    "the path leads outside the plugin's directory; move the file inside",
                )?,
                _ => components.push(component),
            }
        }
        let name = components.join("/");
        let index = self.0.binary_search_by(|file| file.name.cmp(&name)).map_err(|_| {
            format!(
                "{field}: the file \"{path:.256}\" does not exist; the path starts at the plugin's directory"
            )
        })?;
        Ok(&self.0[index])
    }

    /// As [`Files::find`], for a file with one of these `extensions`.
    pub fn find_with_extension(
        &self,
        field: &str,
        path: &str,
        extensions: &[&str],
    ) -> FieldResult<&PackageFile> {
        let file = self.find(field, path)?;
        let extension = file.path.extension().unwrap_or_default();
        let is_allowed = extensions.iter().any(|allowed| extension.eq_ignore_ascii_case(allowed));
        check_rule(is_allowed, field, format_args!("name a file that ends in .{}", extensions.join(", .")))?;
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_normalized_and_confined_to_the_package() {
        let name = "ui/index.html";
        let files =
            FileIndex(vec![PackageFile { name: name.into(), path: name.into(), mode: 0o644, size: 0 }]);
        for path in ["ui/index.html", " ./ui//index.html", r"ui\index.html", "lib/../ui/index.html"] {
            assert_eq!(files.find("entry", path).unwrap().name, name);
        }
        for (path, expected) in [
            ("/ui/index.html", "absolute"),
            (r"C:\ui\index.html", "absolute"),
            ("ui/../../ui/index.html", "outside"),
            ("ui", "does not exist"),
        ] {
            assert!(files.find("entry", path).unwrap_err().contains(expected), "{path}");
        }
    }
}
