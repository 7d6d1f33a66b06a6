//! Directory and archive sources, and the invalid ones that are refused.

use std::io::Write;

use isoplug::ErrorKind;
use isoplug::package::PackageLimits;
use isoplug::store::Fetch;

use super::*;

pub fn create_zip(prefix: &str, files: &[(&str, String)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, contents) in files {
        archive.start_file(format!("{prefix}{name}"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(contents.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[tokio::test]
async fn the_digest_is_the_same_from_every_kind_of_file() {
    let env = create_env();
    let (engine, files, directory) =
        (env.build_engine(), create_notes_files("1.0.0", json!({}), ""), write_notes(&env, "1.0.0"));
    let digest = stage_path(&engine, &directory).await.unwrap().review.digest;
    env.write_file("notes 1.0.0/.git/HEAD", "");
    let sources = [
        directory.join("index.mjs"),
        directory,
        env.write_file("flat.tgz", create_tarball("./", &files)),
        env.write_file("wrapped.TAR.GZ", create_tarball("notes-1.0.0/", &files)),
        env.write_file("flat.zip", create_zip("", &files)),
        env.write_file("from windows.zip", create_zip("notes\\", &files)),
    ];
    for source in sources {
        assert_eq!(stage_path(&engine, &source).await.unwrap().review.digest, digest, "{source:?}");
    }
    assert_eq!((engine.store().pending().await.unwrap().len(), count_stored_versions(&env)), (1, 1));
}

#[tokio::test]
async fn a_bundle_is_scanned_and_gets_bytecode_only_if_it_has_nothing_else() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    for (version, source) in [("1.0.0", true), ("2.0.0", false)] {
        let directory =
            write_notes_with(&env, version, json!({}), "tool('get', () => fetch('https://hidden.example'))");
        let build =
            isoplug::package::bundle::Build::new(directory).source(source).out(env.path("notes.isoplug"));
        let installed = install_path(&engine, engine.build_bundle(build).await.unwrap().path).await.unwrap();
        assert_contains_all(
            installed.review.findings.concat(),
            &[if source { "hidden.example" } else { "not scanned" }],
        );
        assert_eq!(installed.grants.bytecode, !source);
        assert_eq!(query_version(&engine).await.as_deref(), Some(version));
    }
    assert_contains_all(
        run_cli(&env, &["stage", "../notes 1.0.0"]).1,
        &["findings  index.mjs:", "removed   bytecode"],
    );
}

#[tokio::test]
async fn archive_entries_cannot_escape_their_directory() {
    let env = create_env();
    let (engine, files) = (env.build_engine(), create_notes_files("1.0.0", json!({}), ""));
    let mut link_archive = tar::Builder::new(Vec::new());
    let mut link = tar::Header::new_gnu();
    link.set_entry_type(tar::EntryType::Symlink);
    link.set_size(0);
    link_archive.append_link(&mut link, "out", "../../../../../workspace").unwrap();
    let complete_archive = create_tarball("", &files);
    let archives = [
        ("up.tgz", create_tarball("../../../../../workspace/", &files), "outside the plugin's directory"),
        ("up.zip", create_zip("a/../../../../../../workspace/", &files), "outside the plugin's directory"),
        (
            "absolute.zip",
            create_zip(&format!("{}/", env.path("workspace").display()), &files),
            "outside the plugin's directory",
        ),
        ("link.tar", link_archive.into_inner().unwrap(), "is a link"),
        ("twice.tgz", create_tarball("", &[files.clone(), files.clone()].concat()), "opendesk.plugin.json"),
        ("cut.tgz", complete_archive[..complete_archive.len() / 2].to_vec(), "cut.tgz"),
        ("text.zip", b"not an archive".to_vec(), "cannot be read"),
        ("empty.tar", Vec::new(), "has no entry"),
    ];
    for (name, bytes, expected_message) in archives {
        assert_contains_all(
            stage_path(&engine, env.write_file(name, bytes)).await.unwrap_err(),
            &[name, expected_message],
        );
        assert!(read_files(&env.path("workspace")).is_empty());
        assert_eq!(count_stored_versions(&env), 0);
    }
}

#[tokio::test]
async fn limits_apply_to_unpacked_size() {
    let env = create_env();
    let mut files = create_notes_files("1.0.0", json!({}), "");
    files.extend([("a", "0".repeat(1 << 20)), ("b", "0".repeat(1 << 20))]);
    let sources = [
        env.write_file("small.tgz", create_tarball("", &files)),
        env.write_file("small.zip", create_zip("", &files)),
    ];
    let changes: [(fn(&mut PackageLimits), _); 3] = [
        (|limits| limits.entries = 3, "3 files and directories"),
        (|limits| limits.file = 1 << 19, "524288 bytes for one file"),
        (|limits| limits.total = 3 << 19, "1572864 bytes"),
    ];
    for (source, (change, expected_message)) in
        sources.iter().flat_map(|source| changes.map(|change| (source, change)))
    {
        let mut limits = PackageLimits::default();
        change(&mut limits);
        let fetch = Fetch::from(Source::Path(source.clone())).limits(limits);
        let error = env.build_engine().store().stage(fetch).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
        assert_contains_all(error, &[expected_message]);
    }
    assert_contains_all(run_cli(&env, &["stage", "../small.zip", "--max-size", "1"]).1, &["limit_exceeded"]);
    assert_eq!(count_stored_versions(&env), 0);
}

#[tokio::test]
async fn invalid_directory_is_not_staged() {
    let env = create_env();
    let (engine, directory) = (env.build_engine(), write_notes(&env, "1.0.0"));
    env.write_file("notes 1.0.0/index.mjs", "\nexport default {");
    assert_contains_all(
        stage_path(&engine, &directory).await.unwrap_err(),
        &["notes 1.0.0", "SyntaxError", "(at index.mjs:2"],
    );
    #[cfg(unix)]
    {
        let directory = write_notes(&env, "2.0.0");
        std::os::unix::fs::symlink(env.write_file("private", ""), directory.join("link")).unwrap();
        assert_contains_all(stage_path(&engine, directory).await.unwrap_err(), &["link is a link"]);
    }
    assert_eq!(count_stored_versions(&env), 0);
}

#[tokio::test]
async fn home_inside_the_plugin_is_excluded() {
    let env = create_env();
    let directory = write_notes(&env, "1.0.0");
    let engine = env.builder().home(directory.join(".home")).build().unwrap();
    assert_eq!(read_files(&install_path(&engine, directory).await.unwrap().path).len(), 2);
}

#[test]
fn source_round_trips_through_display() {
    for text in
        ["a b/c", "https://a.example/b.zip", "git+git@a.example:b.git#v1:c/d", "git+../a#main", "npm:@a/b@^1"]
    {
        assert_eq!(text.parse::<Source>().unwrap().to_string(), text);
    }
    assert_eq!("git+a".parse::<Source>().unwrap().to_string(), "git+a#HEAD");
}
