//! How manifests and skills are read, and the limits on them.

use isoplug::Trust;
use serde_json::{Value, json};

use crate::support::{Mode, TestEnv};

fn write_skill(env: &TestEnv, frontmatter: &str, body: &str, repeat_count: usize) {
    let skills = vec!["skill"; repeat_count];
    let manifest = json!({"id": "p", "capabilities": ["skill"], "contributions": {"skills": skills}});
    env.write_file("p/opendesk.plugin.json", manifest.to_string());
    env.write_file("p/skill/SKILL.md", format!("---\nname: notes\n{frontmatter}\n---\n{body}"));
}

async fn get_validation_messages(env: &TestEnv) -> String {
    let findings = env.build_engine().validate(env.path("p")).await.findings;
    findings.into_iter().map(|finding| finding.message).collect()
}

#[tokio::test]
async fn frontmatter_keeps_the_text_of_scalars() {
    let env = TestEnv::new(Mode::Thread);
    let frontmatter = "description: 2024
version: 1.10
user-invocable: no
country: NO
reserved: {'$serde_json::private::RawValue': '1'}
limits: [3, 1.5, 1.50, 0x10, true, .inf, ~, 123456789012345678901234567890]
defaults: &defaults {zip: 01234}
metadata:
  <<: *defaults
  language: no
  version: 1.10
  count: 3
  enabled: true
  1.10: |
    text
  nested: {always: true, build: 007, empty: []}";
    write_skill(&env, frontmatter, "", 1);
    let engine = env.build_engine();
    engine.load(env.path("p"), Trust::Declared).await.unwrap();
    let skill = &engine.skills()[0];
    let expected = json!({
        "name": "notes", "description": "2024", "version": "1.10", "user-invocable": false, "country": "NO",
        "limits": [3, 1.5, "1.50", "0x10", true, ".inf", null, "123456789012345678901234567890"],
        "defaults": {"zip": "01234"}, "reserved": {"$serde_json::private::RawValue": "1"},
        "metadata": {
            "zip": "01234", "language": "no", "version": "1.10", "count": "3", "enabled": "true", "1.10": "text\n",
            "nested": {"always": true, "build": "007", "empty": []},
        },
    });
    assert_eq!(Value::Object(skill.frontmatter.clone()), expected);
    assert!(!skill.user_invocable);
}

#[tokio::test]
async fn oversized_skills_are_refused() {
    let env = TestEnv::new(Mode::Thread);
    let aliases: String = (1..12)
        .map(|level| format!("\na{level}: &a{level} [{}]", format!("*a{},", level - 1).repeat(8)))
        .collect();
    let long_aliases = format!("text: &text {}\nlist: [{}]", "x".repeat(200_000), "*text,".repeat(90));
    for (frontmatter, body_length, repeat_count, expected) in [
        (format!("a0: &a0 x{aliases}"), 0, 1, "SKILL.md: the frontmatter"),
        (long_aliases, 0, 1, "SKILL.md: the frontmatter"),
        (format!("deep: {}", "[".repeat(100_000)), 0, 1, "SKILL.md: the frontmatter"),
        (String::new(), 0, 100_000, "limit of 1024 skills"),
        (String::new(), 1_000_000, 1000, "bytes of skill instructions"),
        (format!("text: {}", "x".repeat(100_000)), 0, 1000, "bytes of skill frontmatter"),
    ] {
        write_skill(
            &env,
            &format!("description: text\n{frontmatter}"),
            &"x".repeat(body_length),
            repeat_count,
        );
        let messages = get_validation_messages(&env).await;
        assert!(messages.contains(expected), "{expected}: {messages:.1000}");
    }
}

#[tokio::test]
async fn long_lists_in_a_manifest_give_few_findings() {
    let env = TestEnv::new(Mode::Thread);
    let mut permissions: Value = (0..20_000).map(|index| (format!("key{index}"), 0)).collect();
    permissions["network"] = (0..20_000).map(|index| format!("host{index}.example")).collect();
    env.write_file(
        "p/nexa.plugin.json",
        json!({"id": "p", "entry": "index.mjs", "permissions": permissions}).to_string(),
    );
    env.write_file("p/index.mjs", "");
    let findings = env.build_engine().validate(env.path("p")).await.findings;
    assert_eq!(findings.len(), 201);
    assert!(findings[200].message.contains("more than 1024 declarations"));
}

#[tokio::test]
async fn compiled_patterns_are_limited_in_total() {
    let env = TestEnv::new(Mode::Thread);
    for (pattern, count, is_valid) in [("^[a-z]{1,20}$", 100, true), ("[a-z]{9000}", 17, false)] {
        let create_setting = |index| json!({"key": format!("key-{index}"), "type": "string", "scope": "global", "label": "Key", "pattern": pattern});
        let manifest = json!({
            "manifestVersion": 1, "id": "p", "name": "P", "version": "1.0.0", "echo": {"api": "^1"},
            "contributes": {"settings": (0..count).map(create_setting).collect::<Value>()},
        });
        env.write_file("p/echo-plugin.json", manifest.to_string());
        let messages = get_validation_messages(&env).await;
        assert_eq!(messages.is_empty(), is_valid, "{messages}");
        assert_eq!(messages.contains("compiled patterns exceed the limit"), !is_valid, "{messages}");
    }
}
