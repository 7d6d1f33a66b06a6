//! The `process` and `os` modules affect only the calling plugin.

use std::path::Path;

use isoplug::{ErrorKind, Grants, Trust};
use serde_json::json;

use crate::support::{TestEnv, in_both_modes, send_requests};

in_both_modes!(
    the_environment_is_private,
    nothing_runs_after_an_exit,
    kill_and_chdir_affect_no_other_process_or_plugin,
    output_goes_to_the_log_by_lines,
    listeners_handle_uncaught_errors,
);

async fn the_environment_is_private(env: TestEnv) {
    let plugin = env.write_plugin(
        "env",
        "const [os, cp] = await Promise.all([import('node:os'), import('node:child_process')]);
         tool('show', () => ({ resultObject: { env: process.env, home: os.homedir(),
           child: cp.execFileSync('env', { encoding: 'utf8' }).trim().split('\\n').sort() } }));",
    );
    let mut run = env.create_command("run");
    run.args(["--allow-env", "GRANTED", "--allow-exec=env"]).arg(plugin);
    run.envs([("GRANTED", "shown"), ("WITHHELD", "hidden"), ("TZ", "UTC")])
        .env_remove("LANG")
        .env_remove("LC_ALL");
    let (replies, _) = send_requests(&mut run, &[json!({"tool": "show", "input": {}})]);
    let result = &replies[0]["data"];
    let names = ["GRANTED", "HOME", "PATH", "TMPDIR", "TZ"];
    assert!(result["env"].as_object().unwrap().keys().eq(names), "{replies:?}");
    let inherited = result["child"].as_array().unwrap().iter().map(|line| line.as_str().unwrap());
    assert!(inherited.map(|line| line.split('=').next().unwrap()).eq(names), "{result}");
    assert_eq!(result["env"]["GRANTED"], "shown");
    for directory in [&result["home"], &result["env"]["HOME"], &result["env"]["TMPDIR"]] {
        assert!(Path::new(directory.as_str().unwrap()).starts_with(env.path("home")), "{directory}");
    }
}

async fn nothing_runs_after_an_exit(env: TestEnv) {
    let plugin = env.write_plugin(
        "quitter",
        "const fs = await import('node:fs');
         const after = () => fs.writeFileSync('after', '');
         const ends = { exit: () => process.exit(3), kill: () => process.kill(process.pid, 'SIGKILL') };
         tool('quit', async ({ how, later }) => {
           const quit = () => {
             queueMicrotask(after);
             process.nextTick(after);
             try { ends[how](); } finally { after(); }
           };
           await (later ? new Promise(() => { setTimeout(quit); setTimeout(after); }) : quit());
         });
         tool('ping', () => 'pong');",
    );
    for (how, expected_message) in [("exit", "process.exit(3)"), ("kill", "SIGKILL")] {
        let engine = env.build_engine();
        engine.load(&plugin, Trust::Only(Grants::none().write(env.path("workspace")))).await.unwrap();
        for later in [false, true] {
            let error = engine.call_tool("quit", json!({"how": how, "later": later})).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Crashed, "{error}");
            assert!(error.to_string().contains(expected_message), "{error}");
            engine.call_tool("ping", json!({})).await.unwrap();
            assert!(!env.path("workspace/after").exists(), "{how}, later: {later}");
        }
    }
}

async fn kill_and_chdir_affect_no_other_process_or_plugin(env: TestEnv) {
    env.write_file("workspace/inner/file", "inside");
    let setup = "const fs = await import('node:fs');
        const code = (action) => { try { action(); } catch (error) { return error.code; } };
        tool('cwd', () => ({ resultObject: { cwd: process.cwd() } }));
        tool('try', ({ pid }) => ({ resultObject: { seen: [
          code(() => process.kill(pid)), code(() => process.chdir('inner/file')),
          code(() => process.chdir('inner')), fs.readFileSync('file', 'utf8')] } }));";
    let engine = env.build_engine();
    for id in ["one", "two"] {
        let grants = Grants::none().read(env.path("workspace"));
        engine.load(env.write_plugin(id, setup), Trust::Only(grants)).await.unwrap();
    }
    let mut unrelated_process =
        tokio::process::Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
    let result =
        engine.call_tool("one-try", json!({"pid": unrelated_process.id()})).await.unwrap().data.unwrap();
    assert_eq!(result["seen"], json!(["ESRCH", "ENOTDIR", null, "inside"]));
    assert!(unrelated_process.try_wait().unwrap().is_none());
    let other = engine.call_tool("two-cwd", json!({})).await.unwrap().data.unwrap();
    assert_eq!(other["cwd"], json!(env.path("workspace")));
}

async fn output_goes_to_the_log_by_lines(env: TestEnv) {
    let plugin = env.write_plugin(
        "loud",
        "const cp = await import('node:child_process');
         tool('write', () => {
           for (const byte of Buffer.from('caf\\u00e9 one\\r\\ntwo\\n')) process.stdout.write(Uint8Array.of(byte));
           cp.spawnSync('echo', ['inherited'], { stdio: 'inherit' });
           process.stderr.write('unfinished');
           return 'done';
         });",
    );
    let request = json!({"tool": "write", "input": {}});
    let (replies, log) = send_requests(env.create_command("run").arg("--allow-exec").arg(plugin), &[request]);
    assert_eq!(replies[0]["text"], "done");
    for line in ["café one", "two", "inherited", "unfinished"] {
        assert!(
            log.lines().any(|logged| logged.starts_with("[loud]") && logged.ends_with(line)),
            "{line}: {log}"
        );
    }
}

async fn listeners_handle_uncaught_errors(env: TestEnv) {
    let plugin = env.write_plugin(
        "careful",
        "const waitForEvent = (name, trigger) => new Promise((received) => { process.once(name, received); trigger(); });
         tool('fail', async () => ({ resultObject: { received: [
           await waitForEvent('uncaughtException', () => setTimeout(() => { throw 'thrown'; })),
           await waitForEvent('unhandledRejection', () => Promise.reject('rejected')),
           await waitForEvent('uncaughtException', () => Promise.reject('passed on'))] } }));
         tool('unheard', () => new Promise(() => Promise.reject('alone')));",
    );
    let engine = env.build_engine();
    engine.load(plugin, Trust::Declared).await.unwrap();
    let result = engine.call_tool("fail", json!({})).await.unwrap().data.unwrap();
    assert_eq!(result["received"], json!(["thrown", "rejected", "passed on"]));
    assert_eq!(engine.call_tool("unheard", json!({})).await.unwrap_err().kind(), ErrorKind::Crashed);
}
