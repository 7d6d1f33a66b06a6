//! Files that code uses without a static import are in the bundle, or the build warns about them.

use std::fs;

use isoplug::Trust;
use isoplug::package::bundle::Build;
use serde_json::json;

use super::{assert_contains, build_bundle, create_bytecode_trust, find_text, run_plugin, write_plugin};
use crate::support::{Mode, TestEnv};

const HEAD: &str = "import fs from 'node:fs'; import path from 'node:path';
    const require = (await import('node:module')).createRequire(import.meta.url);
    const read = (file) => fs.readFileSync(file, 'utf8'), here = import.meta.dirname;";

/// Asserts that the tool returns `expected` from the source directory and, after that is deleted, from
/// bundles with and without source. Returns the build's warnings.
async fn assert_bundles_match_source(env: &TestEnv, body: &str, expected: &str) -> Vec<String> {
    let plugin = write_plugin(env, "index.mjs", HEAD, body);
    assert_eq!(run_plugin(env, &plugin, Trust::Declared).await.unwrap(), expected);
    let plain = build_bundle(env, Build::new(&plugin)).await;
    fs::rename(&plain.path, env.path("plain.isoplug")).unwrap();
    let sourceless = build_bundle(env, Build::new(&plugin).source(false)).await;
    fs::remove_dir_all(plugin).unwrap();
    assert_eq!(run_plugin(env, &env.path("plain.isoplug"), Trust::Declared).await.unwrap(), expected);
    assert_eq!(run_plugin(env, &sourceless.path, create_bytecode_trust()).await.unwrap(), expected);
    sourceless
        .findings
        .into_iter()
        .filter(|finding| finding.line.is_some())
        .map(|finding| finding.message)
        .collect()
}

#[tokio::test]
async fn packages_with_dynamic_requires_are_included_whole() {
    let env = TestEnv::new(Mode::Thread);
    let write_package_file = |file: &str, text: &str| env.write_file(&format!("p/node_modules/{file}"), text);
    write_package_file("alias/index.js", "const load = require; try { exports.a = load('./fr'); } catch {}");
    write_package_file("alias/fr.js", "module.exports = 'a';");
    write_package_file(
        "drivers/package.json",
        r#"{"dependencies": {"driver-b": "1", "absent": "1", "../..": "1"}}"#,
    );
    write_package_file("drivers/index.js", "module.exports = (name) => require('driver-' + name);");
    write_package_file("driver-b/package.json", r#"{"dependencies": {"deep": "1", "drivers": "1"}}"#);
    write_package_file("driver-b/index.js", "module.exports = require('deep');");
    write_package_file("deep/index.js", "module.exports = 'b';");
    write_package_file("member/index.js", "module.exports = module.require('./c');");
    write_package_file("member/c.js", "module.exports = 'c';");
    write_package_file("words/locale/fr.js", "module.exports = 'd';");
    let body = "const language = 'fr';
        return require('alias').a + require('drivers')('b') + require('member') + require(`words/locale/${language}`);";
    assert_eq!(assert_bundles_match_source(&env, body, "abcd").await, [""; 0]);
}

#[tokio::test]
async fn inspecting_require_includes_no_extra_files() {
    let env = TestEnv::new(Mode::Thread);
    env.write_file("node_modules/a/index.js", "exports.a = typeof require + (require.main === module);");
    env.write_file("node_modules/a/unused.js", "");
    let built = build_bundle(&env, Build::new(write_plugin(&env, "index.mjs", "import 'a';", ""))).await;
    assert!(!built.bundle.files.iter().any(|file| file.ends_with("unused.js")), "{built:?}");
}

#[tokio::test]
async fn files_referenced_by_path_are_included_verbatim() {
    let env = TestEnv::new(Mode::Thread);
    let write_package_file = |file: &str, text: &str| env.write_file(&format!("p/node_modules/{file}"), text);
    write_package_file("styles/a.css", "a{}");
    write_package_file("browser/b.js", "b");
    write_package_file("data/package.json", "{}");
    write_package_file("data/c.txt", "c");
    write_package_file("fonts/all/d.txt", "d");
    write_package_file(
        "types/index.js",
        "module.exports = (name) => [__dirname + '/.e', `${__dirname}/${name}`];",
    );
    write_package_file("types/.e", "e");
    write_package_file("types/f.d.ts", "f");
    env.write_file("p/page/g.js", "g");
    let body = "const name = 'd.txt';
        return [
          require.resolve('styles/a.css'),
          new URL(import.meta.resolve('browser/b.js')),
          path.join(require.resolve('data/package.json'), '../c.txt'),
          path.join(here, 'node_modules', 'fonts', 'all', name),
          ...require('types')('f.d.ts'),
          new URL('./page/g.js', import.meta.url),
        ].map(read).join('');";
    let warnings = assert_bundles_match_source(&env, body, "a{}bcdefg").await;
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert_contains(&warnings[0], "page/g.js:1: the script is read as a file");
}

#[tokio::test]
async fn possibly_private_files_are_excluded_with_a_warning() {
    let env = TestEnv::new(Mode::Thread);
    env.write_file("p/.env", "private");
    env.write_file("p/.data/a.txt", "private");
    env.write_file("beside.txt", "private");
    let body =
        "read(`${here}/.env`), read(new URL('../beside.txt', import.meta.url)), read(here + '/absent');
        read(path.join(ctx.pluginDir, '.data', args.name)), read(path.join(ctx.dataDir, '.env'));";
    let built = build_bundle(&env, Build::new(write_plugin(&env, "index.mjs", HEAD, body))).await;
    assert_eq!(find_text(&fs::read(&built.path).unwrap(), "private"), None);
    let warnings: Vec<_> = built.findings.iter().filter(|finding| finding.line.is_some()).collect();
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    for (warning, name) in warnings.iter().zip([".env", "beside.txt", ".data"]) {
        assert_contains(&warning.message, &format!("{name} is read here, but stays out"));
    }
}

#[tokio::test]
async fn a_renamed_create_require_is_followed() {
    let env = TestEnv::new(Mode::Thread);
    env.write_file("p/package.json", json!({"dependencies": {"dependency": "1"}}).to_string());
    env.write_file("p/node_modules/dependency/index.js", "module.exports = 'loaded';");
    let head = "import { createRequire as e } from 'node:module'; const r = e(import.meta.url);";
    for shadowing in ["", "export const translate = (r) => r('greeting');"] {
        let plugin =
            write_plugin(&env, "index.mjs", &format!("{head}{shadowing}"), "return r('dependency');");
        let built = build_bundle(&env, Build::new(plugin)).await;
        assert!(!format!("{:?}", built.findings).contains("greeting"), "{:?}", built.findings);
        assert_eq!(run_plugin(&env, &built.path, Trust::Declared).await.unwrap(), "loaded");
    }
}
