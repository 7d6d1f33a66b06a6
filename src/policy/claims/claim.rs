//! Decides which recorded claim, if any, belongs to a plugin that is being loaded.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::packages::{FormatRegistry, Package, bundle};
use crate::util::error::{Result, bail};

const MAX_CLAIM_COUNT: usize = 1024;
const MAX_HASHED_BYTES: u64 = 256 << 10;
const SUFFIX_LENGTH: usize = 12;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Claim {
    /// The real path of the plugin's directory, file or bundle.
    pub path: String,
    /// The last path that led to it through a symbolic link.
    link: Option<String>,
    /// A hash of the start of its entry, which identifies it among several moved plugins.
    entry_hash: String,
    /// See [`read_file_id`]. It identifies a plugin that was both moved and edited.
    file_id: Option<String>,
    /// `None` for the first claimant.
    pub suffix: Option<String>,
}

impl Claim {
    pub fn to_storage_id(&self, id: &str) -> String {
        self.suffix.as_ref().map_or_else(|| id.to_owned(), |suffix| format!("{id}+{suffix}"))
    }

    /// The suffix becomes part of a path.
    pub fn is_valid(&self) -> bool {
        self.suffix.iter().all(|suffix| suffix.len() == SUFFIX_LENGTH && hex::decode(suffix).is_ok())
    }
}

/// The plugin that is being loaded. Its methods block.
pub struct Claimant<'a> {
    formats: FormatRegistry,
    id: &'a str,
    package: &'a Package,
    path: String,
    link: Option<String>,
    entry_hash: String,
    file_id: Option<String>,
    has_id_literal: bool,
}

impl<'a> Claimant<'a> {
    pub fn new(formats: FormatRegistry, id: &'a str, package: &'a Package, load_path: &Path) -> Self {
        let entry = read_entry_prefix(package);
        let has_link = load_path.ancestors().any(Path::is_symlink);
        Self {
            formats,
            id,
            package,
            path: package.origin_path().to_string_lossy().into_owned(),
            link: has_link.then(|| load_path.to_string_lossy().into_owned()),
            entry_hash: blake3::hash(&entry).to_hex()[..32].to_owned(),
            file_id: read_file_id(package.origin_path()),
            has_id_literal: contains_string_literal(&entry, id),
        }
    }

    /// Updates or adds this plugin's claim. Returns it and, if the path changed, the previous path.
    pub fn update_claims(&self, claims: &mut Vec<Claim>) -> Result<(Claim, Option<PathBuf>)> {
        let index = match self.find_own_claim(claims).or_else(|| self.find_vacated_claim(claims)) {
            Some(index) => index,
            None => self.add_claim(claims)?,
        };
        if self.link.is_some() {
            claims.iter_mut().filter(|claim| claim.link == self.link).for_each(|claim| claim.link = None);
            claims[index].link.clone_from(&self.link);
        }
        let claim = &mut claims[index];
        claim.entry_hash.clone_from(&self.entry_hash);
        claim.file_id.clone_from(&self.file_id);
        let previous_path = std::mem::replace(&mut claim.path, self.path.clone());
        Ok((claim.clone(), (previous_path != self.path).then(|| previous_path.into())))
    }

    /// Retargeting a symbolic link replaces a plugin, as overwriting its files does.
    fn find_own_claim(&self, claims: &[Claim]) -> Option<usize> {
        let has_same_link = |claim: &Claim| claim.link.is_some() && claim.link == self.link;
        let by_path = claims.iter().position(|claim| claim.path == self.path);
        by_path
            .or_else(|| claims.iter().position(|claim| self.is_at(Path::new(&claim.path))))
            .or_else(|| claims.iter().position(has_same_link))
    }

    /// Whether `path` is a link to this plugin now, or names it by its directory or by its entry.
    fn is_at(&self, path: &Path) -> bool {
        let Ok(path) = dunce::canonicalize(path) else { return false };
        let own_path = self.package.origin_path();
        let Some(entry) = self.package.entry.as_ref().filter(|_| self.package.bundle.is_none()) else {
            return path == own_path;
        };
        path == own_path
            || entry.starts_with(&path)
                && self.formats.read_package(&path).is_ok_and(|other| other.entry.as_ref() == Some(entry))
    }

    /// Finds a claim whose plugin is gone from its path, and has the same file id, the same entry, or
    /// a path that differs only in versions, in that order. Any other claim may be another plugin's.
    fn find_vacated_claim(&self, claims: &[Claim]) -> Option<usize> {
        let count_common_components = |claim: &Claim| {
            let pairs = Path::new(&claim.path).iter().rev().zip(Path::new(&self.path).iter().rev());
            pairs.take_while(|(first, second)| first == second).count()
        };
        let unversioned_path = mask_versions(&self.path);
        let list_matches = |claim: &Claim| {
            [
                claim.file_id.is_some() && claim.file_id == self.file_id,
                claim.entry_hash == self.entry_hash,
                mask_versions(&claim.path) == unversioned_path,
            ]
        };
        let vacated = claims
            .iter()
            .enumerate()
            .filter(|(_, claim)| list_matches(claim).contains(&true) && self.is_vacated(claim));
        let best = vacated.max_by_key(|(_, claim)| (list_matches(claim), count_common_components(claim)));
        best.map(|(index, _)| index)
    }

    /// Whether the path of `claim` no longer holds a plugin with the id. If that is unknown, it does.
    fn is_vacated(&self, claim: &Claim) -> bool {
        let path = Path::new(&claim.path);
        // A path that is not UTF-8 was recorded with replacement characters, and cannot be opened.
        if claim.path.contains(char::REPLACEMENT_CHARACTER) {
            return false;
        }
        let metadata = match path.metadata() {
            Ok(metadata) => metadata,
            Err(error) => return matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        };
        if bundle::is_bundle(path) {
            return self.formats.read_provisional_id(path) != self.id
                && self.formats.read_package(path).is_ok();
        }
        let Ok(package) = self.formats.read_package(path) else {
            return metadata.is_dir() && path.read_dir().is_ok() && !self.formats.is_plugin_directory(path);
        };
        match package.id() {
            Some(id) => id != self.id,
            // Only running the code would give its id, so this also requires the claimant's own code.
            None => {
                claim.entry_hash == self.entry_hash
                    && self.has_id_literal
                    && !contains_string_literal(&read_entry_prefix(&package), self.id)
            }
        }
    }

    /// The suffix derives from the path, so it is stable even if the claim cannot be saved.
    fn add_claim(&self, claims: &mut Vec<Claim>) -> Result<usize> {
        // The first claim stays, or the next claimant would get its storage id and so its data.
        if claims.len() >= MAX_CLAIM_COUNT
            && let Some(index) =
                claims.iter().position(|claim| claim.suffix.is_some() && self.is_vacated(claim))
        {
            claims.remove(index);
        }
        if claims.len() >= MAX_CLAIM_COUNT {
            let id = self.id;
            bail!(
                LimitExceeded,
                "{MAX_CLAIM_COUNT} plugins at other paths have the id \"{id}\"; delete some"
            );
        }
        let mut suffix = None;
        let mut hash = blake3::hash(self.path.as_bytes());
        while claims.iter().any(|claim| claim.suffix == suffix) {
            suffix = Some(hash.to_hex()[..SUFFIX_LENGTH].to_owned());
            hash = blake3::hash(hash.as_bytes());
        }
        claims.push(Claim {
            path: self.path.clone(),
            link: None,
            entry_hash: String::new(),
            file_id: None,
            suffix,
        });
        Ok(claims.len() - 1)
    }
}

/// The inode and the creation time of `path`, which a rename keeps. An inode alone is reused.
fn read_file_id(path: &Path) -> Option<String> {
    let metadata = path.metadata().ok()?;
    let creation_time = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos();
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let inode = 0;
    (creation_time > 0).then(|| format!("{inode}-{creation_time}"))
}

/// `path` with a NUL in place of each dotted number, such as `1.4` or `2.0.1`.
fn mask_versions(path: &str) -> String {
    let is_version_byte = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
    let runs = path.as_bytes().chunk_by(|first, second| is_version_byte(first) == is_version_byte(second));
    runs.map(|run| {
        let is_version = run.windows(3).any(|bytes| matches!(bytes, [b'0'..=b'9', b'.', b'0'..=b'9']));
        String::from_utf8_lossy(if is_version { b"\0" } else { run })
    })
    .collect()
}

/// The first bytes of the entry or, if there is none, of the manifest. Empty if it cannot be read.
fn read_entry_prefix(package: &Package) -> Vec<u8> {
    let path = package.entry.as_ref().or(package.manifest.as_ref().map(|manifest| &manifest.file));
    let mut bytes = Vec::with_capacity(8 << 10);
    if let Some(Ok(file)) = path.map(File::open) {
        let _ = file.take(MAX_HASHED_BYTES).read_to_end(&mut bytes);
    }
    bytes
}

fn contains_string_literal(source: &[u8], value: &str) -> bool {
    let source = String::from_utf8_lossy(source);
    ['"', '\'', '`'].iter().any(|quote| source.contains(&format!("{quote}{value}{quote}")))
}
