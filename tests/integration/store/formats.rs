//! Stores that another release wrote, or that are damaged.

use super::*;
use crate::support::locate_fixture;

fn create_version_1_env() -> TestEnv {
    let env = create_env();
    copy_directory(&locate_fixture("store/version-1"), &env.path("home"));
    env
}

/// The fixture is never regenerated. A release that changes the format adds another fixture.
#[cfg(unix)]
#[test]
fn a_store_of_version_1_opens() {
    let env = create_version_1_env();
    assert_eq!(run_cli(&env, &["verify"]), (0, "greeter: verified\nforecast: verified\n".into()));
    assert_eq!(run_cli_json(&env, &["call", "greeter", "greet"])["text"], "Hei from 1.0.0");
    let grants = isoplug::Grants::none().read(".").network("b.example");
    assert_eq!(run_cli_json(&env, &["config", "greeter"])["grants"], json!(grants));
    let config = run_cli_json(&env, &["config", "forecast"]);
    assert_eq!(
        (&config["settings"]["days"], &config["secrets"]["token"]["variable"]),
        (&json!(5), &json!("TOKEN"))
    );
    assert_contains_all(run_cli(&env, &["list"]).1, &["disabled", "staged"]);
    run_cli_json(&env, &["approve", "greeter", "--yes"]);
    assert_eq!(run_cli_json(&env, &["call", "greeter", "greet"])["text"], "Hei from 2.0.0");
}

#[test]
fn a_damaged_or_newer_registry_changes_nothing() {
    let env = create_version_1_env();
    let (file, plugin) = (env.path("home/store/registry.json"), write_notes(&env, "1.0.0"));
    let valid_registry = std::fs::read_to_string(&file).unwrap();
    let edit_registry = |pointer: &str, value: Value| {
        let mut json: Value = serde_json::from_str(&valid_registry).unwrap();
        *json.pointer_mut(pointer).unwrap() = value;
        Some(json.to_string())
    };
    let cases = [
        (None, "the file is missing"),
        (Some(String::new()), "is damaged"),
        (Some(valid_registry[..valid_registry.len() / 2].into()), "is damaged"),
        (edit_registry("/plugins/0/enabled", json!(1)), "plugins[0].enabled"),
        (edit_registry("/plugins/0/approved/review/digest", json!("../..")), "not valid"),
        (edit_registry("/discarded", json!([".."])), "not a plugin's id"),
        (edit_registry("/version", json!(2)), "has version 2"),
    ];
    env.write_file("home/store/lock", "");
    for (text, expected_message) in cases {
        text.map_or_else(|| std::fs::remove_file(&file), |text| std::fs::write(&file, text)).unwrap();
        let before = read_files(&env.path("home"));
        let (install, remove) =
            (["install", "--yes", plugin.to_str().unwrap()], ["uninstall", "greeter", "--remove-data"]);
        for arguments in [&install[..], &remove, &["list"], &["disable", "greeter"], &["run"]] {
            let (code, output) = run_cli(&env, arguments);
            assert_contains_all(output, &["registry.json", expected_message]);
            assert_eq!(code, 1);
        }
        assert!(read_files(&env.path("home")) == before, "{expected_message}");
    }
    // As an editor on Windows would save it.
    std::fs::write(&file, format!("\u{feff}{}", valid_registry.replace('\n', "\r\n"))).unwrap();
    run_cli_json(&env, &["list"]);
}

#[cfg(unix)]
#[test]
fn newer_settings_are_not_overwritten() {
    let env = create_version_1_env();
    let newer = r#"{"version": 2}"#;
    let file = env.write_file("home/store/forecast.settings.json", newer);
    assert_contains_all(
        run_cli(&env, &["config", "forecast", "--set", "days=1"]).1,
        &["forecast.settings.json has version 2"],
    );
    assert_eq!(std::fs::read_to_string(file).unwrap(), newer);
}

#[tokio::test]
async fn plugins_keep_running_while_the_registry_is_corrupt() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    install_path(&engine, write_notes(&env, "1.0.0")).await.unwrap();
    let (mut events, valid_registry) =
        (engine.events(), std::fs::read(env.path("home/store/registry.json")).unwrap());
    env.write_file("home/store/registry.json", "{");
    wait_for_event(&mut events, |event| matches!(event.kind, isoplug::EventKind::Failure(_)).then_some(()))
        .await;
    assert_eq!(query_version(&engine).await.as_deref(), Some("1.0.0"));
    env.write_file("home/store/registry.json", valid_registry);
    run_cli_json(&env, &["disable", "notes"]);
    wait_for_engine_state(&mut events, async || engine.plugins().is_empty()).await;
}
