//! A plugin's output goes only to the log, tagged, escaped and rate-limited.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use isoplug::ErrorKind;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::*;
use crate::support::{Mode, in_both_modes};

in_both_modes!(
    output_is_tagged_and_escaped,
    a_flood_is_dropped,
    each_line_of_a_record_counts_towards_the_rate_limit,
    a_blocked_subscriber_delays_nothing_and_loses_nothing,
    a_subscriber_that_panics_crashes_nothing,
    a_panic_in_an_op_crashes_only_the_plugin
);

async fn output_is_tagged_and_escaped(env: TestEnv) {
    let print = create_eval_request(r#"console.log('{"status":"ok"}\x1b[2J\n[neighbour] forged')"#);
    let (replies, log) = run_beside_neighbour(&env, &[], &[print]);
    assert_eq!(replies.len(), 1, "nothing but replies is on stdout");
    assert!(log.contains(r#"[faulty] {"status":"ok"}\u{1b}[2J"#), "{log}");
    assert!(log.contains("forged") && !log.contains("\n[neighbour]"), "{log}");
}

async fn a_flood_is_dropped(env: TestEnv) {
    let flood = create_eval_request(
        "const start = Date.now(); for (let n = 0; n < 2e4; n++) console.log(n); Date.now() - start",
    );
    let (replies, log) = run_beside_neighbour(&env, &[], &[flood]);
    let seconds = replies[0]["text"].as_str().unwrap().parse::<usize>().unwrap() / 1000 + 3;
    assert!(log.lines().count() <= seconds * 1001, "{} lines", log.lines().count());
    assert!(log.contains("the rest are dropped"));
}

async fn each_line_of_a_record_counts_towards_the_rate_limit(env: TestEnv) {
    let flood = create_eval_request(
        r"const start = Date.now(); for (let n = 0; n < 20; n++) console.log('x\n'.repeat(8000)); Date.now() - start",
    );
    let (replies, log) = run_beside_neighbour(&env, &[], &[flood]);
    let seconds = replies[0]["text"].as_str().unwrap().parse::<usize>().unwrap() / 1000 + 3;
    let log_file = std::fs::read_to_string(env.path("home/logs/faulty.log")).unwrap();
    for text in [log, log_file] {
        assert!((1000..=seconds * 1001).contains(&text.lines().count()), "{} lines", text.lines().count());
        assert!(text.contains("the rest are dropped"));
    }
}

/// Installs a process-wide `tracing` subscriber that runs `action` for each `console.log`.
fn install_console_subscriber(action: fn()) {
    struct OnInfo(fn());
    impl<S: tracing::Subscriber> Layer<S> for OnInfo {
        fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
            let record = event.metadata();
            if (record.target(), *record.level()) == ("isoplug::plugin", tracing::Level::INFO) {
                self.0();
            }
        }
    }
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(OnInfo(action))).unwrap();
}

async fn a_blocked_subscriber_delays_nothing_and_loses_nothing(env: TestEnv) {
    static GATE: std::sync::OnceLock<()> = std::sync::OnceLock::new();
    static RECORD_COUNT: Mutex<usize> = Mutex::new(0);
    if let Some(output) = rerun_in_child_process() {
        return assert_passed(&output);
    }
    install_console_subscriber(|| {
        GATE.wait();
        *RECORD_COUNT.lock().unwrap() += 1;
    });
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |_| {}).await;
    assert_eq!(fixture.eval("faulty", "for (let n = 0; n < 50; n++) console.log(n); 1").await.unwrap(), "1");
    with_timeout(fixture.engine.reload("faulty")).await.unwrap();
    assert!(fixture.engine.log_file("faulty").tail().unwrap().ends_with("info 49\n"));
    fixture.assert_neighbour_survived().await;

    assert!(!isoplug::flush_logs(Duration::from_millis(10)));
    GATE.set(()).unwrap();
    assert!(isoplug::flush_logs(LONG_TIMEOUT));
    assert_eq!(*RECORD_COUNT.lock().unwrap(), 50);
}

async fn a_subscriber_that_panics_crashes_nothing(env: TestEnv) {
    if let Some(output) = rerun_in_child_process() {
        return assert_passed(&output);
    }
    install_console_subscriber(|| panic!("the subscriber is broken"));
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |_| {}).await;
    assert_eq!(fixture.eval("faulty", "console.log('one'); console.log('two'); 1").await.unwrap(), "1");
    assert!(isoplug::flush_logs(LONG_TIMEOUT));
    assert_eq!(fixture.get_status("faulty"), (State::Active, 0));
    fixture.assert_neighbour_survived().await;
}

const DENIED_READ: &str = "import('node:fs').then((fs) => fs.readFileSync('ungranted.txt'))";

/// Evaluates `DENIED_READ`, with `action` run inside the op: its `Denied` event wakes a subscriber there.
async fn run_inside_op(fixture: &FaultFixture, scope: &Scope, action: fn()) -> Result<String> {
    struct ActionWaker(fn());
    impl Wake for ActionWaker {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    fixture.eval("faulty", "import('node:fs').then(() => 1)").await.unwrap();
    let (mut events, waker) = (fixture.engine.events(), Waker::from(Arc::new(ActionWaker(action))));
    let mut next_event = pin!(events.next());
    assert!(next_event.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
    eval(scope, "faulty", DENIED_READ).await
}

#[tokio::test]
async fn thread_blocked_in_an_op_is_abandoned() {
    if let Some(output) = rerun_in_child_process() {
        return assert_passed(&output);
    }
    let fixture = FaultFixture::new(TestEnv::new(Mode::Thread)).await;
    fixture.load_plugin("faulty", "", |_| {}).await;
    // The sleep is the test's input: it blocks the isolate's thread past the call's timeout.
    let error =
        run_inside_op(&fixture, &fixture.with_short_timeout(), || std::thread::sleep(LONG_TIMEOUT * 10))
            .await
            .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_eq!(fixture.eval("faulty", "1").await.unwrap_err().kind(), ErrorKind::Quarantined);
    fixture.assert_neighbour_survived().await;
}

async fn a_panic_in_an_op_crashes_only_the_plugin(env: TestEnv) {
    if let Some(output) = rerun_in_child_process() {
        return assert_passed(&output);
    }
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |_| {}).await;
    let error = run_inside_op(&fixture, &fixture.engine, || panic!("the waker is broken")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Crashed && error.message().contains("panicked"), "{error}");
    assert_eq!(fixture.eval("faulty", "1").await.unwrap(), "1");
    fixture.assert_neighbour_survived().await;
}
