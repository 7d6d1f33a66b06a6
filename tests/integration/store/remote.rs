//! Downloads, git and npm, against a loopback server and local repositories.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use isoplug::ErrorKind;
use isoplug::package::PackageLimits;
use isoplug::store::Fetch;

use super::*;

/// Serves the files that `files` creates from the server's base URL, and returns that URL.
pub fn serve_files(files: impl FnOnce(&str) -> BTreeMap<String, Vec<u8>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let files = files(&address);
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&socket)
                .lines()
                .map_while(|line| line.ok().filter(|line| !line.is_empty()))
                .collect();
            let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
            let (status, body) = files.get(path).map_or((404, &b"{}"[..]), |file| (200, file));
            let head =
                format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            let _ = socket.write_all(&[head.as_bytes(), body].concat());
        }
    });
    address
}

#[tokio::test]
async fn a_download_shows_progress() {
    let env = create_env();
    let archive = create_tarball("notes/", &create_notes_files("1.0.0", json!({}), ""));
    let size = archive.len() as u64;
    let address = serve_files(|_| [("/notes.tgz".into(), archive)].into());
    let fetch = |path: &str| Fetch::from(Source::Url(format!("{address}/{path}")));
    let (store, updates) = (env.build_engine().store(), Arc::new(Mutex::new(Vec::new())));
    let recorder = updates.clone();
    let fetch_with_progress = fetch("notes.tgz?token=hunter2")
        .on_progress(move |transfer| recorder.lock().unwrap().push((transfer.received, transfer.total)));
    let staged = store.stage(fetch_with_progress).await.unwrap();
    assert_eq!(staged.source, Source::Url(format!("{address}/notes.tgz")));
    let updates = updates.lock().unwrap().clone();
    assert_eq!((updates[0], updates[updates.len() - 1]), ((0, None), (size, Some(size))));
    assert_contains_all(
        run_cli(&env, &["stage", &staged.source.to_string()]).1,
        &["Fetching http://127.0.0.1", "notes 1.0.0"],
    );

    assert_contains_all(store.stage(fetch("gone.zip")).await.unwrap_err(), &["gone.zip", "404"]);
    let mut limits = PackageLimits::default();
    limits.total = size - 1;
    let error = store.stage(fetch("notes.tgz").limits(limits)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    assert_contains_all(error, &[&address]);
}

#[tokio::test]
async fn dropping_the_future_cancels_a_download() {
    use tokio::io::AsyncWriteExt;
    let env = create_env();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (store, source) =
        (env.build_engine().store(), Source::Url(format!("http://{}/a.zip", listener.local_addr().unwrap())));
    let mut socket = tokio::select! {
        accepted = listener.accept() => accepted.unwrap().0,
        result = store.stage(source) => panic!("{result:?}"),
    };
    let (mut sent_bytes, chunk) = (0, vec![0; 1 << 16]);
    let _ = socket.write_all(b"HTTP/1.1 200 -\r\n\r\n").await;
    while with_timeout(socket.write_all(&chunk)).await.is_ok() {
        sent_bytes += chunk.len() as u64;
        assert!(sent_bytes < PackageLimits::default().total / 4, "the download was not cancelled");
    }
}

#[tokio::test]
async fn a_repository_is_pinned_to_a_commit() {
    let env = create_env();
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]);
        let (code, output) =
            decode_output(run_with_stdin(git.args(arguments).current_dir(env.path("repository")), ""));
        assert_eq!(code, 0, "{output}");
        output.trim().to_owned()
    };
    env.write_file("repository/.gitattributes", "* text eol=crlf\n*.mjs export-ignore\n");
    git(&["init", "--quiet"]);
    let commits = ["1.0.0", "2.0.0"].map(|version| {
        copy_directory(&write_notes(&env, version), &env.path("repository/plugins/notes"));
        git(&["add", "."]);
        git(&["commit", "--quiet", "--message", version]);
        git(&["tag", "--annotate", "--message", version, &format!("v{version}")]);
        git(&["rev-parse", "HEAD"])
    });
    let engine = env.build_engine();
    let address = format!("git+{}", env.path("repository").display());
    let fetch =
        async |rest: &str| engine.store().stage(format!("{address}#{rest}").parse::<Source>().unwrap()).await;
    for (reference, commit, version) in [("", 1, "2.0.0"), ("v1.0.0", 0, "1.0.0"), (&commits[0], 0, "1.0.0")]
    {
        let staged = fetch(&format!("{reference}:plugins/notes")).await.unwrap();
        assert_eq!(staged.source.to_string(), format!("{address}#{}:plugins/notes", commits[commit]));
        assert_eq!(
            staged.review.digest,
            stage_path(&engine, write_notes(&env, version)).await.unwrap().review.digest
        );
    }
    assert_contains_all(fetch("v9").await.unwrap_err(), &["git failed", "v9"]);
    assert_contains_all(fetch("HEAD:nowhere").await.unwrap_err(), &["no directory \"nowhere\""]);
    assert_contains_all(fetch("--help").await.unwrap_err(), &["is not a branch"]);
}

/// Starts a registry in which `notes` depends on `left`, and `left` on `right`. All have install scripts.
fn start_registry(env: &TestEnv) -> String {
    let script = format!("touch '{}'", env.path("a script ran").display());
    let scripts = ["preinstall", "install", "postinstall", "prepare", "prepack"].map(|name| (name, &script));
    let scripts = BTreeMap::from(scripts);
    let module = |text: &str| vec![("index.js", format!("module.exports = {text};"))];
    let uses_left = "tool('left', async () => (await import('left')).default)";
    let packages = [
        (
            "notes",
            "1.0.0",
            json!({"left": "^1", "nexa-plugin": "*"}),
            create_notes_files("1.0.0", json!({}), uses_left),
        ),
        ("notes", "2.0.0", json!({"missing": "1"}), create_notes_files("2.0.0", json!({}), "")),
        ("left", "1.2.0", json!({"right": "1"}), module("`left and ${require('right')}`")),
        ("right", "1.0.0", json!({}), module("'right'")),
        ("pinned", "1.0.0", json!({}), module("'old'")),
        ("pinned", "1.1.0", json!({}), module("'new'")),
    ];
    serve_files(|address| {
        let (mut files, mut indexes) = (BTreeMap::new(), BTreeMap::<_, Value>::new());
        for (name, version, dependencies, mut contents) in packages {
            let mut manifest =
                json!({"name": name, "version": version, "dependencies": dependencies, "scripts": scripts});
            manifest["devDependencies"] = json!({"missing": "1"});
            contents.push(("package.json", manifest.to_string()));
            let path = format!("/{name}/-/{name}-{version}.tgz");
            manifest["dist"] = json!({"tarball": format!("{address}{path}")});
            files.insert(path, create_tarball("package/", &contents));
            let index = indexes.entry(format!("/{name}")).or_insert(json!({"name": name}));
            (index["versions"][version], index["dist-tags"]) = (manifest, json!({"latest": version}));
        }
        files.extend(indexes.into_iter().map(|(path, index)| (path, index.to_string().into())));
        files
    })
}

/// Returns a function that runs `isoplug install` against the registry of [`start_registry`].
fn create_installer(env: &TestEnv) -> impl Fn(&[&str]) -> (i32, String) {
    let registry = start_registry(env);
    move |arguments| {
        let mut install = create_command(env, &["install", "--yes"]);
        install.env("npm_config_registry", &registry).env("npm_config_cache", env.path("npm cache"));
        install.env("npm_config_fetch_retries", "0");
        decode_output(run_with_stdin(install.env("npm_config_noproxy", "127.0.0.1").args(arguments), ""))
    }
}

#[test]
fn a_lock_file_pins_versions_and_checksums_but_no_addresses() {
    let env = create_env();
    let install = create_installer(&env);
    let tool = "tool('pinned', async () => (await import('pinned')).default)";
    let directory = write_notes_with(&env, "1.0.0", json!({}), tool);
    env.write_file("notes 1.0.0/package.json", r#"{"dependencies": {"pinned": "^1"}}"#);
    let with_lock = |lock: Value| {
        env.write_file("notes 1.0.0/package-lock.json", lock.to_string());
        install(&[directory.to_str().unwrap()])
    };
    let pin = json!({"version": "1.0.0", "resolved": "file:elsewhere.tgz"});
    let packages =
        json!({"node_modules/pinned": pin, "node_modules/missing": {"version": "1.0.0", "dev": true}});
    for (lock, expected) in [
        (json!({"lockfileVersion": 3, "packages": {}}), "new"),
        (json!({"lockfileVersion": 3, "packages": packages}), "old"),
        (json!({"lockfileVersion": 1, "dependencies": {"pinned": pin}}), "old"),
    ] {
        let (code, output) = with_lock(lock);
        assert_eq!(code, 0, "{output}");
        assert_eq!(run_cli_json(&env, &["call", "notes", "pinned"])["text"], expected);
    }
    let other = json!({"version": "1.0.0", "integrity": format!("sha512-{}==", "A".repeat(86))});
    assert_contains_all(with_lock(json!({"packages": {"node_modules/pinned": other}})).1, &["EINTEGRITY"]);
}

#[test]
fn npm_installs_dependencies_and_runs_no_script() {
    let env = create_env();
    let install = create_installer(&env);
    let (code, output) = install(&["npm:notes@^1"]);
    assert_eq!(code, 0, "{output}");
    assert_contains_all(output, &["npm:notes@1.0.0", "Fetching dependencies"]);
    assert_eq!(run_cli_json(&env, &["call", "notes", "left"])["text"], "left and right");

    assert_contains_all(install(&["npm:notes"]).1, &["npm failed", "missing"]);
    assert_contains_all(install(&["npm:../notes"]).1, &["is not an npm package"]);
    let directory = write_notes(&env, "3.0.0");
    let write_dependency = |range: &str| {
        env.write_file("notes 3.0.0/package.json", json!({"dependencies": {"right": range}}).to_string())
    };
    write_dependency("file:../right");
    assert_contains_all(
        install(&[directory.to_str().unwrap()]).1,
        &["package.json", "not a version from a registry"],
    );
    write_dependency("1");
    assert_contains_all(
        install(&[directory.to_str().unwrap()]).1,
        &["Installed notes 3.0.0", "- node_modules/left/index.js"],
    );
    assert!(!directory.join("node_modules").exists() && !env.path("a script ran").exists());
}
