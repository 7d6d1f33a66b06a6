use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::support::{TestEnv, in_both_modes, with_timeout};

in_both_modes!(save_reloads_and_an_error_keeps_the_last_version, plugin_directory_is_watched);

/// A running `isoplug dev --json`.
pub struct DevProcess {
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// Messages that were read but did not match a predicate yet.
    pub unread: Vec<Value>,
}

impl DevProcess {
    pub fn start(env: &TestEnv, plugin: &Path, flags: &[&str]) -> Self {
        let mut command = Command::from(env.create_command("dev"));
        command.arg("--json").arg(plugin).args(flags).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command
            .stderr(fs::File::create(env.path("dev.log")).unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child, unread: Vec::new() }
    }

    pub async fn wait_for_message(&mut self, predicate: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(index) = self.unread.iter().position(&predicate) {
                return self.unread.remove(index);
            }
            let line = with_timeout(self.lines.next_line()).await;
            let line = line.unwrap().expect("`isoplug dev` closed its stdout");
            // The test harness shows this output if the test fails.
            println!("{line}");
            self.unread.push(line.parse().unwrap());
        }
    }

    pub async fn wait_for_event(&mut self, name: &str) -> Value {
        self.wait_for_message(|line| line["dev"] == name).await
    }

    pub async fn send(&mut self, request: Value) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes()).await.unwrap();
    }

    pub async fn send_request(&mut self, request: Value) -> Value {
        self.send(request).await;
        self.wait_for_message(|line| line["status"].is_string()).await
    }

    /// Waits for reloads until `tool` returns `text`. One save can cause several reloads, and only the last
    /// is sure to see every change.
    async fn wait_for_reload_result(&mut self, tool: &str, text: &str) {
        self.wait_for_event("reloaded").await;
        while self.send_request(json!({"tool": tool})).await["text"] != text {
            self.wait_for_event("reloaded").await;
        }
    }

    /// Sends `SIGINT`, and returns the exit code.
    #[cfg(unix)]
    pub async fn interrupt(mut self) -> Option<i32> {
        // SAFETY: `kill` takes no pointer, and the child has not been reaped.
        unsafe { libc::kill(self.child.id().unwrap() as _, libc::SIGINT) };
        with_timeout(self.child.wait()).await.unwrap().code()
    }
}

async fn save_reloads_and_an_error_keeps_the_last_version(env: TestEnv) {
    let create_entry = |import: &str| {
        format!(
            "import word from '{import}'; console.log('starting with', word);
             export default {{ id: 'demo', setup(ctx) {{ ctx.tools.register(
               {{ name: 'say', description: 'd', parameters: {{ type: 'object' }}, execute: () => word }}); }} }};"
        )
    };
    let save = |file: &str, word: &str| env.write_file(file, format!("export default '{word}';"));
    env.write_file("demo/index.mjs", create_entry("./word.mjs"));
    let mut dev = DevProcess::start(&env, &env.path("demo"), &[]);
    assert_eq!(dev.wait_for_event("loaded").await["state"], "failed");

    save("demo/word.mjs", "one");
    dev.wait_for_reload_result("say", "one").await;
    fs::rename(save("demo/.word.tmp", "renamed"), env.path("demo/word.mjs")).unwrap();
    dev.wait_for_reload_result("say", "renamed").await;

    env.write_file("demo/.word.tmp", "\nexport default (;");
    fs::rename(env.path("demo/.word.tmp"), env.path("demo/word.mjs")).unwrap();
    let failed = dev.wait_for_message(|line| line["error"].to_string().contains("word.mjs:2:")).await;
    assert_eq!(failed["state"], "active");
    assert_eq!(dev.send_request(json!({"tool": "say"})).await["text"], "renamed");

    save("demo/new/deep/word.mjs", "deep");
    env.write_file("demo/index.mjs", create_entry("./new/deep/word.mjs"));
    dev.wait_for_reload_result("say", "deep").await;
    save("demo/new/deep/word.mjs", "deeper");
    dev.wait_for_reload_result("say", "deeper").await;

    // Deletes and recreates the directory, as a build tool does.
    fs::remove_dir_all(env.path("demo")).unwrap();
    env.write_file("demo/index.mjs", create_entry("./word.mjs"));
    save("demo/word.mjs", "rebuilt");
    dev.wait_for_reload_result("say", "rebuilt").await;
    save("demo/word.mjs", "last");
    dev.wait_for_reload_result("say", "last").await;

    assert!(fs::read_to_string(env.path("dev.log")).unwrap().contains("[demo] starting with last"));
    #[cfg(unix)]
    assert_eq!(dev.interrupt().await, Some(0));
}

async fn plugin_directory_is_watched(env: TestEnv) {
    env.write_file(
        "plugins/still/index.mjs",
        "export default { id: 'still', setup() { console.log('up'); } };",
    );
    env.write_file("plugins/still/node_modules/dep/index.js", "");
    let home = format!("--home={}", env.path("plugins/still/home").display());
    let mut dev = DevProcess::start(&env, &env.path("plugins"), &[&home]);
    // `isoplug dev` keeps running after its stdin closes.
    drop(dev.child.stdin.take());
    dev.wait_for_event("loaded").await;

    for ignored_file in ["node_modules/dep/index.js", ".index.mjs.swp", "index.mjs~"] {
        env.write_file(&format!("plugins/still/{ignored_file}"), "changed");
    }
    let late = env.write_plugin("late", "");
    dev.wait_for_message(|line| line["plugin"] == "late" && line["state"] == "active").await;
    fs::remove_file(late).unwrap();
    assert_eq!(dev.wait_for_event("unloaded").await["plugin"], "late");
    assert!(dev.unread.iter().all(|line| line["plugin"] != "still"), "{:?}", dev.unread);
}
