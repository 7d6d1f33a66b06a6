//! Process isolation: the worker process and its termination.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use isoplug::{ErrorKind, Isolation, Worker};

use super::*;
use crate::support::{Mode, wait_until};

/// An `isoplug run` with one plugin, which runs in the process with the id `worker`.
struct Host {
    process: Child,
    replies: BufReader<ChildStdout>,
    worker: i32,
    _env: TestEnv,
}

impl Host {
    fn start() -> Self {
        let env = TestEnv::new(Mode::Process);
        let mut command = env.create_command("run");
        command.args(["--memory=16", "--timeout=60"]).arg(env.write_plugin("faulty", EVALUATOR));
        command.env("HOST_SECRET", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut host = Self { process, replies, worker: 0, _env: env };
        host.send_request(&create_eval_request("1"));
        let parent = format!("\nPPid:\t{}\n", host.process.id());
        let ids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        host.worker = ids.into_iter().find(|&id| read_proc_file(id, "status").contains(&parent)).unwrap();
        host
    }

    fn send_request(&mut self, request: &Value) -> Value {
        writeln!(self.process.stdin.as_ref().unwrap(), "{request}").unwrap();
        serde_json::from_str(&(&mut self.replies).lines().next().unwrap().unwrap()).unwrap()
    }

    fn signal_worker(&self, signal: i32) {
        // SAFETY: takes plain integers.
        assert_eq!(unsafe { libc::kill(self.worker, signal) }, 0);
    }

    async fn wait_for_worker_exit(&self) {
        let is_alive = |status: String| !status.is_empty() && !status.contains("State:\tZ");
        wait_until(async || !is_alive(read_proc_file(self.worker, "status"))).await;
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

fn read_proc_file(process: i32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default()
}

/// Creates a request whose first reply line is a progress update, sent just before `code` runs.
fn create_progress_request(code: &str) -> Value {
    json!({"tool": "faulty-eval", "progress": true, "input": {"code": format!("result.attachResult(''); {code}")}})
}

#[tokio::test]
async fn a_busy_worker_dies_with_a_killed_host() {
    let mut host = Host::start();
    host.send_request(&create_progress_request("for (;;);"));
    host.process.kill().unwrap();
    host.wait_for_worker_exit().await;
}

#[tokio::test]
async fn an_unload_ends_the_worker() {
    let mut host = Host::start();
    assert_eq!(host.send_request(&json!({"unload": "faulty"}))["status"], "ok");
    assert_eq!(read_proc_file(host.worker, "status"), "");
}

#[tokio::test]
async fn a_worker_that_is_killed_is_replaced() {
    let mut host = Host::start();
    host.send_request(&create_progress_request(NEVER));
    host.signal_worker(libc::SIGKILL);
    let failure = host.send_request(&create_eval_request("1"));
    assert_eq!(failure["error"]["code"], "crashed", "{failure}");
    assert_eq!(host.send_request(&create_eval_request("1"))["text"], "1");
}

#[tokio::test]
async fn a_worker_that_freezes_is_killed() {
    use std::os::unix::fs::PermissionsExt;

    let fixture = FaultFixture::new(TestEnv::new(Mode::Thread)).await;
    let script = format!("#!/bin/sh\necho isoplug worker {}\nexec sleep 600\n", env!("CARGO_PKG_VERSION"));
    let program = fixture.env.write_file("frozen-worker", script);
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let load = fixture.create_load("faulty", "").isolation(Isolation::Process(Worker::at(program)));
    let load = load.limits(create_limits(|limits| limits.activation = SHORT_TIMEOUT / 10));
    let error = with_timeout(fixture.engine.load_with(load)).await.unwrap_err();
    assert!(error.message().contains("the worker process froze"), "{error}");
    fixture.assert_neighbour_survived().await;
}

#[tokio::test]
async fn the_kernel_caps_what_the_engine_cannot_count() {
    let mut host = Host::start();
    assert!(!read_proc_file(host.worker, "environ").contains("HOST_SECRET"));
    // V8 copies each string that a getter returns into memory that the engine does not meter. The last getter
    // runs only if all 600 MB were allocated.
    let clone = "const text = 'x'.repeat(1e6);
        const copies = Array.from({ length: 600 }, () => ({ get text() { return text } }));
        structuredClone([copies, { get last() { throw new Error('granted') } }])";
    let reply = host.send_request(&create_eval_request(clone));
    assert!(reply["error"]["message"].as_str().unwrap().contains("out of memory"), "{reply}");
    assert_eq!(host.send_request(&create_eval_request("1"))["text"], "1");
}

#[tokio::test]
async fn invalid_worker_program_is_named_in_the_error() {
    let fixture = FaultFixture::new(TestEnv::new(Mode::Thread)).await;
    for (program, expected_message) in
        [("/no/such/worker", "No such file"), ("true", "did not answer as an isoplug worker")]
    {
        let load = fixture.create_load("faulty", "").isolation(Isolation::Process(Worker::at(program)));
        let error = fixture.engine.load_with(load).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io);
        assert!(error.message().contains(program) && error.message().contains(expected_message), "{error}");
    }
    fixture.assert_neighbour_survived().await;
}
