//! The programs that a plugin may spawn, and their termination with the plugin.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use isoplug::{Engine, ErrorKind, Grants, Limits, Load, Trust};
use serde_json::{Value, json};

use crate::support::{TestEnv, in_both_modes, send_requests, wait_until};

in_both_modes!(
    only_the_operator_grants_programs,
    a_manifests_list_narrows_the_grant,
    shell_needs_a_grant_for_any_program,
    granted_name_cannot_be_redirected_to_another_program,
    a_program_that_the_plugin_can_change_is_refused,
    runtime_exec_is_bounded,
    programs_count_as_open_resources,
    leaking_plugins_leave_descriptors_for_others,
    an_oversize_invocation_is_refused,
    process_tree_is_killed_with_the_plugin,
    process_tree_is_killed_with_a_killed_host,
    a_synchronous_wait_ends_at_the_deadline,
    child_does_not_inherit_ignored_signals,
    exec_grant_does_not_allow_signalling_other_processes,
);

const SPAWN_APIS: [&str; 5] = ["runtime", "spawn", "execFile", "spawnSync", "execFileSync"];
const DENIED: &str = "ERR_ACCESS_DENIED";

/// Writes a plugin whose tool `run` spawns a program through one `api`, and returns its output or the error
/// code.
fn write_runner(env: &TestEnv, permissions: Value) -> PathBuf {
    let source = format!(
        "import cp from 'node:child_process';
         import {{ text }} from 'node:stream/consumers';
         import {{ promisify }} from 'node:util';
         export default {{ id: 'runner', permissions: {permissions}, setup(ctx) {{
           const apis = {{
             runtime: async (...all) => (await ctx.runtime.exec(...all)).stdout,
             whole: async (...all) => JSON.stringify(await ctx.runtime.exec(...all)),
             spawn: (...all) => text(cp.spawn(...all).stdout),
             execFile: async (...all) => (await promisify(cp.execFile)(...all)).stdout,
             spawnSync: (...all) => cp.spawnSync(...all).stdout,
             execFileSync: cp.execFileSync,
             exec: async (line) => (await promisify(cp.exec)(line)).stdout,
             execSync: (line) => cp.execSync(line),
             leave: (...all) => new Promise((started, failed) =>
               cp.spawn(...all).on('error', failed).stdout.once('data', started)),
           }};
           ctx.tools.register({{ name: 'run', description: 'run', parameters: {{ type: 'object' }},
             async execute({{ api, program, args = [], options = {{}} }}) {{
               try {{ return {{ resultObject: {{ seen: `${{await apis[api](program, args, options)}}`.trim() }} }}; }}
               catch (error) {{ return {{ resultObject: {{ seen: error.code ?? error.stack }} }}; }}
             }} }});
         }} }};"
    );
    env.write_file("plugins/runner.mjs", source)
}

async fn start_engine(env: &TestEnv, permissions: Value, grants: Grants) -> Engine {
    let engine = env.build_engine();
    engine.load(write_runner(env, permissions), Trust::DeclaredAnd(grants)).await.unwrap();
    engine
}

async fn run_program(engine: &Engine, api: &str, program: &str, args: &[&str], options: Value) -> String {
    let input = json!({"api": api, "program": program, "args": args, "options": options});
    engine.call_tool("run", input).await.unwrap().data.unwrap()["seen"].as_str().unwrap().to_owned()
}

/// Spawns `program` with the argument `hi` through each of `SPAWN_APIS`, and asserts the `expected` result.
async fn assert_all_apis(engine: &Engine, program: &str, options: Value, expected: &str) {
    for api in SPAWN_APIS {
        let actual = run_program(engine, api, program, &["hi"], options.clone()).await;
        assert_eq!(actual, expected, "{program} by {api} with {options}");
    }
}

fn write_script(env: &TestEnv, relative: &str, body: &str) -> String {
    // `cp` writes the script, because another test's fork could inherit this process's write descriptor and
    // cause `ETXTBSY`.
    let (draft, path) =
        (env.write_file(&format!("{relative}.draft"), format!("#!/bin/sh\n{body}\n")), env.path(relative));
    assert!(std::process::Command::new("cp").args([&draft, &path]).status().unwrap().success());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path.to_str().unwrap().to_owned()
}

async fn only_the_operator_grants_programs(env: TestEnv) {
    for declared in [json!({}), json!({"exec": true}), json!({"exec": ["echo"]})] {
        assert_all_apis(&start_engine(&env, declared, Grants::none()).await, "echo", json!({}), DENIED).await;
    }
    let engine = start_engine(&env, json!({}), Grants::none().exec("echo").exec("not-installed")).await;
    assert_all_apis(&engine, "echo", json!({}), "hi").await;
    assert_all_apis(&engine, "printf", json!({}), DENIED).await;
    assert_eq!(run_program(&engine, "runtime", "not-installed", &[], json!({})).await, "ENOENT");
}

async fn a_manifests_list_narrows_the_grant(env: TestEnv) {
    for grants in [Grants::none().exec_any(), Grants::none().exec("echo").exec("printf")] {
        let engine = start_engine(&env, json!({"exec": ["echo"]}), grants).await;
        assert_all_apis(&engine, "echo", json!({}), "hi").await;
        assert_all_apis(&engine, "printf", json!({}), DENIED).await;
    }
}

async fn shell_needs_a_grant_for_any_program(env: TestEnv) {
    for (grants, expected) in
        [(Grants::none().exec("echo").exec("sh"), DENIED), (Grants::none().exec_any(), "hi")]
    {
        let engine = start_engine(&env, json!({"exec": true}), grants).await;
        for api in ["exec", "execSync"] {
            assert_eq!(run_program(&engine, api, "echo hi", &[], json!({})).await, expected, "{api}");
        }
        for api in &SPAWN_APIS[1..] {
            assert_eq!(
                run_program(&engine, api, "echo", &["hi"], json!({"shell": true})).await,
                expected,
                "{api}"
            );
        }
    }
}

async fn granted_name_cannot_be_redirected_to_another_program(env: TestEnv) {
    let other = write_script(&env, "workspace/echo", "printf other");
    let by_path = json!({"env": {"PATH": env.path("workspace")}});
    let preload = json!({"env": {"LD_LIBRARY_PATH": env.path("workspace")}});

    let engine = start_engine(&env, json!({}), Grants::none().exec("echo")).await;
    assert_all_apis(&engine, "echo", by_path.clone(), "hi").await;
    assert_all_apis(&engine, "/bin/echo", json!({}), "hi").await;
    assert_all_apis(&engine, "./echo", json!({}), DENIED).await;
    assert_all_apis(&engine, &other, json!({}), DENIED).await;
    assert_all_apis(&engine, "echo", preload.clone(), DENIED).await;
    assert_all_apis(&engine, "echo", json!({"env": {"NODE_OPTIONS=--title": "x"}}), DENIED).await;
    assert_eq!(run_program(&engine, "spawn", "echo", &["hi"], json!({"argv0": "sh"})).await, DENIED);

    let engine = start_engine(&env, json!({}), Grants::none().exec_any()).await;
    assert_all_apis(&engine, "echo", by_path, "other").await;
    assert_all_apis(&engine, "./echo", json!({}), "other").await;
    assert_all_apis(&engine, "echo", preload, "hi").await;
}

async fn a_program_that_the_plugin_can_change_is_refused(env: TestEnv) {
    let inside = write_script(&env, "workspace/tool", "echo $1");
    symlink(&inside, env.path("to-inside")).unwrap();
    symlink("/bin/echo", env.path("workspace/echo")).unwrap();
    for program in ["workspace/tool", "to-inside", "workspace/echo"] {
        let program = env.path(program).to_str().unwrap().to_owned();
        for (filesystem, expected) in [("read", "hi"), ("write", DENIED)] {
            let engine =
                start_engine(&env, json!({"filesystem": filesystem}), Grants::none().exec(&program)).await;
            assert_all_apis(&engine, &program, json!({}), expected).await;
        }
    }
}

async fn runtime_exec_is_bounded(env: TestEnv) {
    let engine = start_engine(&env, json!({}), Grants::none().exec_any()).await;
    let options = json!({"input": "fed ", "env": {"WORD": "set"}, "cwd": "/"});
    let full_result =
        run_program(&engine, "whole", "sh", &["-c", "cat; pwd; echo $WORD >&2; exit 3"], options).await;
    assert_eq!(full_result, json!({"code": 3, "stdout": "fed /\n", "stderr": "set\n"}).to_string());
    assert_eq!(
        run_program(&engine, "runtime", "yes", &[], json!({})).await,
        "ERR_CHILD_PROCESS_STDIO_MAXBUFFER"
    );
    let ignore_sigterm = ["-c", "trap '' TERM; sleep 600"];
    assert_eq!(
        run_program(&engine, "runtime", "sh", &ignore_sigterm, json!({"timeoutMs": 100})).await,
        "ETIMEDOUT"
    );
    assert_eq!(run_program(&engine, "execFileSync", "yes", &[], json!({"maxBuffer": 1e12})).await, "ENOMEM");

    let limit = std::process::Command::new("sh").args(["-c", "ulimit -d"]).output().unwrap().stdout;
    let inherited = run_program(&engine, "runtime", "sh", &["-c", "ulimit -d"], json!({})).await;
    assert_eq!(inherited.as_bytes(), limit.trim_ascii());
}

async fn programs_count_as_open_resources(env: TestEnv) {
    let mut limits = Limits::default();
    // A program with three pipes holds four descriptors.
    limits.open_resources = 8;
    let engine = env.build_engine();
    let trust = Trust::Only(Grants::none().exec_any());
    engine.load_with(Load::new(write_runner(&env, json!({})), trust).limits(limits)).await.unwrap();
    for _ in 0..3 {
        assert_eq!(run_program(&engine, "runtime", "echo", &["hi"], json!({})).await, "hi");
    }
    for expected in ["up", "up", "EMFILE"] {
        assert_eq!(
            run_program(&engine, "leave", "sh", &["-c", "echo up; sleep 600"], json!({})).await,
            expected
        );
    }
}

async fn leaking_plugins_leave_descriptors_for_others(env: TestEnv) {
    let leak = "
        const { spawn } = await import('node:child_process');
        tool(ctx.pluginId, async () => {
          for (;;) {
            const child = spawn('sleep', ['600']);
            const error = await new Promise((resolve) => child.on('spawn', resolve).on('error', resolve));
            if (error) return error.code;
          }
        });";
    let open = "
        const fs = await import('node:fs');
        tool('open', () => `${Array.from({ length: 8 }, () => fs.openSync('/dev/null')).length}`);";
    let cli = env.create_command("run");
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"ulimit -n 200 && exec "$0" "$@""#]).arg(cli.get_program()).args(cli.get_args());
    command
        .env("ISOPLUG_HOME", env.path("home"))
        .current_dir(env.path("workspace"))
        .arg("--allow-exec=sleep");
    command.args([
        env.write_plugin("first", leak),
        env.write_plugin("second", leak),
        env.write_plugin("neighbour", open),
    ]);
    let requests = ["first", "second", "open"].map(|tool| json!({"tool": tool}));
    let (replies, _) = crate::support::send_requests(&mut command, &requests);
    let texts: Vec<_> = replies.iter().map(|reply| reply["text"].as_str()).collect();
    assert_eq!(texts, ["EMFILE", "EMFILE", "8"].map(Some), "{replies:?}");
}

async fn an_oversize_invocation_is_refused(env: TestEnv) {
    let setup = "
        const { spawnSync } = await import('node:child_process');
        tool('start', () => spawnSync('true', Array(100).fill('x'.repeat(100_000))));";
    let engine = env.build_engine();
    engine.load(env.write_plugin("p", setup), Trust::Declared).await.unwrap();
    let error = engine.call_tool("start", json!({})).await.unwrap_err();
    assert!(error.message().starts_with("E2BIG"), "{error}");
}

/// A shell command that spawns a child and a daemon in a new session, and prints the three process ids.
const SPAWN_PROCESS_TREE: &str =
    "sleep 600 >&- 2>&- & echo $$ $! $(setsid sh -c 'echo $$; exec sleep 600 >&- 2>&-' &)";

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

async fn wait_for_exit(pids: &str) {
    assert_eq!(pids.split_whitespace().filter(|pid| pid.parse::<u32>().is_ok()).count(), 3, "{pids}");
    wait_until(async || !pids.split_whitespace().any(is_running)).await;
}

async fn process_tree_is_killed_with_the_plugin(env: TestEnv) {
    let engine = start_engine(&env, json!({}), Grants::none().exec_any()).await;
    let running = run_program(
        &engine,
        "leave",
        "sh",
        &["-c", &format!("{SPAWN_PROCESS_TREE}; wait")],
        json!({"detached": true}),
    )
    .await;
    let orphans = run_program(&engine, "runtime", "sh", &["-c", SPAWN_PROCESS_TREE], json!({})).await;
    assert!(running.split(' ').chain(orphans.split(' ').skip(1)).all(is_running), "{running}, {orphans}");
    engine.unload("runner").await.unwrap();
    wait_for_exit(&running).await;
    wait_for_exit(&orphans).await;
}

async fn process_tree_is_killed_with_a_killed_host(env: TestEnv) {
    let mut host = env.create_command("run");
    host.arg("--allow-exec").arg(write_runner(&env, json!({}))).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut host = host.spawn().unwrap();
    let input =
        json!({"api": "leave", "program": "sh", "args": ["-c", format!("{SPAWN_PROCESS_TREE}; wait")]});
    writeln!(host.stdin.as_ref().unwrap(), "{}", json!({"tool": "run", "input": input})).unwrap();
    let reply = BufReader::new(host.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let reply: Value = serde_json::from_str(&reply).unwrap();
    let pids = reply["data"]["seen"].as_str().unwrap();
    let were_running = pids.split(' ').all(is_running);
    host.kill().unwrap();
    host.wait().unwrap();
    assert!(were_running, "{pids}");
    wait_for_exit(pids).await;
}

async fn child_does_not_inherit_ignored_signals(env: TestEnv) {
    let setup = "const { spawnSync } = await import('node:child_process');
        tool('hang_up', () => `${spawnSync('sh', ['-c', 'kill -HUP $$']).signal}`);";
    let (run, mut host) = (env.create_command("run"), Command::new("nohup"));
    host.arg(run.get_program()).args(run.get_args()).arg("--allow-exec").arg(env.write_plugin("p", setup));
    host.env("ISOPLUG_HOME", env.path("home")).current_dir(env.path("workspace"));
    assert_eq!(send_requests(&mut host, &[json!({"tool": "hang_up"})]).0[0]["text"], "SIGHUP");
}

async fn exec_grant_does_not_allow_signalling_other_processes(env: TestEnv) {
    let setup = "(await import('node:child_process')).spawn('sleep', ['600']);
        tool('kill', ({ pid }) => { try { process.kill(pid); } catch (error) { return error.code; } });";
    let engine = env.build_engine();
    engine.load(env.write_plugin("p", setup), Trust::Only(Grants::none().exec_any())).await.unwrap();
    let mut unrelated_process =
        tokio::process::Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
    assert_eq!(engine.call_tool("kill", json!({"pid": unrelated_process.id()})).await.unwrap().text, "ESRCH");
    assert!(unrelated_process.try_wait().unwrap().is_none());
    engine.shutdown().await;
}

async fn a_synchronous_wait_ends_at_the_deadline(env: TestEnv) {
    let mut limits = Limits::default();
    limits.call = Duration::from_secs(3);
    let engine = env.builder().limits(limits).build().unwrap();
    engine.load(write_runner(&env, json!({})), Trust::Only(Grants::none().exec_any())).await.unwrap();
    let input = json!({"api": "execSync", "program": format!("{SPAWN_PROCESS_TREE} > pids; wait")});
    assert_eq!(engine.call_tool("run", input).await.unwrap_err().kind(), ErrorKind::Timeout);
    wait_for_exit(&fs::read_to_string(env.path("workspace/pids")).unwrap()).await;
    assert_eq!(run_program(&engine, "execSync", "echo again", &[], json!({})).await, "again");
}
