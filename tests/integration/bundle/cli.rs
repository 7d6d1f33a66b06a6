//! `isoplug build`, and a bundle wherever the CLI takes a plugin.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{assert_contains, write_plugin};
use crate::support::{ISOPLUG, TestEnv, in_both_modes, run_with_stdin, send_requests};

in_both_modes!(bundle_is_built_discovered_and_called);

async fn bundle_is_built_discovered_and_called(env: TestEnv) {
    let plugin = write_plugin(&env, "index.ts", "", "return 'ran';");
    // The empty `PATH` shows that the build needs neither Node nor esbuild.
    let run_cli = |arguments: &[&str]| {
        run_with_stdin(Command::new(ISOPLUG).args(arguments).current_dir(&plugin).env("PATH", ""), "")
    };
    assert_contains(String::from_utf8(run_cli(&["build"]).stdout).unwrap(), "p.isoplug: 3 files");
    assert!(run_cli(&["validate", "p.isoplug"]).status.success());
    assert_eq!(run_cli(&["build", "--no-source", "--no-compile"]).status.code(), Some(2));
    assert_eq!(run_cli(&["build", "absent"]).status.code(), Some(1));

    fs::create_dir_all(env.path("home/plugins")).unwrap();
    fs::rename(plugin.join("p.isoplug"), env.path("home/plugins/any name.isoplug")).unwrap();
    let (replies, _) =
        send_requests(&mut env.create_command("run"), &[json!({"tool": "p-run"}), json!({"reload": "p"})]);
    assert_eq!((&replies[0]["text"], &replies[1]["status"]), (&json!("ran"), &json!("ok")));

    let built = run_cli(&["build", "--json", "--no-source", "--out", "../new/closed.bin"]);
    let built: Value = serde_json::from_slice(&built.stdout).unwrap();
    assert_eq!((&built["id"], &built["hasSource"]), (&json!("p"), &json!(false)));
    let call = |flags: &[&str]| {
        run_with_stdin(env.create_command("call").args(flags).arg(env.path("new/closed.bin")).arg("run"), "")
    };
    assert_eq!(call(&[]).status.code(), Some(1));
    assert_eq!(call(&["--trust-bytecode"]).stdout, b"ran\n");

    // In the store, bytecode is a grant that the review lists, like a native backend.
    #[cfg(feature = "store")]
    {
        let home = env.path("home");
        let run_in_home =
            |arguments: &[&str]| run_cli(&[arguments, &["--home", home.to_str().unwrap()]].concat());
        fs::remove_file(home.join("plugins/any name.isoplug")).unwrap();
        let stage: Value =
            serde_json::from_slice(&run_in_home(&["stage", "--json", "../new/closed.bin"]).stdout).unwrap();
        assert_contains(&stage, "not scanned");
        assert_eq!(stage["stage"]["review"]["grants"]["bytecode"], true);
        assert!(run_in_home(&["approve", stage["stage"]["id"].as_str().unwrap(), "--yes"]).status.success());
        assert_eq!(run_in_home(&["call", "p", "run"]).stdout, b"ran\n");
        assert!(run_in_home(&["config", "p", "--revoke", "bytecode=*"]).status.success());
        assert_eq!(run_in_home(&["call", "p", "run"]).status.code(), Some(1));
        assert!(run_in_home(&["config", "p", "--grant", "bytecode=*"]).status.success());
        assert_eq!(run_in_home(&["call", "p", "run"]).stdout, b"ran\n");
    }
}
