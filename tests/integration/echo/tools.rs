//! Tools of a JavaScript backend: limits, validation of large values, and revalidation after approval.

use std::sync::Arc;

use isoplug::settings::SecretChange;
use isoplug::tools::ApprovalMode;
use isoplug::{ErrorKind, EventKind};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use super::schemas::set_json_pointer;
use super::{
    TOKEN, assert_contains, create_manifest, define_setting, define_tool, set_token, start_engine,
    write_plugin,
};
use crate::http_server::Server;
use crate::support::{Mode, TestEnv, in_both_modes, with_timeout};

async fn arguments_and_results_have_limits(env: TestEnv) {
    let plugin = write_plugin(
        &env,
        &create_manifest(json!({"tools": [define_tool("repeat")]})),
        "'tools.repeat': ({ arguments: { text, count } }) => text.repeat(count)",
    );
    let engine = start_engine(env.builder(), plugin).await;
    let repeat =
        |length, count| engine.call_tool("demo_repeat", json!({"text": "x".repeat(length), "count": count}));
    let error = repeat(1 << 20, 1).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::LimitExceeded, false));
    let error = repeat(1 << 10, 4096).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::LimitExceeded, true));
    assert_eq!(repeat(1_000_000, 4).await.unwrap().text.len(), 4_000_000);
}

async fn a_module_sends_events_to_its_view(env: TestEnv) {
    let contributes =
        json!({"rpc": [{"method": "watch"}], "settings": [define_setting("token", "secret", "global")]});
    let watch =
        "watch({ sessionId, config }, { emit }) { emit('', 'lost'); emit(sessionId, 'tick', config); }";
    let engine = start_engine(env.builder(), write_plugin(&env, &create_manifest(contributes), watch)).await;
    set_token(&engine, SecretChange::Memory(TOKEN.into())).await.unwrap();
    let mut events = engine.events();
    engine.call_rpc("demo", "ui-1", "watch", Value::Null).await.unwrap();
    let EventKind::Ui { session, topic, data } = with_timeout(events.next()).await.unwrap().kind else {
        panic!()
    };
    assert_eq!(json!([session, topic, data]), json!(["ui-1", "tick", {"token": "[REDACTED]"}]));
}

async fn a_module_reaches_only_its_declared_hosts(env: TestEnv) {
    let (declared, other) = (Server::start().await, Server::start().await);
    let permissions = json!([{"name": "network", "reason": "To test", "hosts": [declared.url()]}]);
    let manifest = set_json_pointer(
        create_manifest(json!({"tools": [define_tool("get")]})),
        "/permissions",
        permissions,
    );
    let get = "'tools.get': async ({ arguments: { url } }) => (await fetch(url)).status";
    let engine = start_engine(env.builder(), write_plugin(&env, &manifest, get)).await;
    let get = |server: &Server| engine.call_tool("demo_get", json!({"url": server.url()}));
    assert_eq!(get(&declared).await.unwrap().text, "200");
    assert_eq!(get(&other).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

in_both_modes!(
    arguments_and_results_have_limits,
    a_module_sends_events_to_its_view,
    a_module_reaches_only_its_declared_hosts
);

#[tokio::test]
async fn large_values_are_checked_without_collecting_every_error() {
    let env = TestEnv::new(Mode::Thread);
    let create_array_schema = |kind| json!({"type": "array", "items": {"type": kind}});
    let define_typed_tool = |name, schema| {
        set_json_pointer(
            set_json_pointer(define_tool(name), "/outputSchema", schema),
            "/method",
            json!("fill"),
        )
    };
    let tools = [
        define_typed_tool("plain", create_array_schema("string")),
        define_typed_tool(
            "choice",
            json!({"oneOf": [create_array_schema("string"), create_array_schema("null")]}),
        ),
    ];
    let fill = "fill: ({ arguments: { item } }) => Array(200_000).fill(item)";
    let engine =
        start_engine(env.builder(), write_plugin(&env, &create_manifest(json!({"tools": tools})), fill))
            .await;
    for (tool, expected_message) in
        [("demo_plain", "outputSchema: 0: the value is not of type"), ("demo_choice", "too large")]
    {
        engine.call_tool(tool, json!({"item": "fits"})).await.unwrap();
        assert_contains(engine.call_tool(tool, json!({"item": 1})).await.unwrap_err(), expected_message);
    }
}

#[tokio::test]
async fn a_result_is_checked_before_it_is_redacted() {
    let env = TestEnv::new(Mode::Thread);
    let define_typed_tool = |name, pattern| {
        let schema = json!({"type": "string", "pattern": pattern});
        set_json_pointer(
            set_json_pointer(define_tool(name), "/outputSchema", schema),
            "/method",
            json!("leak"),
        )
    };
    let contributes = json!({
        "tools": [define_typed_tool("fits", "^sk-"), define_typed_tool("unfit", "REDACTED")],
        "settings": [define_setting("token", "secret", "global")],
    });
    let engine = start_engine(
        env.builder(),
        write_plugin(&env, &create_manifest(contributes), "leak: ({ config }) => config.token"),
    )
    .await;
    set_token(&engine, SecretChange::Memory(TOKEN.into())).await.unwrap();
    assert_eq!(engine.call_tool("demo_fits", json!({})).await.unwrap().text, "[REDACTED]");
    assert_eq!(engine.call_tool("demo_unfit", json!({})).await.unwrap_err().kind(), ErrorKind::InvalidOutput);
}

#[tokio::test]
async fn a_call_is_checked_again_after_its_approval() {
    let env = TestEnv::new(Mode::Thread);
    let mutating = set_json_pointer(
        set_json_pointer(define_tool("save"), "/readOnly", Value::Null),
        "/mutating",
        json!(true),
    );
    let write_version = |tool: &Value| {
        write_plugin(&env, &create_manifest(json!({"tools": [tool]})), "'tools.save': () => 'saved'")
    };
    // The prompt waits on the barrier twice: after it opens, and before it returns.
    let barrier = Arc::new(Barrier::new(2));
    let prompt = barrier.clone();
    let builder = env.builder().approval_mode(ApprovalMode::Cautious).approval_prompt(move |_| {
        let prompt = prompt.clone();
        async move {
            prompt.wait().await;
            prompt.wait().await;
            true
        }
    });
    let engine = start_engine(builder, write_version(&mutating)).await;
    let save_during_change = async |next: Option<&Value>| {
        let change = async {
            barrier.wait().await;
            match next.map(write_version) {
                Some(_) => drop(engine.reload("demo").await.unwrap()),
                None => engine.unload("demo").await.unwrap(),
            }
            barrier.wait().await;
        };
        tokio::join!(engine.call_tool("demo_save", json!({"id": 1})), change).0
    };

    assert_eq!(save_during_change(Some(&mutating)).await.unwrap().text, "saved");
    let stricter = set_json_pointer(mutating.clone(), "/inputSchema/required", json!(["reason"]));
    assert_eq!(save_during_change(Some(&stricter)).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    write_version(&mutating);
    engine.reload("demo").await.unwrap();
    let error = save_during_change(None).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Unavailable, false));
}

#[tokio::test]
async fn patterns_have_go_semantics() {
    type Predicate = fn(&u8) -> bool;
    let classes: [(&str, Predicate); 19] = [
        ("[[:alnum:]]", u8::is_ascii_alphanumeric),
        ("[^[:alpha:]]", |c| !c.is_ascii_alphabetic()),
        ("[[:ascii:]]", u8::is_ascii),
        ("[[:blank:]-~]", |c| b" \t-~".contains(c)),
        ("[[:cntrl:]]", u8::is_ascii_control),
        ("[[:digit:][:upper:]]", |c| c.is_ascii_digit() || c.is_ascii_uppercase()),
        ("[[:graph:]]", u8::is_ascii_graphic),
        ("[[:lower:]-]", |c| c.is_ascii_lowercase() || *c == b'-'),
        ("[[:print:]]", |c| (b' '..=b'~').contains(c)),
        ("[[:punct:]]", u8::is_ascii_punctuation),
        ("[[:space:]]", |c| b" \t\n\x0b\x0c\r".contains(c)),
        ("[[:word:]]", |c| c.is_ascii_alphanumeric() || *c == b'_'),
        ("[[:xdigit:]]", u8::is_ascii_hexdigit),
        ("[:word:]", |c| b":word".contains(c)),
        ("[]a]", |c| b"]a".contains(c)),
        ("[^]a]", |c| !b"]a".contains(c)),
        (r"[\][:digit:]]", |c| c.is_ascii_digit() || *c == b']'),
        ("[a&&[~~]", |c| b"a&[~".contains(c)),
        (r"\w", |c| c.is_ascii_alphanumeric() || *c == b'_'),
    ];
    let env = TestEnv::new(Mode::Thread);
    let define_pattern_setting = |index: usize| {
        set_json_pointer(
            define_setting(&format!("s{index}"), "string", "global"),
            "/pattern",
            json!(classes[index].0),
        )
    };
    let settings: Vec<_> = (0..classes.len()).map(define_pattern_setting).collect();
    let engine =
        start_engine(env.builder(), write_plugin(&env, &create_manifest(json!({"settings": settings})), ""))
            .await;
    for (setting, (pattern, is_match)) in engine.interface("demo").unwrap().settings.iter().zip(classes) {
        for byte in 0..=255 {
            let text = json!(char::from(byte));
            assert_eq!(setting.check(&text).is_ok(), is_match(&byte), "{pattern} on {text}");
        }
    }
}
