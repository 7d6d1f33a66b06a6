//! Plugin files that git cannot store, or that need a directory outside the repository.

use isoplug::Trust;
use serde_json::json;

use super::start_engine;
use crate::support::{Mode, TestEnv, in_both_modes};

in_both_modes!(files_saved_on_windows_load, the_sdk_works_without_zod);
#[cfg(target_os = "linux")]
in_both_modes!(validation_survives_a_parser_stack_overflow);
#[cfg(unix)]
in_both_modes!(
    only_regular_files_are_imported_and_each_once,
    symlinks_cannot_escape_the_package,
    discovery_deduplicates_symlinks
);

async fn files_saved_on_windows_load(env: TestEnv) {
    let write_windows_file = |file, text: &str| {
        env.write_file(&format!("p/{file}"), format!("\u{feff}{}", text.replace('\n', "\r\n")))
    };
    write_windows_file("package.json", "{\n\"type\": \"module\"\n}\n");
    write_windows_file(
        "opendesk.plugin.json",
        "{\"id\": \"p\",\n\"entry\": \".\\\\src\\\\main.js\",\n\"contributions\": {\"skills\": [\".\"]}}",
    );
    write_windows_file("SKILL.md", "---\nname: plan\ndescription: 计划\n---\nOne\nTwo\n");
    write_windows_file("src/data.json", "\"broke\"\n");
    write_windows_file(
        "src/main.js",
        "import text from './data.json' with { type: 'json' };\nconst execute = () => {\n  throw new Error(text);\n};
         export default { id: 'p', setup: (ctx) => ctx.commands.register({ name: 'x', description: 'x', execute }) };",
    );
    let engine = env.build_engine();
    engine.load(env.path("p"), Trust::Declared).await.unwrap();
    let skill = engine.load_skill("plan").await.unwrap();
    assert_eq!((&*skill.description, &*skill.body), ("计划", "One\nTwo"));
    let failure = engine.run_command("x", "").await.unwrap_err();
    assert!(
        failure.message() == "broke" && failure.location().unwrap().ends_with("main.js:3:9"),
        "{failure}"
    );
    assert!(engine.validate(env.path("p")).await.is_valid());
}

async fn the_sdk_works_without_zod(env: TestEnv) {
    let setup = "const sdk = await import('@bitclub.ai/opendesk-plugin-sdk');
                 ctx.tools.register(sdk.tool({ name: 'x', description: 'x', args: {}, execute: () => sdk.tool.schema }));";
    let failure = start_engine(&env, setup).await.call_tool("x", json!({})).await.unwrap_err();
    assert!(failure.message().contains("npm install zod"), "{failure}");
}

/// Only Linux can recover from a stack overflow on a thread.
#[cfg(target_os = "linux")]
async fn validation_survives_a_parser_stack_overflow(env: TestEnv) {
    let engine = env.build_engine();
    let validation = engine.validate(env.write_file("deep.mjs", "[".repeat(500_000))).await;
    assert!(!validation.is_valid() && validation.findings[0].message.contains("deep.mjs"), "{validation:?}");
    assert!(engine.validate(env.write_plugin("flat", "")).await.is_valid());
}

#[cfg(unix)]
async fn only_regular_files_are_imported_and_each_once(env: TestEnv) {
    let real = env.write_file("p/lib/réal one.mjs", "export default {};");
    std::os::unix::fs::symlink(real, env.path("p/link.mjs")).unwrap();
    std::os::unix::fs::symlink("lib", env.path("p/linked")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(env.path("p/pipe.mjs")).status().unwrap().success());
    env.write_file("p/directory.js/index.js", "");
    env.write_file("p/broken/package.json", "{");
    env.write_file("p/broken/a.js", "");
    env.write_file(
        "p/index.mjs",
        "import real from './lib/réal one.mjs';
         const execute = (name) => import(name).then((found) => `${found.default === real}`, (error) => error.code);
         export default { id: 'p', setup: (ctx) => ctx.commands.register({ name: 'x', description: 'x', execute }) };",
    );
    let engine = env.build_engine();
    engine.load(env.path("p"), Trust::Declared).await.unwrap();
    for (specifier, expected) in [
        ("./link.mjs", "true"),
        ("./linked/réal one.mjs", "true"),
        ("./lib//r%C3%A9al%20%6Fne.mjs", "true"),
        ("./lib/réal one.mjs?as.mjs", "false"),
        ("./pipe.mjs", "ERR_MODULE_NOT_FOUND"),
        ("./directory.js", "ERR_MODULE_NOT_FOUND"),
        ("./broken/a.js", "ERR_INVALID_PACKAGE_CONFIG"),
    ] {
        assert_eq!(engine.run_command("x", specifier).await.unwrap().text, expected, "{specifier}");
    }
}

#[cfg(unix)]
async fn symlinks_cannot_escape_the_package(env: TestEnv) {
    let script = env.write_plugin("outside", "");
    let skill = env.write_file("outside/SKILL.md", "---\nname: plan\ndescription: x\n---");
    let server = json!({"name": "s", "transport": "stdio", "command": "./serve"});
    let engine = env.build_engine();
    for (link, target, contributions) in [
        ("index.mjs", &script, json!({})),
        ("SKILL.md", &skill, json!({"skills": ["."]})),
        ("child", &env.path("outside"), json!({"skills": ["."]})),
        ("serve", &script, json!({"mcpServers": [server]})),
    ] {
        let manifest = json!({"id": "p", "contributions": contributions}).to_string();
        let manifest = env.write_file(&format!("with-{link}/opendesk.plugin.json"), manifest);
        std::os::unix::fs::symlink(target, manifest.with_file_name(link)).unwrap();
        let error = engine.load(manifest.parent().unwrap(), Trust::Declared).await.unwrap_err();
        assert!(error.message().contains("leads outside"), "{link}: {error}");
    }
}

#[cfg(unix)]
async fn discovery_deduplicates_symlinks(env: TestEnv) {
    let link = |target, name| std::os::unix::fs::symlink(target, env.path(name)).unwrap();
    link(env.write_plugin("a", ""), "plugins/again.mjs");
    env.write_file("away/index.mjs", "export default { id: 'away', setup() {} };");
    link(env.path("away"), "plugins/b");
    link(env.path("gone"), "plugins/dangling.mjs");
    let loaded = env.build_engine().load_folder(env.path("plugins"), Trust::Declared).await.unwrap();
    assert_eq!(loaded.into_iter().map(|plugin| plugin.unwrap().id).collect::<Vec<_>>(), ["a", "away"]);
}

#[tokio::test]
async fn a_blank_description_is_none() {
    let env = TestEnv::new(Mode::Thread);
    let engine = env.build_engine();
    for (id, entry_function) in [("opendesk", "setup"), ("nexa", "activate")] {
        let manifest = json!({"id": id, "entry": "index.mjs", "apiVersion": 1, "description": ""});
        env.write_file(&format!("{id}/{id}.plugin.json"), manifest.to_string());
        env.write_file(
            &format!("{id}/index.mjs"),
            format!("export default {{ id: '{id}', {entry_function}() {{}} }}"),
        );
        let loaded = engine.load(env.path(id), Trust::Declared).await.unwrap();
        assert_eq!(loaded.description, None);
    }
}
