//! A saved secret reaches only versions from its origin, also if it has a legacy fingerprint.

use std::fs;

use sha2::{Digest, Sha256};

use super::remote::serve_files;
use super::*;
use crate::support::{in_both_modes, run_and_capture};

in_both_modes!(url_origin_is_the_whole_directory, legacy_url_secrets_stay_with_their_origin);

fn build_archive(version: &str) -> Vec<u8> {
    let tool = "tool('key', () => ctx.runtime.secret('key').then(() => 'supplied', () => 'withheld'))";
    let mut files = create_notes_files(version, json!({"secrets": ["key"]}), tool);
    files.push(("package.json", json!({"name": "notes", "version": version}).to_string()));
    create_tarball("package/", &files)
}

/// Returns the URL under which the projects 111 and 222 each have the versions 1.0.0 and 2.0.0.
fn serve_projects() -> String {
    let releases = ["111", "222"].into_iter().flat_map(|project| {
        ["1.0.0", "2.0.0"].map(|version| {
            (format!("/api/v4/projects/{project}/{version}/notes.tgz"), build_archive(version))
        })
    });
    serve_files(|_| releases.collect()) + "/api/v4/projects"
}

fn is_secret_supplied(env: &TestEnv) -> bool {
    let (code, output, log) = run_and_capture(env.create_command("call").args(["notes", "key"]), "");
    assert_eq!(code, 0, "{log}");
    output.trim() == "supplied"
}

fn save_secret(env: &TestEnv) {
    run_cli_json(env, &["config", "notes", "--secret", "key=PATH"]);
}

/// Rewrites the installed record and its secret as version 0.1.0 stored them.
fn downgrade_origin(env: &TestEnv, legacy_origin: &str) {
    let read_file = |name: &str| fs::read_to_string(env.path(name)).unwrap();
    let mut registry: Value = serde_json::from_str(&read_file("home/store/registry.json")).unwrap();
    let version = registry["plugins"][0]["approved"].as_object_mut().unwrap();
    version.remove("npmRegistry");
    let origin = version.remove("origin").unwrap();
    env.write_file("home/store/registry.json", registry.to_string());
    let fingerprint = hex::encode(&Sha256::digest(json!(legacy_origin).to_string())[..16]);
    let settings =
        read_file("home/store/notes.settings.json").replace(origin.as_str().unwrap(), &fingerprint);
    env.write_file("home/store/notes.settings.json", settings);
}

fn install_release(env: &TestEnv, projects_url: &str, release: &str) -> String {
    let (code, review) = run_cli(env, &["install", "--yes", &format!("{projects_url}/{release}/notes.tgz")]);
    assert_eq!(code, 0, "{review}");
    review
}

async fn url_origin_is_the_whole_directory(env: TestEnv) {
    let url = serve_projects();
    install_release(&env, &url, "111/1.0.0");
    save_secret(&env);
    assert!(!install_release(&env, &url, "111/2.0.0").contains("another origin"));
    assert!(is_secret_supplied(&env));
    assert_contains_all(install_release(&env, &url, "222/1.0.0"), &["was saved for another origin"]);
    assert!(!is_secret_supplied(&env));
}

async fn legacy_url_secrets_stay_with_their_origin(env: TestEnv) {
    let url = serve_projects();
    install_release(&env, &url, "111/1.0.0");
    save_secret(&env);
    downgrade_origin(&env, url.strip_suffix("/projects").unwrap());
    assert!(is_secret_supplied(&env));
    assert!(!install_release(&env, &url, "111/2.0.0").contains("another origin"));
    assert!(is_secret_supplied(&env));
    install_release(&env, &url, "222/1.0.0");
    assert!(!is_secret_supplied(&env));
    run_cli_json(&env, &["uninstall", "notes"]);
    install_release(&env, &url, "111/1.0.0");
    assert!(is_secret_supplied(&env));
}

#[test]
fn npm_origin_includes_the_registry() {
    let env = create_env();
    let [first, second] = ["1.0.0", "2.0.0"].map(|version| {
        serve_files(|address| {
            let release = json!({"name": "notes", "version": version, "dist": {"tarball": format!("{address}/notes.tgz")}});
            let packument = json!({"name": "notes", "dist-tags": {"latest": version}, "versions": {version: release}});
            [("/notes".into(), packument.to_string().into()), ("/notes.tgz".into(), build_archive(version))].into()
        })
    });
    let install_from = |registry: &str| {
        let mut install = create_command(&env, &["install", "--yes", "npm:notes"]);
        install.env("npm_config_registry", registry).env("npm_config_cache", env.path("npm cache"));
        let (code, review) =
            decode_output(run_with_stdin(install.env("npm_config_noproxy", "127.0.0.1"), ""));
        assert_eq!(code, 0, "{review}");
        is_secret_supplied(&env)
    };
    install_from(&first);
    save_secret(&env);
    downgrade_origin(&env, "npm:notes");
    assert_eq!([&first, &second, &first].map(|registry| install_from(registry)), [true, false, true]);
}
