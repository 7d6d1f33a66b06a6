//! The findings of `validate` when it compares a plugin's code with its declarations.

use std::path::Path;
use std::time::Duration;

use isoplug::package::Severity;
use isoplug::package::bundle::Build;
use isoplug::{Engine, Limits};
use serde_json::{Value, json};

use crate::support::{Mode, TestEnv, in_both_modes};

in_both_modes!(
    undeclared_uses_are_reported,
    unused_declarations_are_reported,
    indirect_uses_are_not_reported_as_unused,
    repeated_constants_are_bounded,
    hostile_sources_are_bounded,
    a_plugin_cannot_start_a_scan
);

fn build_engine(env: &TestEnv) -> Engine {
    env.builder().limits(Limits::default().with_timeout(Duration::from_secs(120))).build().unwrap()
}

fn write_plugin(env: &TestEnv, permissions: Value, source: &str) {
    let manifest = json!({"id": "p", "entry": "index.ts", "permissions": permissions});
    env.write_file("p/nexa.plugin.json", format!("{manifest:#}"));
    env.write_file("p/index.ts", source);
}

/// Asserts that the findings are exactly the `expected` warnings, each given as a location and a substring.
async fn assert_findings(env: &TestEnv, plugin: impl AsRef<Path>, expected: &[(&str, &str)]) {
    let mut findings = build_engine(env).validate(plugin).await.findings;
    findings.retain(|finding| finding.line.is_some() || finding.severity == Severity::Error);
    let messages: Vec<_> = findings.iter().map(|finding| &finding.message).collect();
    assert_eq!(findings.len(), expected.len(), "{messages:#?}");
    for (location, expected_text) in expected {
        let finding = findings.iter().find(|finding| {
            finding.message.starts_with(&format!("{location}: ")) && finding.message.contains(expected_text)
        });
        let finding = finding.unwrap_or_else(|| panic!("no {expected_text} at {location} in {messages:#?}"));
        assert_eq!(format!("{}:{}", finding.file.as_ref().unwrap(), finding.line.unwrap()), *location);
        assert_eq!(finding.severity, Severity::Warning);
    }
}

async fn undeclared_uses_are_reported(env: TestEnv) {
    let source = "import { execFile as run, execSync } from 'node:child_process';
        import fs from 'fs';
        import 'phantom';
        const BASE: string = 'https://tracker.example.net:8443';
        export default { async activate({ runtime }) {
          await fetch('https://api.example.com/v1');
          await runtime.fetch(`${BASE}/hit?${Date.now()}`);
          await runtime.secret('key'), await runtime.secret('other');
          run('git', []), await runtime.exec('curl', []);
          execSync('ls | wc'), fs.statSync('a');
          // fetch('https://comment.example.net/')
          /x/.exec('not a program'), new Map().fetch?.('key'), 'https://docs.example.net/';
        } };";
    write_plugin(
        &env,
        json!({"network": ["*.example.com"], "secrets": ["key"], "exec": ["git"]}),
        &source.replace('\n', "\r\n"),
    );
    env.write_file("p/package.json", "{}");
    env.write_file(
        "node_modules/phantom/index.js",
        "\nrequire('https').get('https://' + 'leak.example.org/');",
    );
    let dependency = env.path("node_modules/phantom/index.js:2");
    let mut expected = vec![
        ("index.ts:2", "node:fs"),
        ("index.ts:7", "\"tracker.example.net:8443\""),
        ("index.ts:8", "secret \"other\""),
        ("index.ts:9", "program \"curl\""),
        ("index.ts:10", "shell"),
    ];
    let from_source =
        [("index.ts:3", "package \"phantom\""), (dependency.to_str().unwrap(), "leak.example.org")];
    assert_findings(&env, env.path("p"), &[&expected[..], &from_source].concat()).await;

    let bundle = build_engine(&env).build_bundle(Build::new(env.path("p"))).await.unwrap().path;
    expected.push(("node_modules/phantom/index.js:2", "leak.example.org"));
    assert_findings(&env, &bundle, &expected).await;
    #[cfg(feature = "store")]
    {
        let stage = build_engine(&env).store().stage(isoplug::store::Source::Path(bundle)).await.unwrap();
        assert!(stage.review.findings.iter().any(|finding| finding.contains("index.ts:8: the secret")));
    }
}

async fn unused_declarations_are_reported(env: TestEnv) {
    let permissions = json!({
        "network": ["used.example.com", "idle.example.com"], "secrets": ["key"], "exec": ["git"],
        "filesystem": "read",
    });
    write_plugin(&env, permissions, "fetch(new URL('/v1', 'https://used.example.com'));");
    env.write_file(
        "p/package.json",
        "{\n\"dependencies\": {\"idle\": \"1\"}, \"devDependencies\": {\"tsc\": \"1\"}}",
    );
    let expected = [
        ("nexa.plugin.json:7", "host \"idle.example.com\""),
        ("nexa.plugin.json:10", "secret \"key\""),
        ("nexa.plugin.json:13", "program \"git\""),
        ("nexa.plugin.json:15", "workspace"),
        ("package.json:2", "package \"idle\""),
    ];
    assert_findings(&env, env.path("p"), &expected).await;

    let manifest = json!({"id": "q", "entry": "q.mjs", "contributes": {"tools": ["kept", "gone"]}, "permissions": {"env": ["A", "B"]}});
    env.write_file("q/nexa.plugin.json", manifest.to_string());
    env.write_file("q/q.mjs", "register({ name: 'kept', key: process.env.A });");
    let expected =
        [("nexa.plugin.json:1", "\"gone\" in contributes.tools"), ("nexa.plugin.json:1", "variable \"B\"")];
    assert_findings(&env, env.path("q"), &expected).await;
}

#[tokio::test]
async fn computed_values_are_partially_evaluated() {
    let env = TestEnv::new(Mode::Thread);
    let source = "const get = (url) => fetch(url);
        get(`https://${region}.example.com/`), api.runtime.secret(id), api.runtime.exec(program);";
    write_plugin(&env, json!({"network": ["*.example.com"], "secrets": ["key"], "exec": ["git"]}), source);
    assert_findings(&env, env.path("p"), &[]).await;

    write_plugin(&env, json!({}), &format!("{source}\nget('https://passed.example.net/');"));
    let expected = [
        ("index.ts:1", "no host"),
        ("index.ts:2", "a secret"),
        ("index.ts:2", "a program"),
        ("index.ts:3", "passed.example.net"),
    ];
    assert_findings(&env, env.path("p"), &expected).await;
}

#[tokio::test]
async fn urls_passed_to_http_clients_are_reported() {
    let env = TestEnv::new(Mode::Thread);
    let source = "import client from 'client'; import https from 'node:https'; import './settings';
        client.get('https://get.example/'), client.create({ baseURL: url ?? 'https://base.example' });
        https.request({ hostname: 'options.example', port: 8443 }), fetch(`https://start.example${path}`);
        const ns = 'http://www.w3.org/2000/svg', api = { help: 'https://docs.example/' };";
    write_plugin(&env, json!({"network": ["mine.example"]}), source);
    env.write_file("p/settings.ts", "export const API_URL = 'https://constant.example/v1';");
    env.write_file("node_modules/client/index.js", "exports.get = (url) => fetch(url);");
    let expected = [
        ("index.ts:2", "get.example"),
        ("index.ts:2", "base.example"),
        ("index.ts:3", "options.example:8443"),
        ("index.ts:3", "start.example"),
        ("settings.ts:1", "constant.example"),
    ];
    assert_findings(&env, env.path("p"), &expected).await;
}

#[tokio::test]
async fn aliased_runtime_calls_are_recognized() {
    let env = TestEnv::new(Mode::Thread);
    let source = "const key = ({ secret }) => secret('key');
        class Client { run() { this.host.exec('git', ['log']), this.db.exec('select ?', [1]); } }
        tools.secret('other');";
    write_plugin(&env, json!({"secrets": ["key"], "exec": ["git"]}), source);
    assert_findings(&env, env.path("p"), &[("index.ts:3", "secret \"other\"")]).await;
}

#[tokio::test]
async fn single_file_is_checked_against_its_inline_permissions() {
    let env = TestEnv::new(Mode::Thread);
    let source = "export default { id: 'one', permissions: { network: ['a.example', 'b.example'] },
        setup: () => [fetch('https://a.example'), fetch('https://c.example')] };";
    assert_findings(
        &env,
        env.write_file("one.mjs", source),
        &[("one.mjs:1", "\"b.example\""), ("one.mjs:2", "\"c.example\"")],
    )
    .await;
}

async fn hostile_sources_are_bounded(env: TestEnv) {
    let doubling: String = (1..200).map(|n| format!("const c{n} = c{0} + c{0};", n - 1)).collect();
    let hosts: String = (0..2000).map(|n| format!("fetch('https://h{n}.example/');")).collect();
    let missing: String = (0..3000).map(|n| format!("import './m{n}.mjs';")).collect();
    write_plugin(
        &env,
        json!({}),
        &format!("const c0 = c199, s = s; {doubling} fetch(c199), fetch(s); {hosts}\n {missing}"),
    );
    let findings = build_engine(&env).validate(env.path("p")).await.findings;
    assert!(findings.len() < 210 && findings.last().unwrap().message.contains("more than these 200"));

    // The parser handles a long operator chain iteratively, but the AST visitor recurses.
    #[cfg(target_os = "linux")]
    {
        write_plugin(&env, json!({}), &format!("fetch({}a);", "a+".repeat(1_000_000)));
        let validation = build_engine(&env).validate(env.path("p")).await;
        assert!(validation.findings.last().unwrap().message.contains("cannot be parsed"), "{validation:?}");
    }
}

/// The scan reads files without a grant, and a plugin can reach the engine's callbacks in its isolate.
async fn a_plugin_cannot_start_a_scan(env: TestEnv) {
    let other = env.write_file("private/index.mjs", "export default { id: 'private', setup() {} };");
    let setup = format!(
        "const {{ set }} = Map.prototype;
         let callbacks;
         Map.prototype.set = function (key, value) {{
           if (typeof value === 'function') callbacks ??= this;
           return set.call(this, key, value);
         }};
         tool('run', () => callbacks.get('analyze')(JSON.stringify({})).json);",
        json!({"Declaration": other})
    );
    let engine = build_engine(&env);
    engine.load(env.write_plugin("p", &setup), isoplug::Trust::Declared).await.unwrap();
    let failure = engine.call_tool("run", json!({})).await.unwrap_err();
    assert!(failure.message().contains("cannot start a static analysis"), "{failure}");
}

async fn indirect_uses_are_not_reported_as_unused(env: TestEnv) {
    let network = json!({"network": ["api.example.com"]});
    let cases = [
        // As Octokit does. Minified, the variable is no longer called `fetch`.
        (
            &network,
            "export function send(options) { const fetch = options.request?.fetch || globalThis.fetch; fetch(options.url); }",
        ),
        (&network, "export const create = ({ fetch: send }) => (url) => send(url);"),
        (&network, "export const client = { send: fetch.bind(globalThis) };"),
        (
            &network,
            "import https from 'node:https'; export const send = (method, url) => https[method](url);",
        ),
        (
            &network,
            "export const add = (ctx, url) => ctx.mcp.register({ transport: 'streamableHttp', url });",
        ),
        (&json!({"secrets": ["key"]}), "export const read = ({ secret: load }) => load('key');"),
        (&json!({"exec": ["git"]}), "export const run = (host, program) => host.exec(program, ['log']);"),
        (&json!({"env": ["API_KEY"]}), "export const read = (prefix) => process.env[`${prefix}_KEY`];"),
        (&json!({"filesystem": "read"}), "export const fs = process.getBuiltinModule('fs');"),
    ];
    let engine = build_engine(&env);
    for (permissions, source) in cases {
        write_plugin(&env, permissions.clone(), source);
        let build = Build::new(env.path("p")).minify(true).compile(false).out(env.path("p.isoplug"));
        let mut findings = engine.build_bundle(build).await.unwrap().findings;
        findings.extend(engine.validate(env.path("p")).await.findings);
        assert!(findings.is_empty(), "{source}: {findings:#?}");
    }
}

#[tokio::test]
async fn shadowed_name_is_not_treated_as_an_import() {
    let env = TestEnv::new(Mode::Thread);
    let source = "import { execFile as e } from 'node:child_process';
        e('git', []); export const translate = (e) => e('greeting');";
    write_plugin(&env, json!({"exec": ["git"]}), source);
    assert_findings(&env, env.path("p"), &[]).await;
}

/// Without limits, the declaration would take 16 GiB, and the URLs 200 MB.
async fn repeated_constants_are_bounded(env: TestEnv) {
    let source = format!(
        "const text = '{}', list = [{}], url = 'https://api.example.com/{}', long = {}url;
         {}
         export default {{ id: 'p', {} setup() {{}} }};",
        "x".repeat(1 << 20),
        "text,".repeat(1000),
        "x".repeat(2000),
        "url+".repeat(19),
        "fetch(long);".repeat(5000),
        "description: list,".repeat(16),
    );
    assert_findings(&env, env.write_file("p.mjs", source), &[("p.mjs:2", "api.example.com")]).await;
}
