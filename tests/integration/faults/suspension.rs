//! A plugin survives while its host, its worker or both are stopped or starved of CPU.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use super::timing::create_guard;
use super::*;
use crate::support::{Mode, in_both_modes};

in_both_modes!(stopped_host_terminates_no_plugin, cpu_starved_plugin_is_not_terminated);

/// An `isoplug run` with the plugin `faulty`, whose hook logs a line and then works for a moment.
struct HostProcess {
    child: Child,
    replies: Lines<BufReader<ChildStdout>>,
    log: Lines<BufReader<std::process::ChildStderr>>,
}

impl HostProcess {
    fn spawn(env: &TestEnv, hook_body: &str) -> Self {
        let guard = create_guard(&format!("console.error('hook started'); {hook_body}"));
        let mut command = env.create_command("run");
        command.arg("--timeout=2").arg(env.write_plugin("faulty", &format!("{EVALUATOR} {guard}")));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap()).lines();
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut host = Self { child, replies, log };
        host.send(&create_eval_request("globalThis.state = 'kept'"));
        assert_eq!(host.receive()["text"], "kept");
        host
    }

    fn send(&self, request: &Value) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{request}").unwrap();
    }

    fn receive(&mut self) -> Value {
        serde_json::from_str(&self.replies.next().unwrap().unwrap()).unwrap()
    }

    fn start_hook(&mut self) {
        self.send(&json!({"hook": "chat.headers"}));
        assert!(self.log.any(|line| line.unwrap().contains("hook started")));
    }

    fn assert_hook_ran_and_state_is_kept(&mut self) {
        let reply = self.receive();
        assert_eq!(reply["output"]["headers"]["guard"], "ran", "{reply}");
        self.send(&create_eval_request("state"));
        assert_eq!(self.receive()["text"], "kept");
    }

    fn list_worker_ids(&self) -> Vec<i32> {
        let parent = format!("\nPPid:\t{}\n", self.child.id());
        let is_child = |id: &i32| {
            fs::read_to_string(format!("/proc/{id}/status")).is_ok_and(|status| status.contains(&parent))
        };
        let entries = fs::read_dir("/proc").unwrap();
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).filter(is_child).collect()
    }

    fn list_process_ids(&self) -> Vec<i32> {
        [vec![self.child.id() as i32], self.list_worker_ids()].concat()
    }
}

impl Drop for HostProcess {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn stop_processes(process_ids: &[i32], duration: Duration) {
    let send_signal = |signal| {
        for &id in process_ids {
            // SAFETY: takes plain integers.
            assert_eq!(unsafe { libc::kill(id, signal) }, 0);
        }
    };
    send_signal(libc::SIGSTOP);
    // The sleep is the test's input: the time for which the processes are stopped.
    std::thread::sleep(duration);
    send_signal(libc::SIGCONT);
}

/// Work in many steps, so that some remain after `SIGCONT`. Each registration waits for the host.
const STEPS: &str = "for (let step = 0; step < 10; step++) { block(20); tool('padding', String, { description: 'x' }).dispose() }
    await new Promise((resolve) => setTimeout(resolve, 50))";

async fn stopped_host_terminates_no_plugin(env: TestEnv) {
    let mut host = HostProcess::spawn(&env, STEPS);
    let all = host.list_process_ids();
    for process_count in 1..=all.len() {
        host.start_hook();
        stop_processes(&all[..process_count], SHORT_TIMEOUT * 3);
        host.assert_hook_ran_and_state_is_kept();
    }
}

#[tokio::test]
async fn a_stopped_worker_is_not_replaced() {
    let env = TestEnv::new(Mode::Process);
    let mut host = HostProcess::spawn(&env, STEPS);
    let workers = host.list_worker_ids();
    host.start_hook();
    // Longer than the hook's timeout and the ping's together.
    stop_processes(&workers, SHORT_TIMEOUT * 8);
    host.assert_hook_ran_and_state_is_kept();
}

async fn cpu_starved_plugin_is_not_terminated(env: TestEnv) {
    // The hook spins for longer than its timeout, but on a small share of one CPU.
    let mut host = HostProcess::spawn(&env, "for (const end = Date.now() + 2600; Date.now() < end; );");
    let threads =
        host.list_process_ids().into_iter().flat_map(|id| fs::read_dir(format!("/proc/{id}/task")).unwrap());
    let is_isolate =
        |path: &PathBuf| fs::read_to_string(path.join("comm")).is_ok_and(|name| name == "isoplug-plugin\n");
    let isolate_threads = threads.map(|entry| entry.unwrap().path()).filter(is_isolate);
    let thread_ids: Vec<i32> =
        isolate_threads.map(|path| path.file_name().unwrap().to_str().unwrap().parse().unwrap()).collect();
    assert!(!thread_ids.is_empty());
    // SAFETY: all zeroes is an empty set, and the set is valid for each call.
    unsafe {
        let mut cpus: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cpus);
        for thread_id in thread_ids.into_iter().chain([0]) {
            assert_eq!(libc::sched_setaffinity(thread_id, size_of_val(&cpus), &cpus), 0);
        }
    }
    host.start_hook();
    let end = std::time::Instant::now() + Duration::from_millis(2600);
    while std::time::Instant::now() < end {
        std::hint::spin_loop();
    }
    host.assert_hook_ran_and_state_is_kept();
}
