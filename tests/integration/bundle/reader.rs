//! The reader accepts built bundles, and rejects any other input without a panic.

use std::fs;
use std::path::PathBuf;

use isoplug::package::bundle::{Build, Bundle};
use isoplug::{ErrorKind, Trust};
use serde_json::{Value, json};

use super::{BundleParts, assert_contains, build_bundle, run_plugin, write_plugin};
use crate::support::{Mode, TestEnv};

async fn build_sample_bundle() -> (TestEnv, PathBuf) {
    let env = TestEnv::new(Mode::Thread);
    env.write_file("p/assets/a.txt", "a");
    let path =
        build_bundle(&env, Build::new(write_plugin(&env, "index.mjs", "", "return 'ran';"))).await.path;
    (env, path)
}

#[tokio::test]
async fn any_truncation_or_corruption_is_refused() {
    let (_env, path) = build_sample_bundle().await;
    let (valid, mut random) = (fs::read(&path).unwrap(), fastrand::Rng::with_seed(7));
    assert_eq!(Bundle::read(&path).unwrap().size, valid.len() as u64);
    for round in 0..900 {
        // The first 150 rounds corrupt the preamble.
        let offset = if round < 150 { round / 3 } else { random.usize(..valid.len()) };
        let mut bytes = valid.clone();
        match round % 3 {
            0 => bytes.truncate(offset),
            1 => bytes[offset] ^= 1 << random.u8(..8),
            _ => bytes.insert(offset, random.u8(..)),
        }
        fs::write(&path, bytes).unwrap();
        assert_contains(Bundle::read(&path).expect_err(&format!("round {round}")), "p.isoplug: the ");
    }
}

/// The checksum does not authenticate the header, so the reader must validate its fields.
#[tokio::test]
async fn no_header_path_escapes_the_bundle() {
    const PIECES: [&str; 12] = ["a", "b", "/", "/", "..", ".", "\\", "\0", "é", " ", "index.mjs", "assets"];
    let (env, path) = build_sample_bundle().await;
    let (valid, mut random) = (BundleParts::read(&path), fastrand::Rng::with_seed(11));
    let (mut accepted_count, mut rejected_count) = (0, 0);
    for _ in 0..1500 {
        let name: String = (0..random.usize(..5)).map(|_| random.choice(PIECES).unwrap()).collect();
        let invalid_values =
            [json!(null), json!(-1), json!(u64::MAX), json!(random.u8(..)), json!([]), json!(false)];
        let value = if random.bool() { json!(name) } else { random.choice(invalid_values).unwrap() };
        let member = format!("/files/{}", random.usize(..4));
        let fields =
            ["/id", "/main", "/entry", "/source", "/files", "/compiled", "/compiled/size"].map(String::from);
        let pointer = match random.u8(..3) {
            0 => random.choice(fields).unwrap(),
            1 => member + "/name",
            _ => member + "/size",
        };
        let mut parts = valid.clone();
        *parts.header.pointer_mut(&pointer).unwrap() = value;
        parts.write_file(&path);
        let Ok(bundle) = Bundle::read(&path) else {
            rejected_count += 1;
            continue;
        };
        accepted_count += 1;
        let is_plain = |name: &String| {
            name.split('/').all(|part| !matches!(part, "" | "." | "..")) && !name.contains(['\\', '\0'])
        };
        assert!(
            bundle.files.iter().all(is_plain) && bundle.files.is_sorted_by(|a, b| a < b),
            "{}",
            parts.header
        );
        let sizes =
            parts.header["files"].as_array().unwrap().iter().map(|file| file["size"].as_u64().unwrap());
        assert_eq!(sizes.sum::<u64>(), parts.find_bytecode_offset() as u64);
    }
    assert!(accepted_count > 30 && rejected_count > 300, "{accepted_count} and {rejected_count}");
    assert!(!env.path("home/bundles").exists());
}

#[tokio::test]
async fn reader_errors_state_their_reason() {
    let (env, path) = build_sample_bundle().await;
    let valid = BundleParts::read(&path);
    let load_modified = async |change: &dyn Fn(&mut BundleParts)| {
        let mut parts = valid.clone();
        change(&mut parts);
        parts.write_file(&path);
        run_plugin(&env, &path, Trust::Declared).await.unwrap_err()
    };
    let version_error = load_modified(&|parts| parts.version = 2).await;
    assert_eq!(version_error.kind(), ErrorKind::Incompatible);
    assert_contains(version_error, "version 2");
    assert_contains(
        load_modified(&|parts| parts.header["manifest"]["name"] = json!("x")).await,
        "does not match",
    );
    assert_contains(load_modified(&|parts| parts.header["id"] = json!("other")).await, "does not match");
    assert_contains(
        load_modified(&|parts| parts.header["files"][0]["name"] = json!("../a")).await,
        "not a plain path",
    );
    let add_many_files = |parts: &mut BundleParts| {
        parts.header["files"] =
            Value::from_iter((0..30_000).map(|n| json!({"name": format!("{n:05}/a"), "size": 0})));
    };
    assert_contains(load_modified(&add_many_files).await, "limit of 50000");

    fs::File::create(&path).unwrap().set_len((512 << 20) + 1).unwrap();
    assert_eq!(Bundle::read(&path).unwrap_err().kind(), ErrorKind::LimitExceeded);
}

#[tokio::test]
async fn an_oversized_manifest_in_the_header_is_refused() {
    let (_env, path) = build_sample_bundle().await;
    let mut parts = BundleParts::read(&path);
    parts.header["manifest"] = vec![json!({"a": 0}); 250_000].into();
    parts.write_file(&path);
    assert_contains(Bundle::read(&path).unwrap_err(), "bytes of memory");
}

#[tokio::test]
async fn a_key_that_serde_json_reserves_stays_data() {
    let env = TestEnv::new(Mode::Thread);
    let plugin = write_plugin(&env, "index.mjs", "", "return 'ran';");
    let manifest = json!({"id": "p", "entry": "index.mjs", "extra": {"$serde_json::private::RawValue": "1"}});
    env.write_file("p/opendesk.plugin.json", manifest.to_string());
    let path = build_bundle(&env, Build::new(plugin)).await.path;
    assert_eq!(Bundle::read(&path).unwrap().manifest, Some(manifest));
}
