//! Paths as JavaScript strings, including those that are not UTF-8.
//!
//! No path contains NUL, so NUL is the escape: with the character after it, it stands for the byte
//! of that value. `js/node/internal/fs/arguments.js` has the other half.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::Path;

const ESCAPE: char = '\0';

pub fn encode_path(path: &OsStr) -> String {
    let mut text = String::with_capacity(path.len());
    for chunk in path.as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().flat_map(|&byte| [ESCAPE, byte.into()]));
    }
    text
}

pub fn decode_path(text: &str) -> Cow<'_, Path> {
    if !text.contains(ESCAPE) {
        return Path::new(text).into();
    }
    let (mut bytes, mut characters) = (Vec::with_capacity(text.len()), text.chars());
    while let Some(character) = characters.next() {
        if character == ESCAPE {
            // Only bytes outside ASCII are escaped. Any other stays NUL, which the system refuses.
            let byte = characters.next().and_then(|escaped| u8::try_from(escaped).ok());
            bytes.push(byte.filter(|byte| !byte.is_ascii()).unwrap_or(0));
        } else {
            bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
    super::system::convert_to_path(bytes).into()
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn any_path_survives_a_round_trip() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes: Vec<_> = (0..random.usize(..12)).map(|_| random.u8(1..)).collect();
            let path = OsStr::from_bytes(&bytes);
            assert_eq!(decode_path(&encode_path(path)).as_os_str(), path);
        }
    }

    #[test]
    fn an_escape_never_decodes_to_a_separator() {
        assert_eq!(decode_path("a\0/b").as_os_str(), "a\0b");
    }
}
