//! Seeded property tests of the command-line parser, tool names, and `SKILL.md`.

use std::collections::HashSet;

use fastrand::Rng;
use isoplug::{Engine, ErrorKind, Load, Trust};
use serde_json::{Value, json};

use crate::support::{Mode, TestEnv};

/// Generates short text that is dense in the parsers' special characters.
fn generate_text(random: &mut Rng) -> String {
    let characters: Vec<_> = "ab1 \t\n-=_.:#'\"\\$`|;()[{*&é好🙂\u{3000}".chars().collect();
    (0..random.usize(..10)).map(|_| characters[random.usize(..characters.len())]).collect()
}

async fn start_engine_with_command(env: &TestEnv) -> Engine {
    let setup = "ctx.commands.register({
        name: 'x',
        description: 'x',
        args: (builder) => builder.argument('[words...]').option('-t, --the-text <text>').option('-q, --quiet')
          .option('-n, --count <n>', '', { type: 'number' }),
        execute: (args) => JSON.stringify(args),
      });";
    let engine = env.build_engine();
    engine.load(env.write_plugin("demo", setup), Trust::Declared).await.unwrap();
    engine
}

#[tokio::test]
async fn quoted_arguments_round_trip() {
    let (env, random) = (TestEnv::new(Mode::Thread), &mut Rng::with_seed(1));
    let engine = start_engine_with_command(&env).await;
    for _ in 0..300 {
        let words: Vec<_> = (0..random.usize(..4)).map(|_| generate_text(random)).collect();
        let (text, count, quiet) = (generate_text(random), random.i32(..), random.bool());
        let mut options = vec![vec!["-n".into(), count.to_string()]];
        options.push(if random.bool() {
            vec![format!("--the-text={text}")]
        } else {
            vec!["-t".into(), text.clone()]
        });
        if quiet {
            options.push(vec!["-q".into()]);
        }
        random.shuffle(&mut options);
        let all = [options.concat(), vec!["--".into()], words.clone()].concat();
        let line = shlex::try_join(all.iter().map(String::as_str)).unwrap();
        let parsed: Value = engine.run_command("x", &line).await.unwrap().text.parse().unwrap();
        assert_eq!(
            parsed,
            json!({"words": words, "theText": text, "count": count, "quiet": quiet}),
            "{line}"
        );
    }
}

#[tokio::test]
async fn any_text_parses_or_gets_the_usage() {
    let (env, random) = (TestEnv::new(Mode::Thread), &mut Rng::with_seed(2));
    let engine = start_engine_with_command(&env).await;
    for _ in 0..1000 {
        let line =
            format!("{}{}", random.choice(["", "-", "--", "-qt", "-n"]).unwrap(), generate_text(random));
        if let Err(error) = engine.run_command("x", &line).await {
            assert!(error.kind() == ErrorKind::InvalidInput && error.message().contains("Usage:"), "{line}");
        }
    }
}

#[tokio::test]
async fn tool_names_are_valid_for_model_apis_and_unique() {
    let (env, random) = (TestEnv::new(Mode::Thread), &mut Rng::with_seed(3));
    let names: Vec<_> =
        (0..200).map(|n| format!("{}x{n}", generate_text(random).repeat(random.usize(..30)))).collect();
    let plugin = env.write_plugin("My.kit", "for (const name of ctx.options.names) tool(name, () => name);");
    let engine = env.build_engine();
    engine.load_with(Load::new(plugin, Trust::Declared).options(json!({"names": names}))).await.unwrap();
    let listed: Vec<_> = engine.tools().into_iter().map(|tool| tool.name).collect();
    assert_eq!(listed.iter().collect::<HashSet<_>>().len(), names.len());
    for (listed, name) in listed.iter().zip(&names) {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        assert!(
            listed.starts_with("My-kit-") && listed.len() <= 64 && listed.chars().all(is_allowed),
            "{listed}"
        );
        assert_eq!(&engine.call_tool(listed, json!({})).await.unwrap().text, name);
    }
}

#[tokio::test]
async fn skill_files_round_trip_with_any_line_ending_or_bom() {
    let (env, random) = (TestEnv::new(Mode::Thread), &mut Rng::with_seed(4));
    env.write_file("p/opendesk.plugin.json", r#"{"id": "p", "contributions": {"skills": ["."]}}"#);
    let mut written = Vec::new();
    for n in 100..200 {
        let (description, flag) = (format!("<{}>", generate_text(random)), random.bool());
        let body = format!("<{}\n---\nname: other\n{}>", generate_text(random), generate_text(random));
        let mut fields = [
            format!("name: s{n}"),
            format!("description: {}", json!(description)),
            format!("user-invocable: {flag}"),
        ];
        random.shuffle(&mut fields);
        let start = random.choice(["", "\u{feff}", "\n"]).unwrap();
        let text = format!("{start}---\n{}\n--- \n\n{body}\n", fields.join("\n"));
        env.write_file(
            &format!("p/{n}/SKILL.md"),
            text.replace('\n', random.choice(["\n", "\r\n"]).unwrap()),
        );
        written.push((description, flag, body));
    }
    let engine = env.build_engine();
    engine.load(env.path("p"), Trust::Declared).await.unwrap();
    let read = engine.skills().into_iter().map(|skill| (skill.description, skill.user_invocable, skill.body));
    assert_eq!(read.collect::<Vec<_>>(), written);
}
