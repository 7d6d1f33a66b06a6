//! The files that the module loader may read for a plugin, and the memory that it retains.

use isoplug::{ErrorKind, Grants, Limits};
use serde_json::{Value, json};

use super::{DENIED, Probe};
use crate::support::{ISOPLUG, Mode, TestEnv, in_both_modes, run_and_capture};

in_both_modes!(
    a_single_file_needs_a_grant_for_json_beside_it,
    a_single_file_keeps_its_tsconfig,
    module_records_count_as_memory,
);

const CREDENTIALS: &str = r#"{"key": "hunter2"}"#;

async fn a_single_file_needs_a_grant_for_json_beside_it(env: TestEnv) {
    let plugin = Probe::install(&env, "plugin", "none");
    for name in ["client_secret.json", "keys/sa.json", "package.json"] {
        env.write_file(&format!("plugin/{name}"), CREDENTIALS);
    }
    env.write_file("plugin/broken.json", "hunter2");
    env.write_file("plugin/static.mjs", "export { default } from './keys/sa.json' with { type: 'json' }");
    std::os::unix::fs::symlink("client_secret.json", env.path("plugin/alias.js")).unwrap();
    let probe = Probe::load(env.build_engine(), &plugin, Grants::none()).await;
    for name in ["client_secret.json", "keys/sa.json", "package.json", "broken.json", "absent.json"] {
        probe.assert_read_result(&format!("../plugin/{name}"), DENIED).await;
    }
    probe
        .assert_error_code(
            DENIED,
            &["load('./static.mjs')", "require('./alias.js')", "load('./keys/sa.json?.js')"],
        )
        .await;
    probe.assert_error_code("MODULE_NOT_FOUND", &["require('./client_secret')"]).await;

    let granted =
        Probe::load(env.build_engine(), &plugin, Grants::none().read(env.path("plugin/keys"))).await;
    granted.assert_value("require('./keys/sa.json').key", json!("hunter2")).await;
}

async fn a_single_file_keeps_its_tsconfig(env: TestEnv) {
    let paths = r#"{"compilerOptions": {"paths": {"alias": ["./target.ts"]}}}"#;
    env.write_file("plugin/tsconfig.json", r#"{"extends": "./tsconfig.base.json"}"#);
    env.write_file("plugin/tsconfig.base.json", paths);
    env.write_file("plugin/target.ts", "export default 'found'");
    env.write_file("plugin/typed.ts", "export { default } from 'alias'");
    let probe = Probe::new(&env, "none").await;
    probe.assert_value("require('./typed.ts').default", json!("found")).await;
    probe.assert_error_code(DENIED, &["require('./tsconfig.json')"]).await;
}

#[test]
fn no_bundle_or_stage_takes_data_from_beside_a_single_file() {
    let env = TestEnv::new(Mode::Thread);
    env.write_file("plugin/keys/sa.json", CREDENTIALS);
    env.write_file("plugin/id_rsa", "hunter2");
    env.write_file("plugin/tsconfig.json", r#"{"extends": "./keys/sa.json"}"#);
    let sources = [
        ("static.mjs", "import key from './keys/sa.json' with { type: 'json' };"),
        ("dynamic.mjs", "const read = (name) => import(`./keys/${name}.json`);"),
        ("located.mjs", "const key = import.meta.resolve('./id_rsa');"),
        ("typed.ts", ""),
    ];
    for (name, source) in sources {
        let plugin = env.write_file(
            &format!("plugin/{name}"),
            format!("{source}\nexport default {{ id: 'p', setup() {{}} }};"),
        );
        for subcommand in ["build", "stage"] {
            let mut command = std::process::Command::new(ISOPLUG);
            command.arg(subcommand).arg(&plugin).current_dir(env.path("workspace"));
            let (exit_code, stdout, stderr) =
                run_and_capture(command.env("ISOPLUG_HOME", env.path("home")), "");
            assert!(!stdout.contains("hunter2") && !stderr.contains("hunter2"), "{stdout}{stderr}");
            assert!(name != "static.mjs" || exit_code == 1, "{subcommand}: {stdout}{stderr}");
        }
        // Loading a bundle unpacks it below the home.
        let bundle = plugin.with_extension("isoplug");
        if bundle.exists() {
            assert_eq!(run_and_capture(env.create_command("inspect").arg(&bundle), "").0, 0);
        }
    }
    assert!(env.path("home/bundles").exists());
    let mut unpacked = walkdir::WalkDir::new(env.path("home")).into_iter().map(Result::unwrap);
    assert!(!unpacked.any(|entry| entry.file_name() == "sa.json" || entry.file_name() == "id_rsa"));
}

async fn module_records_count_as_memory(env: TestEnv) {
    env.write_file("plugin/names.cjs", format!("exports.{} = 1;", "n".repeat(1 << 20)));
    env.write_file("plugin/dense.cjs", "0;".repeat(2 << 20));
    env.write_file("plugin/large/package.json", format!("[{}0]", "0,".repeat(4 << 20)));
    let engine = env.builder().limits(Limits::default().with_memory_mib(48)).build().unwrap();
    let probe = Probe::load(engine, &Probe::install(&env, "plugin", "none"), Grants::none()).await;
    let import_repeatedly =
        "(async () => { for (let n = 0; n < 64; n++) await load(`./names.cjs?${n}`); })()";
    probe.assert_error_code("ENOMEM", &["require('./large')", "load('./dense.cjs')"]).await;
    // At its memory limit, the plugin may run out of heap before it can report the error.
    match probe.engine.call_tool("evaluate", json!({"code": import_repeatedly})).await {
        Ok(output) => assert_eq!(Value::from(output.data.unwrap())["code"], "ENOMEM"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}"),
    }
}

/// Each specifier makes a resolver cache about 750 KiB of its ancestors.
#[cfg(target_os = "linux")]
#[test]
fn failed_imports_do_not_accumulate() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::Stdio;

    let setup = "tool('import', async ({ count }) => {
        for (let n = 0; n < count; n++) await import(`./${n}/${'directory/'.repeat(380)}x.js`).catch(() => {});
        return 'done';
    });";
    for mode in [Mode::Thread, Mode::Process] {
        let env = TestEnv::new(mode);
        let mut command = env.create_command("run");
        command
            .arg("--memory=32")
            .arg(env.write_plugin("p", setup))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut host = command.spawn().unwrap();
        let (mut stdin, stdout) = (host.stdin.take().unwrap(), host.stdout.take().unwrap());
        let mut replies = BufReader::new(stdout).lines();
        let [before_kib, after_kib] = [1, 100].map(|count| {
            writeln!(stdin, "{}", json!({"tool": "import", "input": {"count": count}})).unwrap();
            let reply = replies.next().unwrap().unwrap();
            assert!(reply.contains("done"), "{reply}");
            read_anonymous_kib(&host.id().to_string())
        });
        drop(stdin);
        host.wait().unwrap();
        assert!(after_kib < before_kib + (40 << 10), "{mode:?}: from {before_kib} to {after_kib} KiB");
    }
}

/// The resident anonymous memory of the process `pid` and its descendants.
#[cfg(target_os = "linux")]
fn read_anonymous_kib(pid: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let mut fields = status.split_whitespace().skip_while(|field| *field != "RssAnon:");
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let children: String =
        tasks.flat_map(|task| std::fs::read_to_string(task.path().join("children"))).collect();
    fields.nth(1).unwrap().parse::<u64>().unwrap()
        + children.split_whitespace().map(read_anonymous_kib).sum::<u64>()
}
