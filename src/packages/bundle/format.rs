//! The bytes of a bundle: a preamble, a JSON header, the files, the bytecode, and a checksum.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::types::names::check_name;
use crate::util::error::{Result, bail, error};

const MAGIC: &[u8; 8] = b"\x89isoplug";
const VERSION: u32 = 1;
/// The magic, the version and the header's length.
const PREAMBLE_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = 32;

pub const MAX_BUNDLE_BYTES: u64 = 512 << 20;
const MAX_HEADER_BYTES: usize = 16 << 20;
/// A header of small objects takes about a hundred times its length once it is parsed.
const MAX_PARSED_HEADER_BYTES: usize = 128 << 20;
/// The maximum number of files and directories.
pub const MAX_ENTRY_COUNT: usize = 50_000;
pub const MAX_NAME_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub id: String,
    pub manifest: Option<Value>,
    /// The file of a single-file plugin. `None` if the plugin is the whole directory.
    pub main: Option<String>,
    /// The module to start from, in place of the one that the manifest names.
    pub entry: Option<String>,
    /// Whether the modules' files hold their text.
    pub source: bool,
    /// Sorted by name. The contents are stored in the same order.
    pub files: Vec<Member>,
    pub compiled: Option<Bytecode>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub name: String,
    pub size: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bytecode {
    /// The versions of V8 and isoplug that produced the bytecode.
    #[serde(rename = "by")]
    pub compiler_version: String,
    pub size: usize,
}

/// A bundle whose checksum, sizes and names have been checked.
pub struct Archive {
    pub header: Header,
    bytes: Vec<u8>,
    /// The offset of the first file in `bytes`.
    contents_offset: usize,
}

/// Returns the bytes of a bundle. `contents` holds the files followed by the bytecode.
pub fn encode_bundle(header: &Header, contents: &[u8]) -> Vec<u8> {
    let header = serde_json::to_vec(header).expect("a header is plain data");
    let length = u32::try_from(header.len()).unwrap_or(u32::MAX);
    let mut bytes = [MAGIC, &VERSION.to_le_bytes()[..], &length.to_le_bytes(), &header, contents].concat();
    bytes.extend(Sha256::digest(&bytes));
    bytes
}

impl Archive {
    pub fn open(file: &Path) -> Result<Self> {
        let file_path = file.display();
        // Opening a named pipe would block indefinitely.
        let Some(size) =
            file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len())
        else {
            bail!(NotFound, "{file_path} is not a file; name a bundle");
        };
        check_size(size).map_err(|error| error.context(&file_path))?;
        let mut bytes = Vec::with_capacity(size as usize);
        let read = File::open(file).and_then(|opened| opened.take(MAX_BUNDLE_BYTES).read_to_end(&mut bytes));
        read.map_err(|error| error!(Io, "cannot read {file_path}: {error}"))?;
        Self::parse(bytes).map_err(|error| error.context(file_path))
    }

    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        check_size(bytes.len() as u64)?;
        let start = PREAMBLE_BYTES + read_header_length(&bytes)?;
        let verified = bytes
            .split_last_chunk::<CHECKSUM_BYTES>()
            .filter(|(body, checksum)| Sha256::digest(body)[..] == checksum[..]);
        let Some((json, contents)) = verified.and_then(|(body, _)| body.split_at_checked(start)) else {
            bail!(
                InvalidPlugin,
                "the bundle is truncated or altered, as its checksum does not match; fetch or build it again"
            );
        };
        let header = Header::parse(&json[PREAMBLE_BYTES..])?;
        let sizes = header.files.iter().map(|file| file.size);
        let mut sizes = sizes.chain(header.compiled.as_ref().map(|bytecode| bytecode.size));
        if sizes.try_fold(0, usize::checked_add) != Some(contents.len()) {
            bail!(
                InvalidPlugin,
                "the sizes in the bundle's header do not add up to its contents; build it again"
            );
        }
        Ok(Self { header, bytes, contents_offset: start })
    }

    pub fn files(&self) -> impl Iterator<Item = (&Member, &[u8])> {
        self.header.files.iter().scan(&self.bytes[self.contents_offset..], |rest, file| {
            Some((file, rest.split_off(..file.size)?))
        })
    }

    pub fn bytecode(&self) -> &[u8] {
        let end = self.bytes.len() - CHECKSUM_BYTES;
        &self.bytes[end - self.header.compiled.as_ref().map_or(0, |bytecode| bytecode.size)..end]
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn digest(&self) -> String {
        hex::encode(&self.bytes[self.bytes.len() - CHECKSUM_BYTES..])
    }
}

pub fn has_magic(file: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    File::open(file).and_then(|mut opened| opened.read_exact(&mut start)).is_ok() && start == *MAGIC
}

pub fn check_size(size: u64) -> Result<()> {
    if size > MAX_BUNDLE_BYTES {
        bail!(
            LimitExceeded,
            "the size of {size} bytes is larger than the limit of {MAX_BUNDLE_BYTES} bytes for a bundle"
        );
    }
    Ok(())
}

fn read_header_length(bytes: &[u8]) -> Result<usize> {
    let read_u32 = |offset: usize| Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?));
    match read_u32(8).zip(read_u32(12)) {
        _ if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) => {
            bail!(InvalidPlugin, "the file is not a bundle; make one with `isoplug build`")
        }
        None => bail!(InvalidPlugin, "the bundle is truncated; fetch or build it again"),
        Some((VERSION, length)) if length as usize <= MAX_HEADER_BYTES => Ok(length as usize),
        Some((VERSION, _)) => {
            bail!(LimitExceeded, "the bundle's header is past the limit of {MAX_HEADER_BYTES} bytes")
        }
        Some((other, _)) => bail!(
            Incompatible,
            "the file has version {other} of the bundle format, and this host reads version {VERSION}; build it \
             again with this host's isoplug"
        ),
    }
}

impl Header {
    /// Reads only the header of `file`, without verifying the checksum.
    pub fn read_unverified(file: &Path) -> Option<Self> {
        let mut opened = File::open(file).ok()?;
        let mut preamble = [0; PREAMBLE_BYTES];
        opened.read_exact(&mut preamble).ok()?;
        let mut json = vec![0; read_header_length(&preamble).ok()?];
        opened.read_exact(&mut json).ok()?;
        Self::parse(&json).ok()
    }

    fn parse(json: &[u8]) -> Result<Self> {
        let to_error = |message| error!(InvalidPlugin, "the bundle's header is not acceptable: {message}");
        if crate::util::json::estimate_parsed_size(json) > MAX_PARSED_HEADER_BYTES {
            bail!(
                LimitExceeded,
                "the bundle's header would take more than {MAX_PARSED_HEADER_BYTES} bytes of memory"
            );
        }
        let json = str::from_utf8(json).map_err(|error| to_error(error.to_string()))?;
        let header: Self = crate::util::json::from_str(json).map_err(|error| to_error(error.to_string()))?;
        header.check().map_err(to_error)?;
        Ok(header)
    }

    fn check(&self) -> Result<(), String> {
        check_name(&self.id).map_err(|rule| format!("id: {rule}"))?;
        if !self.source && self.compiled.is_none() {
            return Err("the bundle has neither source nor bytecode".into());
        }
        if !self.files.is_sorted_by(|one, next| one.name < next.name) {
            return Err("files: the names are repeated or out of order".into());
        }
        let mut directories = HashSet::new();
        for Member { name, .. } in &self.files {
            if name.len() > MAX_NAME_BYTES || !name.split('/').all(is_plain_component) {
                return Err(format!(
                    "files: {name:.256?} is not a plain path of at most {MAX_NAME_BYTES} bytes"
                ));
            }
            directories.extend(name.match_indices('/').map(|(end, _)| &name[..end]));
            if directories.len() + self.files.len() > MAX_ENTRY_COUNT {
                return Err(format!(
                    "files: there are more than the limit of {MAX_ENTRY_COUNT} files and directories"
                ));
            }
        }
        if let Some(conflict) = self.files.iter().find(|file| directories.contains(&*file.name)) {
            return Err(format!("files: {:?} is both a file and a directory", conflict.name));
        }
        let is_absent = |name: &&String| self.files.binary_search_by(|file| file.name.cmp(name)).is_err();
        match self.main.iter().chain(&self.entry).find(is_absent) {
            Some(name) => Err(format!("{name:.256?} is not among the bundle's files")),
            None => Ok(()),
        }
    }
}

/// Whether `component` is a single file name, with no separator and no special meaning.
fn is_plain_component(component: &str) -> bool {
    let is_special = |c: char| c == '\\' || c.is_control() || cfg!(windows) && c == ':';
    matches!(Path::new(component).components().next(), Some(Component::Normal(_)))
        && !component.contains(is_special)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Encodes a bundle in which each of the files `names` has one byte.
    fn encode_files(names: &[&str]) -> Vec<u8> {
        let files =
            names.iter().map(|&name| Member { name: name.into(), size: 1, executable: false }).collect();
        let header = Header {
            id: "notes".into(),
            manifest: None,
            main: None,
            entry: None,
            source: true,
            files,
            compiled: None,
        };
        encode_bundle(&header, &b"xyz"[..names.len()])
    }

    #[test]
    fn files_survive_a_round_trip() {
        let archive = Archive::parse(encode_files(&["a.js", "lib/b.js"])).unwrap();
        let files: Vec<_> = archive.files().map(|(member, contents)| (&*member.name, contents)).collect();
        assert_eq!(files, [("a.js", &b"x"[..]), ("lib/b.js", &b"y"[..])]);
        assert!(archive.bytecode().is_empty());
    }

    #[test]
    fn unsafe_and_conflicting_names_are_rejected() {
        let cases: [&[&str]; 7] =
            [&["../a"], &["/a"], &["a//b"], &[r"a\b"], &["a", "a"], &["b", "a"], &["a", "a/b"]];
        for names in cases {
            assert!(Archive::parse(encode_files(names)).is_err(), "{names:?}");
        }
    }

    #[test]
    fn truncation_and_corruption_are_detected_at_every_offset() {
        let bytes = encode_files(&["a.js"]);
        let mut random = fastrand::Rng::with_seed(1);
        for offset in 0..bytes.len() {
            assert!(Archive::parse(bytes[..offset].to_vec()).is_err(), "truncated at {offset}");
            let mut corrupted = bytes.clone();
            corrupted[offset] ^= random.u8(1..);
            assert!(Archive::parse(corrupted).is_err(), "corrupted at {offset}");
        }
    }
}
