use std::fs;
use std::path::Path;
use std::process::Command;

use isoplug::scaffold::{Format, Kind, Scaffold};
use isoplug::{ErrorKind, Trust};

use crate::support::{ISOPLUG, Mode, TestEnv, install_npm_packages, run_and_capture};

fn run_new(env: &TestEnv, arguments: &[&str]) -> (i32, String, String) {
    run_and_capture(Command::new(ISOPLUG).arg("new").args(arguments).current_dir(env.path("workspace")), "")
}

fn assert_succeeds(command: &mut Command) {
    let (code, output, errors) = run_and_capture(command, "");
    assert_eq!(code, 0, "{command:?}\n{output}{errors}");
}

fn create_tsc_command(project: &Path) -> Command {
    let mut tsc = Command::new("node");
    tsc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/node_modules/typescript/bin/tsc")).arg("-p").arg(project);
    tsc
}

fn assert_templates_pass(format: &str, kinds: [&str; 3]) {
    install_npm_packages();
    let env = TestEnv::new(Mode::Thread);
    let languages: &[_] = if cfg!(feature = "typescript") { &["js", "ts"] } else { &["js"] };
    for (kind, language) in
        kinds.iter().flat_map(|kind| languages.iter().map(move |language| (kind, language)))
    {
        let name = format!("{kind}-in-{language}");
        let mut arguments = vec![&*name, "--format", format, "--kind", kind];
        if *language == "ts" {
            arguments.push("--typescript");
        }
        assert_eq!(run_new(&env, &arguments).0, 0, "{arguments:?}");

        let directory = env.path("workspace").join(&name);
        assert_succeeds(Command::new(ISOPLUG).arg("validate").arg(&directory));
        assert_succeeds(env.create_command("inspect").arg(&directory));
        assert_succeeds(env.create_command("test").current_dir(&directory));
        assert_succeeds(&mut create_tsc_command(&directory));
        if directory.join("ui/main/app.ts").exists() {
            fs::remove_file(directory.join("ui/main/app.js")).unwrap();
            assert_succeeds(&mut create_tsc_command(&directory.join("ui/main")));
            assert!(directory.join("ui/main/app.js").exists());
        }
    }
}

#[test]
fn opendesk_templates_pass() {
    assert_templates_pass("opendesk", ["tool", "hook", "hybrid"]);
}

#[test]
fn nexa_templates_pass() {
    assert_templates_pass("nexa", ["tool", "hook", "hybrid"]);
}

#[test]
fn echo_templates_pass() {
    assert_templates_pass("echo", ["tool", "view", "hybrid"]);
}

#[test]
fn inspect_shows_a_view_and_its_method() {
    let env = TestEnv::new(Mode::Thread);
    run_new(&env, &["board", "--format=echo", "--kind=hybrid"]);
    let (_, output_text, _) = run_and_capture(env.create_command("inspect").arg("board"), "");
    assert!(
        output_text.contains("views     main  board") && output_text.contains("rpc       greetings.count"),
        "{output_text}"
    );
}

#[test]
fn invalid_arguments_list_alternatives_and_write_nothing() {
    let env = TestEnv::new(Mode::Thread);
    let existing_file = env.write_file("workspace/taken/index.mjs", "mine");
    for (arguments, expected_code, message) in [
        (
            &["a", "--format=opendesk", "--kind=view"][..],
            2,
            "the format echo, or the kind tool, hook or hybrid",
        ),
        (&["a", "--format=nexa", "--kind=view"], 2, "Nexa plugins have no views"),
        (&["a", "--format=echo", "--kind=hook"], 2, "the format opendesk or nexa"),
        (&["My Plugin"], 2, "like my-plugin"),
        (&["2fa"], 2, "a letter first"),
        (&[&"a".repeat(59)], 2, "at most 58"),
        (&["taken"], 1, "already there"),
    ] {
        let (code, _, errors) = run_new(&env, arguments);
        assert!(code == expected_code && errors.contains(message), "{arguments:?}: {code} {errors}");
    }
    assert_eq!(fs::read_dir(env.path("workspace")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(existing_file).unwrap(), "mine");
}

#[test]
fn maximum_length_id_passes_in_every_format() {
    let (env, id) = (TestEnv::new(Mode::Thread), "a".repeat(58));
    for format in ["opendesk", "nexa", "echo"] {
        let directory = format!("{format}/{id}");
        assert_eq!(run_new(&env, &[&directory, "--format", format, "--kind=hybrid"]).0, 0);
        assert_succeeds(env.create_command("test").arg(directory));
    }
}

#[tokio::test]
async fn name_and_description_are_escaped() {
    let env = TestEnv::new(Mode::Thread);
    let (name, description) = ("\"my-plugin\" \\ 天気", "Reads index.mjs,\n\", \"permissions\": 1");
    for format in [Format::OpenDesk, Format::Nexa, Format::Echo] {
        let (directory, engine) = (env.path(&format!("{format:?}")), env.build_engine());

        let scaffold = Scaffold {
            format,
            kind: Kind::Hybrid,
            name: Some(name.into()),
            description: Some(description.into()),
            ..Scaffold::new("w")
        };
        assert!(scaffold.write(&directory).unwrap().iter().all(|file| directory.join(file).is_file()));
        assert_eq!(scaffold.write(&directory).unwrap_err().kind(), ErrorKind::Conflict);

        let info = engine.load(&directory, Trust::Declared).await.unwrap();
        assert_eq!(
            (info.display_name.unwrap(), info.description.unwrap()),
            (name.into(), description.into())
        );
        engine.shutdown().await;
    }
}
