//! Names and paths below the home directory. They are part of the stored format.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Returns a directory name that is unique to `name`, even on a case-insensitive file system.
pub fn to_directory_name(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '_' | '.');
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    if name.len() <= 128
        && name.chars().all(is_plain)
        && name.starts_with(is_alphanumeric)
        && name.ends_with(is_alphanumeric)
    {
        return name.to_owned();
    }
    let last_component = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let readable: String =
        last_component.chars().filter(|&c| is_plain(c.to_ascii_lowercase())).take(32).collect();
    format!("{readable}+{}", hex::encode(&Sha256::digest(name)[..16]))
}

/// Returns a name that [`to_directory_name`] never returns, as a plugin that is loaded by path may claim any id.
///
/// `generation` is 0 unless the discarded data of an earlier install still existed at install time.
pub fn to_installed_directory_name(id: &str, generation: u32) -> String {
    match generation {
        0 => to_directory_name(id) + "+installed",
        _ => format!("{}+installed-{generation}", to_directory_name(id)),
    }
}

/// The directory name for a storage id, which is a plugin's id with an optional `+` and suffix.
pub fn to_storage_directory_name(storage_id: &str) -> String {
    match storage_id.split_once('+') {
        Some((id, suffix)) => format!("{}+{}", to_directory_name(id), to_directory_name(suffix)),
        None => to_directory_name(storage_id),
    }
}

/// The `config.json` of the installed plugin `id`. It blocks.
///
/// The store creates `<id>+installed` if an unmanaged plugin occupies the directory `<id>`.
pub fn find_installed_config_file(home: &Path, id: &str) -> PathBuf {
    let separate_file = get_config_path(home, &to_installed_directory_name(id, 0));
    if separate_file.parent().is_some_and(Path::is_dir) { separate_file } else { get_config_path(home, id) }
}

/// The `config.json` in the directory `name`, which is usually a plugin's id.
pub fn get_config_path(home: &Path, name: &str) -> PathBuf {
    home.join("plugins").join(name).join("config.json")
}

/// Canonicalizes the longest prefix of `path` that exists, and appends the remainder.
pub fn resolve_real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = path.ancestors().find_map(|existing| {
        let (real, remainder) = (dunce::canonicalize(existing).ok()?, path.strip_prefix(existing).ok()?);
        Some(real.iter().chain(remainder).collect())
    });
    real.unwrap_or(path)
}

/// The name of the scope that `Engine` itself represents.
pub const DEFAULT_SCOPE: &str = "default";

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn directory_names_are_single_components_and_unique_without_case() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut names = HashMap::new();
        for _ in 0..5000 {
            let name: String = (0..random.usize(..5))
                .filter_map(|_| random.choice("aA./\\+é".chars().collect::<Vec<_>>()))
                .collect();
            let directory = to_directory_name(&name);
            assert!(!directory.contains(['/', '\\']) && !matches!(&*directory, "" | "." | ".."), "{name}");
            assert_eq!(*names.entry(directory.to_lowercase()).or_insert(name.clone()), name);
        }
        assert_eq!(to_directory_name("my-plugin"), "my-plugin");
    }
}
