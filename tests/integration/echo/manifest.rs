//! Package validation, and its agreement with the published JSON Schema.

use std::fs::{self, File};

use fastrand::Rng;
use isoplug::tools::{AgentTool, ToolOutput};
use isoplug::{Engine, ErrorKind, Trust};
use serde_json::{Value, json};

use super::schemas::{InvalidCase, assert_invalid_cases, load_published_schema, set_json_pointer};
use super::{assert_contains, create_manifest, define_setting, define_tool, write_plugin};
use crate::support::{Mode, TestEnv};

/// Writes the files of a package that uses every part of the format, and returns its manifest. The backend
/// targets a platform on which no tests run.
fn create_complete_manifest(env: &TestEnv) -> Value {
    for file in ["ui/main/index.html", "assets/icon.svg", "backend/run.exe"] {
        env.write_file(&format!("demo/{file}"), "");
    }
    env.write_file("outside.html", "");
    let mut lookup = define_tool("lookup");
    lookup["inputSchema"] = json!({
        "type": "object",
        "properties": {"id": {"type": "string", "pattern": "^a"}, "all": {"type": "array", "items": {"enum": [1]}}},
        "required": ["id"],
        "additionalProperties": false,
    });
    lookup["outputSchema"] = json!({"oneOf": [{"type": "null"}, {"type": "integer", "minimum": 0}]});
    let mut complete = create_manifest(json!({
        "views": [{
            "id": "main", "kind": "page", "title": "Main", "entry": "ui/main/index.html",
            "icon": "assets/icon.svg", "defaultSize": {"width": 900, "height": 0},
        }],
        "tools": [lookup, define_tool("other")],
        "settings": [
            define_setting("token", "secret", "global"),
            set_json_pointer(define_setting("units", "select", "workspace"), "/options", json!([{"value": "m", "label": "Metres"}])),
            set_json_pointer(define_setting("limit", "number", "global"), "/maximum", json!(9)),
        ],
        "rpc": [{"method": "view.load", "timeoutSeconds": 5}, {"method": "view.save"}],
    }));
    complete["runtime"] = json!({"protocol": "echo-jsonrpc-1", "targets": {"windows-arm64": {"path": "backend/run.exe", "args": ["-q"]}}});
    complete["permissions"] = json!([
        {"name": "network", "reason": "To look up", "hosts": ["https://example.com/v1"]},
        {"name": "ui.notifications", "reason": "To tell"},
    ]);
    complete
}

async fn is_manifest_valid(env: &TestEnv, engine: &Engine, manifest: &Value) -> bool {
    engine.validate(write_plugin(env, manifest, "")).await.is_valid()
}

#[tokio::test]
async fn manifest_error_names_its_field() {
    let env = TestEnv::new(Mode::Thread);
    let nested = (0..33).fold(json!({}), |inner, _| json!({"type": "array", "items": inner}));
    let many_tools: Vec<_> = (0..129).map(|number| define_tool(&format!("t{number}"))).collect();
    let schema_and_engine_cases: &[InvalidCase] = &[
        ("/manifestVersion", json!(2), "manifestVersion: only 1"),
        ("/extra", json!(1), "unknown field `extra`"),
        ("/id", json!("Demo"), "id: the value must be lowercase kebab-case"),
        ("/id", json!("a--b"), "id: the value must be lowercase kebab-case"),
        ("/name", json!(" "), "name: the value is blank"),
        ("/name", json!("n".repeat(101)), "name: the value is longer"),
        ("/version", json!("1.0"), "version: the value must be"),
        ("/version", json!("01.0.0"), "version: the value must be"),
        ("/version", json!("1.0.0-"), "version: the value must be"),
        ("/echo/api", json!("^2"), "echo.api"),
        ("/permissions/0/name", json!("root"), "permissions[0].name"),
        ("/permissions/1/reason", json!(""), "permissions[1].reason"),
        ("/runtime", Value::Null, "runtime: the field is missing"),
        ("/runtime/protocol", json!("grpc"), "runtime.protocol"),
        ("/runtime/targets", json!({}), "runtime: give either"),
        (
            "/runtime",
            json!({"module": "backend.mjs", "targets": {"linux-amd64": {"path": "x"}}}),
            "give either",
        ),
        ("/runtime/targets/plan9-amd64", json!({"path": "backend/run.exe"}), "plan9-amd64"),
        ("/runtime/targets/windows-arm64/path", json!("C:\\run.exe"), "absolute"),
        ("/contributes/views/0/kind", json!("panel"), "views[0].kind"),
        ("/contributes/views/0/entry", json!("../outside.html"), "views[0].entry: the path leads outside"),
        ("/contributes/views/0/entry", json!("/ui/main/index.html"), "absolute"),
        ("/contributes/views/0/entry", json!("assets/icon.svg"), ".html"),
        ("/contributes/views/0/singleton", json!(false), "views[0].singleton"),
        ("/contributes/views/0/defaultSize/width", json!(4097), "defaultSize"),
        ("/contributes/tools", json!(many_tools), "limit of 128"),
        ("/contributes/tools/0/name", json!("demo_a b"), "tools[0].name"),
        ("/contributes/tools/0/method", json!("echo.shutdown"), "reserved"),
        ("/contributes/tools/0/method", json!("tools..x"), "tools[0].method"),
        ("/contributes/tools/0/timeoutSeconds", json!(601), "timeoutSeconds"),
        ("/contributes/tools/0/mutating", json!(true), "exactly one"),
        ("/contributes/tools/0/readOnly", json!(false), "exactly one"),
        ("/contributes/tools/1/inputSchema/type", json!("array"), "tools[1].inputSchema"),
        ("/contributes/tools/0/inputSchema/$ref", json!("#"), "inputSchema.$ref"),
        ("/contributes/tools/0/inputSchema/required", json!(["id", "id"]), "required"),
        ("/contributes/tools/0/inputSchema/additionalProperties", json!({}), "true or false"),
        ("/contributes/tools/0/outputSchema/type", json!(["null", "integer"]), "outputSchema.type"),
        ("/contributes/tools/0/outputSchema/pattern", json!("a"), "\"type\": \"string\""),
        ("/contributes/tools/0/outputSchema/oneOf", json!([]), "at least one"),
        ("/contributes/settings/0/default", json!("hunter2"), "a secret may not"),
        ("/contributes/settings/0/environment", json!("1KEY"), "settings[0].environment"),
        ("/contributes/settings/1/options", json!([]), "a select needs"),
        ("/contributes/settings/1/scope", json!("user"), "settings[1].scope"),
        ("/contributes/settings/2/environment", json!("KEY"), "only a secret"),
        ("/contributes/settings/2/default", json!("1"), "settings[2].default"),
    ];
    let engine_only_cases: &[InvalidCase] = &[
        ("/permissions/1/name", json!("network"), "duplicate"),
        ("/runtime/targets/windows-arm64/path", json!("backend/gone"), "does not exist"),
        ("/runtime/targets/windows-arm64/args/0", json!("a\0"), "NUL"),
        ("/contributes/views/0/entry", json!("ui/../../outside.html"), "outside"),
        ("/contributes/tools/0/name", json!("lookup"), "namespace, \"demo_\""),
        ("/contributes/tools/1/name", json!("demo_lookup"), "tools[1].name: \"demo_lookup\" is a duplicate"),
        ("/contributes/tools/0/inputSchema/properties/id/pattern", json!("(?=a)"), "pattern"),
        ("/contributes/settings/0/pattern", json!("[[:^alpha:]]"), "settings[0].pattern: [:^alpha:]"),
        ("/contributes/tools/0/outputSchema", nested, "nest only 32"),
        ("/contributes/settings/1/default", json!("ft"), "one of m"),
        ("/contributes/settings/2/default", json!(10), "settings[2].default"),
        ("/contributes/rpc/1/method", json!("view.load"), "rpc[1].method"),
    ];
    assert_invalid_cases(
        &env,
        "echo-plugin",
        &create_complete_manifest(&env),
        schema_and_engine_cases,
        engine_only_cases,
    )
    .await;
}

#[tokio::test]
async fn manifests_that_echo_accepts_are_valid() {
    let env = TestEnv::new(Mode::Thread);
    let (engine, complete) = (env.build_engine(), create_complete_manifest(&env));
    for (pointer, value) in [
        ("/$schema", json!("echo-plugin.schema.json")),
        ("/version", json!(" 1.0.0-2024.01+build-7 ")),
        ("/permissions/0/hosts/0", json!("any mirror, as a program's hosts are only shown")),
        ("/echo/api", json!("1.x")),
        ("/echo/api", json!("^1.9.9")),
        ("/contributes/views/0/entry", json!("./assets/../ui/main/index.html")),
        ("/contributes/tools/1/method", json!("tools.lookup")),
        ("/contributes/tools/0/inputSchema/properties/id/pattern", json!("^.{1,1000}$")),
    ] {
        assert!(
            is_manifest_valid(&env, &engine, &set_json_pointer(complete.clone(), pointer, value)).await,
            "{pointer}"
        );
    }
    let mut with_nulls = complete.clone();
    (with_nulls["author"], with_nulls["permissions"]) = (Value::Null, Value::Null);
    assert!(is_manifest_valid(&env, &engine, &with_nulls).await);
    env.write_file("demo/echo-plugin.json", format!("\u{feff}{complete:#}\n").replace('\n', "\r\n"));
    assert!(engine.validate(env.path("demo")).await.is_valid());
}

#[tokio::test]
async fn schema_accepts_every_mutated_manifest_that_the_engine_accepts() {
    fn list_pointers(json: &Value, pointer: String) -> Vec<String> {
        let children: Vec<_> = match json {
            Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
            Value::Array(items) => (0..).map(|index: u32| index.to_string()).zip(items).collect(),
            _ => Vec::new(),
        };
        children
            .into_iter()
            .flat_map(|(key, part)| list_pointers(part, format!("{pointer}/{key}")))
            .chain([pointer.clone()])
            .collect()
    }
    let (env, random) = (TestEnv::new(Mode::Thread), &mut Rng::with_seed(8));
    let (engine, complete, schema) =
        (env.build_engine(), create_complete_manifest(&env), load_published_schema("echo-plugin"));
    let mut pointers = list_pointers(&complete, String::new());
    pointers.pop();
    let mut values =
        vec![json!(-1), json!(1e99), json!(0.5), json!("é\0/.."), json!([]), json!([[]]), json!({})];
    values.extend(pointers.iter().map(|pointer| complete.pointer(pointer).unwrap().clone()));
    let mut accepted_count = 0;
    for _ in 0..600 {
        let (pointer, value) = (random.choice(&pointers).unwrap(), random.choice(&values).unwrap());
        let changed = set_json_pointer(complete.clone(), pointer, value.clone());
        if is_manifest_valid(&env, &engine, &changed).await {
            assert!(schema.is_valid(&changed), "only the engine accepts {value} at {pointer}");
            accepted_count += 1;
        }
    }
    assert!((20..300).contains(&accepted_count), "{accepted_count}");
}

#[tokio::test]
async fn a_package_past_a_limit_is_refused() {
    type Mutation = fn(&TestEnv);
    fn create_sized_file(env: &TestEnv, name: &str, bytes: u64) {
        File::create(env.path("demo").join(name)).unwrap().set_len(bytes).unwrap();
    }
    let cases: [(Mutation, &str); 4] = [
        (|env| create_sized_file(env, "large", (32 << 20) + 1), "33554432 for one file"),
        (
            |env| (0..4).for_each(|part| create_sized_file(env, &format!(".part{part}"), 32 << 20)),
            "134217728 bytes",
        ),
        (
            |env| (0..4095).for_each(|name| fs::create_dir(env.path(&format!("demo/{name}"))).unwrap()),
            "4096 files",
        ),
        (|env| create_sized_file(env, "echo-plugin.json", (256 << 10) + 1), "262144 bytes"),
    ];
    for (mutate, limit) in cases {
        let env = TestEnv::new(Mode::Thread);
        let plugin = write_plugin(&env, &create_manifest(json!({})), "");
        mutate(&env);
        let error = env.build_engine().load(plugin, Trust::Declared).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded, "{error}");
        assert_contains(error, limit);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn unreferenced_symlink_is_refused() {
    let env = TestEnv::new(Mode::Thread);
    let plugin = write_plugin(&env, &create_manifest(json!({})), "");
    std::os::unix::fs::symlink("backend.mjs", plugin.join("alias")).unwrap();
    assert_contains(
        env.build_engine().load(plugin, Trust::Declared).await.unwrap_err(),
        "alias is a symbolic link",
    );
}

#[cfg(unix)]
#[test]
fn the_digest_covers_names_modes_and_contents() {
    use isoplug::package::{PackageLimits, digest};

    let env = TestEnv::new(Mode::Thread);
    for (name, contents, mode) in [("demo/a.txt", "hi\n", 0o644), ("demo/bin/x", "", 0o755)] {
        fs::set_permissions(
            env.write_file(name, contents),
            std::os::unix::fs::PermissionsExt::from_mode(mode),
        )
        .unwrap();
    }
    assert_eq!(
        digest(&env.path("demo"), &PackageLimits::ECHO).unwrap(),
        "84e37a1ab8988e91a8898ece579c2fdd24c0c933a7b39ebb0fa3cfc28c636cec"
    );
}

#[tokio::test]
async fn plugin_tool_cannot_reuse_an_agent_tool_name() {
    let env = TestEnv::new(Mode::Thread);
    let agent_tool = AgentTool::new("demo_run", "Runs", json!({"type": "object"}), async |_, _| {
        Ok(ToolOutput::new("own"))
    });
    let engine = env.builder().tool(agent_tool).build().unwrap();
    let plugin = write_plugin(
        &env,
        &create_manifest(json!({"tools": [define_tool("first"), define_tool("run")]})),
        "",
    );
    assert_contains(
        &engine.validate(&plugin).await.findings[0].message,
        "the agent has a tool named \"demo_run\"",
    );
    assert_eq!(engine.load(plugin, Trust::Declared).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(engine.tools().len(), 1);
    assert_eq!(engine.call_tool("demo_run", json!({})).await.unwrap().text, "own");
}
