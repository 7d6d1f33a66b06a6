//! The manual's examples compile and run, and its links resolve.

mod examples;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Mode, TestEnv, run_and_capture};

fn read_pages() -> impl Iterator<Item = (PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([root.join("README.md")])
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap().replace('\r', "")))
}

fn list_code_blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_rust_example_is_compiled() {
    // Removes whitespace and commas, which rustfmt may change.
    let normalize = |code: &str| code.replace(|c: char| c.is_whitespace() || c == ',', "");
    let compiled = normalize(include_str!("examples.rs"));
    for (path, page) in read_pages() {
        for example in list_code_blocks(&page, "rust") {
            assert!(compiled.contains(&normalize(example)), "examples.rs lacks this of {path:?}:\n{example}");
        }
    }
}

/// Saves the first block of each language of a page as a file, and runs `isoplug call`.
fn call_first_plugin(name: &str, files: &[(&str, &str)], arguments: [&str; 3]) -> String {
    let (env, (_, page)) =
        (TestEnv::new(Mode::Thread), read_pages().find(|(path, _)| path.ends_with(name)).unwrap());
    for (language, file) in files {
        env.write_file(&format!("workspace/{file}"), list_code_blocks(&page, language).next().unwrap());
    }
    let (code, text, log) = run_and_capture(env.create_command("call").args(arguments), "");
    assert_eq!(code, 0, "{name}: {log}");
    text.trim_end().to_owned()
}

#[test]
fn the_first_plugins_run() {
    let world = r#"{"who": "world"}"#;
    for page in ["README.md", "opendesk.md"] {
        let greeting = call_first_plugin(page, &[("js", "hello.mjs")], ["hello.mjs", "greet", world]);
        assert_eq!(greeting, "Hello, world");
    }
    let echo = [("json", "greeter/echo-plugin.json"), ("js", "greeter/backend.mjs")];
    assert_eq!(call_first_plugin("echo.md", &echo, ["greeter", "greeter_greet", world]), "Hello, world");
    let nexa = [("json", "dice/nexa.plugin.json"), ("ts", "dice/index.ts")];
    let roll = call_first_plugin("nexa.md", &nexa, ["dice", "roll", "{}"]);
    assert!(matches!(roll.parse(), Ok(1..=6)), "{roll}");
}

#[test]
fn links_resolve() {
    let to_anchor = |heading: &str| {
        heading
            .trim()
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "")
            .replace(' ', "-")
    };
    for (path, page) in read_pages() {
        let prose: String = page.split("```").step_by(2).collect();
        for link in prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            if link.starts_with("https://") {
                continue;
            }
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let has_section = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines()
                    .any(|line| line.starts_with('#') && to_anchor(line.trim_start_matches('#')) == section)
            };
            assert!(target.exists() && (section.is_empty() || has_section()), "{path:?} links to {link}");
        }
    }
}
