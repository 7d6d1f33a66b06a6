//! The files that a build includes and excludes, for each format.

use std::fs;

use isoplug::package::bundle::Build;
use isoplug::{ErrorKind, Grants, Trust};
use serde_json::json;

use super::{
    BundleParts, assert_contains, build_bundle, build_engine, create_bytecode_trust, find_text, run_plugin,
    write_plugin,
};
use crate::support::{Mode, TestEnv, in_both_modes, install_npm_packages, locate_fixture};

in_both_modes!(
    dependencies_keep_their_versions,
    skills_and_assets_are_usable,
    single_file_bundle_includes_only_its_imports,
    unresolved_import_error_names_the_specifier,
    prebundled_file_replaces_the_entry,
    changed_files_are_unpacked_again,
);
#[cfg(unix)]
in_both_modes!(echo_keeps_its_views_and_its_backend, linked_packages_are_copied);
#[cfg(target_os = "linux")]
in_both_modes!(build_survives_a_parser_stack_overflow);

async fn dependencies_keep_their_versions(env: TestEnv) {
    // `node_modules` is in a parent directory of the plugin, as in a monorepo.
    env.write_file("node_modules/a/index.js", "exports.a = 'a' + require('shared');");
    env.write_file("node_modules/a/unused.js", "");
    env.write_file("node_modules/a/LICENSE", "terms");
    env.write_file("node_modules/shared/index.js", "module.exports = 1;");
    env.write_file(
        "node_modules/@s/b/package.json",
        r#"{"type": "module", "exports": {"import": "./lib/b.js"}}"#,
    );
    env.write_file("node_modules/@s/b/lib/b.js", "import n from 'shared'; export const b = 'b' + n;");
    env.write_file("node_modules/@s/b/node_modules/shared/index.js", "module.exports = 2;");
    env.write_file(
        "node_modules/reads/index.js",
        "module.exports = require('fs').readFileSync(__dirname + '/t.txt', 'utf8');",
    );
    env.write_file("node_modules/reads/t.txt", "t");
    env.write_file("node_modules/say/index.js", "module.exports = 'no';");
    env.write_file("p/words/no.mjs", "export { default } from 'say';");
    env.write_file("p/kinds.ts", "export enum Kind { One = 'k' }");
    let head = "import { a } from 'a'; import { b } from '@s/b'; import t from 'reads';
                import { Kind } from './kinds'; import { OnlyAType } from 'not-installed';";
    let body = "const w: OnlyAType = 'no'; return a + b + t + Kind.One + (await import(`./words/${w}.mjs`)).default;";
    let plugin = write_plugin(&env, "index.ts", head, body);
    let built = build_bundle(&env, Build::new(&plugin)).await;
    let has_file = |name: &str| built.bundle.files.iter().any(|file| file == name);
    assert!(has_file("node_modules/a/LICENSE") && !has_file("node_modules/a/unused.js"), "{built:?}");
    fs::remove_dir_all(env.path("node_modules")).unwrap();
    fs::remove_dir_all(plugin).unwrap();
    for trust in [Trust::Declared, create_bytecode_trust()] {
        assert_eq!(run_plugin(&env, &built.path, trust).await.unwrap(), "a1b2tkno");
    }
}

#[cfg(unix)]
async fn linked_packages_are_copied(env: TestEnv) {
    let link = |target: &str, link_path: &str| {
        fs::create_dir_all(env.path(link_path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(env.path(target), env.path(link_path)).unwrap();
    };
    env.write_file(
        "p/node_modules/.pnpm/a@1/node_modules/a/index.js",
        "module.exports = 'a' + require('b');",
    );
    env.write_file("packages/b/index.js", "module.exports = 'b';");
    link("p/node_modules/.pnpm/a@1/node_modules/a", "p/node_modules/a");
    link("packages/b", "p/node_modules/.pnpm/a@1/node_modules/b");
    let plugin = write_plugin(&env, "index.mjs", "import a from 'a';", "return a;");
    let built = build_bundle(&env, Build::new(&plugin)).await;
    assert_eq!(run_plugin(&env, &built.path, Trust::Declared).await.unwrap(), "ab");

    env.write_file("private.txt", "mine");
    link("private.txt", "p/notes.txt");
    assert_contains(
        build_engine(&env).build_bundle(Build::new(plugin)).await.unwrap_err(),
        "notes.txt is a link",
    );
}

async fn skills_and_assets_are_usable(env: TestEnv) {
    let body = "return fs.readFileSync(new URL('assets/名 a.txt', import.meta.url), 'utf8');";
    let plugin = write_plugin(&env, "index.mjs", "import fs from 'node:fs';", body);
    let manifest = json!({"id": "p", "contributions": {"skills": [".agents/plan"]}});
    env.write_file("p/opendesk.plugin.json", format!("\u{feff}{manifest}\r\n"));
    env.write_file("p/.agents/plan/SKILL.md", "---\nname: plan\ndescription: Plans\n---\nSteps");
    env.write_file("p/.agents/plan/scripts/go.mjs", "import 'go';");
    env.write_file("p/node_modules/go/index.js", "");
    env.write_file("p/assets/名 a.txt", "asset");
    env.write_file("p/.env", "KEY=private");
    let built = build_bundle(&env, Build::new(&plugin).source(false)).await;
    assert_eq!(built.bundle.manifest, Some(manifest));
    assert!(!built.bundle.files.contains(&".env".to_owned()));
    assert!(built.bundle.files.contains(&"node_modules/go/index.js".to_owned()));
    fs::remove_dir_all(plugin).unwrap();

    let engine = build_engine(&env);
    engine.load(&built.path, create_bytecode_trust()).await.unwrap();
    assert_eq!(engine.call_tool("run", json!({})).await.unwrap().text, "asset");
    let skill = engine.load_skill("plan").await.unwrap();
    assert_eq!(skill.body, "Steps");
    assert_eq!(fs::read(skill.directory.unwrap().join("scripts/go.mjs")).unwrap(), b"import 'go';");
}

async fn single_file_bundle_includes_only_its_imports(env: TestEnv) {
    env.write_file("plugins/package.json", r#"{"type": "module", "scripts": {"deploy": "private"}}"#);
    env.write_file("plugins/word.js", "export default 'word';");
    env.write_file("plugins/other.mjs", "private");
    let plugin = env.write_plugin(
        "one",
        "tool('run', async () => (await import('./word.js')).default); (name) => import(`./${name}`);",
    );
    let built = build_engine(&env).build_bundle(Build::new(plugin)).await.unwrap();
    assert_eq!(built.path, env.path("plugins/one.isoplug"));
    assert_contains(&built.findings[0].message, "the name of this import is computed");
    assert_eq!(built.bundle.files, ["one.mjs", "package.json", "word.js"]);
    assert_eq!(find_text(&fs::read(&built.path).unwrap(), "private"), None);
    assert_eq!(run_plugin(&env, &built.path, Trust::Declared).await.unwrap(), "word");
}

#[cfg(unix)]
async fn echo_keeps_its_views_and_its_backend(env: TestEnv) {
    let mut manifest = json!({
        "manifestVersion": 1, "id": "p", "name": "P", "version": "1.0.0", "echo": {"api": "^1"},
        "runtime": {"module": "backend.mjs"},
        "contributes": {
            "views": [{"id": "pad", "kind": "page", "title": "Pad", "entry": "ui/index.html"}],
            "rpc": [{"method": "pad.get"}],
        },
    });
    env.write_file("p/echo-plugin.json", manifest.to_string());
    env.write_file("p/ui/index.html", "<script src=app.js></script>");
    env.write_file("p/ui/app.js", "import '../shared.mjs'; draw();");
    env.write_file("p/shared.mjs", "export const kind = 'module';");
    env.write_file(
        "p/backend.mjs",
        "import { kind } from './shared.mjs'; export default { 'pad.get': () => kind };",
    );
    let build_and_call = async |build: Build, trust| {
        let (built, engine) = (super::build_bundle(&env, build).await, build_engine(&env));
        assert!(built.bundle.files.contains(&"ui/app.js".to_owned()));
        assert!(find_text(&fs::read(&built.path).unwrap(), "export const kind").is_some());
        engine.load(built.path, trust).await.unwrap();
        let result = engine.call_rpc("p", "session", "pad.get", json!({})).await.unwrap();
        engine.shutdown().await;
        result
    };
    assert_eq!(
        build_and_call(Build::new(env.path("p")).source(false), create_bytecode_trust()).await,
        "module"
    );

    let script = r#"#!/bin/sh
        while read -r line; do
          id=${line#*\"id\":}
          echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%[,\}]*},\"result\":{\"protocol\":\"echo-jsonrpc-1\"}}"
        done"#;
    let backend = env.write_file("p/bin/backend", script);
    fs::set_permissions(backend, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    let targets = ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"];
    let targets =
        serde_json::Map::from_iter(targets.map(|name| (name.into(), json!({"path": "bin/backend"}))));
    manifest["runtime"] = json!({"protocol": "echo-jsonrpc-1", "targets": targets});
    env.write_file("p/echo-plugin.json", manifest.to_string());
    let trust = Trust::DeclaredAnd(Grants::none().exec_any());
    assert_eq!(build_and_call(Build::new(env.path("p")), trust).await["protocol"], "echo-jsonrpc-1");

    // Approval grants only the backend program, at its path in the unpacked bundle.
    #[cfg(feature = "store")]
    {
        use isoplug::store::{Source, Start};
        let engine = build_engine(&env);
        let stage = engine.store().stage(Source::Path(env.path("out/p.isoplug"))).await.unwrap();
        engine.store().approve(&stage.id, Start::AsBefore).await.unwrap();
        engine.load_with(engine.store().load("p")).await.unwrap();
        assert!(engine.call_rpc("p", "session", "pad.get", json!({})).await.is_ok());
        engine.shutdown().await;
    }
}

async fn unresolved_import_error_names_the_specifier(env: TestEnv) {
    env.write_file("outside.mjs", "");
    for (import, name) in [("import 'absent';", "'absent'"), ("import '../outside.mjs';", "'../outside.mjs'")]
    {
        let plugin = write_plugin(&env, "index.mjs", import, "");
        assert_contains(build_engine(&env).build_bundle(Build::new(plugin)).await.unwrap_err(), name);
        assert!(!env.path("p/p.isoplug").exists());
    }
    let built =
        build_bundle(&env, Build::new(write_plugin(&env, "index.mjs", "", "await import('late');"))).await;
    assert!(built.findings.iter().any(|finding| finding.message.contains("'late'")), "{built:?}");
    // The import fails even if the package is in a parent directory that the plugin may read.
    env.write_file("node_modules/late/index.js", "");
    let trust = Trust::DeclaredAnd(Grants::none().read(env.path("node_modules")));
    let failure = run_plugin(&env, &built.path, trust).await.unwrap_err();
    assert_contains(&failure, "'late'");
    assert_contains(failure, "left out of the bundle");
}

async fn prebundled_file_replaces_the_entry(env: TestEnv) {
    let manifest = json!({"id": "p", "entry": "src/index.ts", "contributes": {"tools": ["run"]}});
    env.write_file("p/nexa.plugin.json", manifest.to_string());
    env.write_file("p/config.json", r#"{"key": "private"}"#);
    env.write_file("p/src/index.ts", "import 'private';");
    let bundled = "const { sep } = require('node:path');
        exports.default = { activate: (api) => void api.registerTool(
          { name: 'run', description: 'run', risk: 'read', execute: () => 'from' + sep.length }) };";
    let from = env.write_file("dist/out.js", bundled);
    for source in [true, false] {
        let built = build_bundle(&env, Build::new(env.path("p")).from(&from).source(source)).await;
        assert_eq!(find_text(&fs::read(&built.path).unwrap(), "private"), None);
        assert_eq!(run_plugin(&env, &built.path, create_bytecode_trust()).await.unwrap(), "from1");
    }
    env.write_file("node_modules/external/index.js", "");
    env.write_file("dist/out.js", format!("require('external'); {bundled}"));
    for source in [true, false] {
        let error =
            build_engine(&env).build_bundle(Build::new(env.path("p")).from(&from).source(source)).await;
        assert_contains(error.unwrap_err(), "'external'");
    }
}

async fn changed_files_are_unpacked_again(env: TestEnv) {
    let built = build_bundle(&env, Build::new(write_plugin(&env, "index.mjs", "", "return 'good';"))).await;
    assert_eq!(run_plugin(&env, &built.path, Trust::Declared).await.unwrap(), "good");
    let entry = env.path(&format!("home/bundles/{}/index.mjs", built.bundle.digest));
    fs::write(&entry, fs::read_to_string(&entry).unwrap().replace("good", "evil")).unwrap();
    assert_eq!(run_plugin(&env, &built.path, Trust::Declared).await.unwrap(), "good");

    // A plugin cannot modify unpacked files, even with write access to the parent of the home directory.
    let body =
        "try { fs.writeFileSync(new URL(import.meta.url), ''); } catch (error) { return error.message; }";
    let writer =
        build_bundle(&env, Build::new(write_plugin(&env, "index.mjs", "import fs from 'fs';", body))).await;
    // Unpacking a bundle deletes the files of bundles that have been unused for a long time.
    let lock = fs::File::open(entry.parent().unwrap().with_extension("lock")).unwrap();
    lock.set_modified(std::time::UNIX_EPOCH).unwrap();
    lock.lock().and_then(|()| lock.unlock()).unwrap();
    let trust = Trust::DeclaredAnd(Grants::none().write(env.path("")));
    assert_contains(run_plugin(&env, &writer.path, trust).await.unwrap(), "closed to plugins");
    assert!(!entry.exists());
}

#[cfg(target_os = "linux")]
async fn build_survives_a_parser_stack_overflow(env: TestEnv) {
    let error =
        build_engine(&env).build_bundle(Build::new(env.write_file("deep.mjs", "[".repeat(500_000)))).await;
    assert_contains(error.unwrap_err(), "deep.mjs");
}

#[tokio::test]
async fn the_same_input_gives_the_same_source_bytes() {
    let mut bundles = Vec::new();
    for mode in [Mode::Thread, Mode::Process] {
        let env = TestEnv::new(mode);
        env.write_file("node_modules/a/index.js", "exports.a = 1;");
        let plugin = write_plugin(&env, "index.ts", "import { a } from 'a';", "return `${a}`;");
        // Neither an earlier bundle in the directory nor compilation changes the source bytes.
        let compiled = build_engine(&env).build_bundle(Build::new(&plugin)).await.unwrap();
        let plain = build_bundle(&env, Build::new(&plugin).compile(false)).await;
        let compiled = BundleParts::read(&compiled.path);
        assert_eq!(
            compiled.contents[..compiled.find_bytecode_offset()],
            BundleParts::read(&plain.path).contents
        );
        assert_eq!(plain.bundle.compiled_by, None);
        bundles.push(fs::read(plain.path).unwrap());
    }
    assert_eq!(bundles[0], bundles[1]);
}

#[cfg(feature = "minify")]
#[tokio::test]
async fn minified_modules_behave_the_same() {
    let env = TestEnv::new(Mode::Thread);
    env.write_file("p/named.cjs", "/*! Terms */ const value = 'v'; exports.value = value; Object.defineProperty(exports, 'w', { value: 'w' });");
    env.write_file(
        "p/compare.ts",
        "export const less = (a: number, b: number) => [(a < b), b > (a || 1)].join();",
    );
    let head = "import { value, w } from './named.cjs'; import { less } from './compare';
                // A remark
                class Named extends Error {}";
    let body = "const aLongName: string = value + w; return aLongName + less(1, 2) + Named.name;";
    let built = build_bundle(&env, Build::new(write_plugin(&env, "index.ts", head, body)).minify(true)).await;
    let bytes = fs::read(&built.path).unwrap();
    assert_eq!(
        ["aLongName", "A remark", "Terms"].map(|text| find_text(&bytes, text).is_some()),
        [false, false, true]
    );
    for trust in [Trust::Declared, create_bytecode_trust()] {
        assert_eq!(run_plugin(&env, &built.path, trust).await.unwrap(), "vwtrue,trueNamed");
    }
}

#[cfg(feature = "minify")]
#[tokio::test]
async fn tsconfig_applies_as_it_does_to_the_directory() {
    let env = TestEnv::new(Mode::Thread);
    // The loader ignores a `tsconfig.json` above the plugin, so a build must too.
    env.write_file("tsconfig.json", r#"{"extends": "./absent.json"}"#);
    let base = json!({"compilerOptions": {"experimentalDecorators": true, "jsxImportSource": "tiny"}});
    env.write_file("node_modules/@configs/base/tsconfig.json", base.to_string());
    env.write_file("node_modules/tiny/jsx-runtime.js", "exports.jsx = (tag) => tag;");
    env.write_file("node_modules/tiny/package.json", r#"{"exports": {"./jsx-runtime": "./jsx-runtime.js"}}"#);
    let plain = write_plugin(&env, "index.ts", "import type { A } from 'a';", "return 'plain';");
    assert_eq!(
        run_plugin(&env, &build_bundle(&env, Build::new(plain)).await.path, Trust::Declared).await.unwrap(),
        "plain"
    );

    let config =
        json!({"extends": "@configs/base/tsconfig.json", "compilerOptions": {"paths": {"@/*": ["./lib/*"]}}});
    env.write_file("p/tsconfig.json", config.to_string());
    env.write_file("p/package.json", r#"{"dependencies": {"tiny": "1"}}"#);
    env.write_file("p/lib/tag.tsx", "export const tag = <b />;");
    let head = "import { tag } from '@/tag'; const mark = (c: any) => { c.mark = '!'; }; @mark class A {}";
    let plugin = write_plugin(&env, "index.ts", head, "return tag + (A as any).mark;");
    assert!(build_engine(&env).validate(&plugin).await.findings.iter().all(|finding| finding.line.is_none()));
    for build_options in
        [Build::new(&plugin), Build::new(&plugin).minify(true), Build::new(&plugin).source(false)]
    {
        assert_eq!(
            run_plugin(&env, &build_bundle(&env, build_options).await.path, create_bytecode_trust())
                .await
                .unwrap(),
            "b!"
        );
    }
}

#[cfg(feature = "minify")]
#[tokio::test]
async fn real_zod_runs_in_every_form() {
    install_npm_packages();
    let env = TestEnv::new(Mode::Thread);
    let body = "return z.object({ n: z.number() }).safeParse({ n: '1' }).error.issues[0].message;";
    let plugin = write_plugin(&env, "index.mjs", "import { z } from 'zod';", body);
    let installed = locate_fixture("../node_modules/zod");
    for entry in
        walkdir::WalkDir::new(&installed).into_iter().flatten().filter(|entry| entry.path().is_file())
    {
        let name = entry.path().strip_prefix(&installed).unwrap().display();
        env.write_file(&format!("node_modules/zod/{name}"), fs::read(entry.path()).unwrap());
    }
    let expected = run_plugin(&env, &plugin, Trust::Declared).await.unwrap();
    for (build_options, trust) in
        [(Build::new(&plugin), Trust::Declared), (Build::new(&plugin).source(false), create_bytecode_trust())]
    {
        let built = build_bundle(&env, build_options.minify(true)).await;
        assert_eq!(run_plugin(&env, &built.path, trust).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn invalid_build_options_are_refused() {
    let env = TestEnv::new(Mode::Thread);
    let plugin = write_plugin(&env, "index.mjs", "", "");
    let bundle = build_bundle(&env, Build::new(&plugin)).await.path;
    let overwriting = Build::new(&plugin).out(plugin.join("opendesk.plugin.json"));
    for invalid_build in [Build::new(&plugin).source(false).compile(false), Build::new(bundle), overwriting] {
        assert_eq!(
            build_engine(&env).build_bundle(invalid_build).await.unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}
