//! Fatal V8 errors and code that V8 cannot interrupt. With thread isolation, each leaks a thread.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use isoplug::{ErrorKind, Isolation};

use super::*;
use crate::support::{Mode, in_both_modes, wait_until};

in_both_modes!(a_fatal_error_is_contained, code_that_ignores_termination_is_abandoned);

/// V8 raises a fatal signal here, because the array would exceed its maximum length.
const FATAL: &str = "'x'.repeat(2 ** 28).split('')";
/// V8 runs out of memory inside one built-in function.
const EXHAUSTING: &str = "JSON.parse('[' + '{},'.repeat(5e6) + '{}]')";
const UNSTOPPABLE: &str = "Array.prototype.lastIndexOf.call({ length: 2 ** 53 - 1 }, 1)";

/// With thread isolation the thread is leaked, so the plugin is quarantined. A worker process is replaced.
fn assert_state_after_fatal_fault(env: &TestEnv, next_reply: &Value) {
    match env.mode {
        Mode::Thread => assert_eq!(next_reply["error"]["code"], "quarantined", "{next_reply}"),
        Mode::Process => assert_eq!(next_reply["text"], "1", "{next_reply}"),
    }
}

async fn a_fatal_error_is_contained(env: TestEnv) {
    for code in [FATAL, EXHAUSTING] {
        let requests = [
            create_eval_request(code),
            create_eval_request("1"),
            json!({"reload": "faulty"}),
            create_eval_request("2"),
        ];
        let (replies, _) = run_beside_neighbour(&env, &["--memory=24"], &requests);
        let error_code = &replies[0]["error"]["code"];
        assert!(error_code == "crashed" || error_code == "out_of_memory", "{code}: {}", replies[0]);
        assert_state_after_fatal_fault(&env, &replies[1]);
        assert_eq!(replies[3]["text"], "2");
    }
    // Whether these are interrupted before V8 runs out of memory depends on the machine.
    for code in ["Array.from({ length: 2 ** 27 })", "new Array(2 ** 27).fill(0)"] {
        let (replies, _) = run_beside_neighbour(&env, &["--memory=16"], &[create_eval_request(code)]);
        assert_eq!(replies[0]["error"]["code"], "out_of_memory", "{code}: {}", replies[0]);
    }
}

async fn code_that_ignores_termination_is_abandoned(env: TestEnv) {
    if let Some(output) = rerun_in_child_process() {
        return assert_passed(&output);
    }
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |_| {}).await;
    assert_eq!(
        eval(&fixture.with_short_timeout(), "faulty", UNSTOPPABLE).await.unwrap_err().kind(),
        ErrorKind::Timeout
    );
    let next = fixture
        .eval("faulty", "1")
        .await
        .map_or_else(|error| json!({"error": error}), |text| json!({"text": text}));
    assert_state_after_fatal_fault(&fixture.env, &next);

    let is_running = |thread: std::io::Result<std::fs::DirEntry>| {
        let status = std::fs::read_to_string(thread.unwrap().path().join("stat")).unwrap_or_default();
        status.contains("(isoplug-plugin) R")
    };
    wait_until(async || !std::fs::read_dir("/proc/self/task").unwrap().any(is_running)).await;
    fixture.assert_neighbour_survived().await;
}

#[tokio::test]
async fn plugin_gets_no_thread_after_leaking_the_maximum() {
    if let Some(output) = rerun_in_child_process() {
        return assert_passed(&output);
    }
    let fixture = FaultFixture::new(TestEnv::new(Mode::Thread)).await;
    let load = fixture.create_load("faulty", "").limits(create_limits(|_| {}).with_memory_mib(8));
    fixture.engine.load_with(load.clone()).await.unwrap();
    let leak_thread = async |scope: &Scope| {
        eval(scope, "faulty", "JSON.parse('[' + '{},'.repeat(2e6) + '{}]')").await.unwrap_err();
        eval(scope, "faulty", "1").await
    };
    for leak_count in 1..=8 {
        assert_eq!(leak_thread(&fixture.engine).await.unwrap_err().kind(), ErrorKind::Quarantined);
        assert_eq!(fixture.engine.reload("faulty").await.is_ok(), leak_count < 8);
    }
    fixture.load_plugin("unrelated", "", |_| {}).await;
    let other_scope = fixture.engine.scope("other");
    other_scope.load_with(load.clone()).await.unwrap();
    assert_eq!(eval(&other_scope, "faulty", "1").await.unwrap(), "1");

    let Isolation::Process(worker) = Mode::Process.isolation() else { unreachable!() };
    let with_fallback = fixture.env.builder().fallback_worker(worker).build().unwrap();
    with_fallback.load_with(load).await.unwrap();
    assert_eq!(leak_thread(&with_fallback).await.unwrap(), "1");
    with_fallback.shutdown().await;
    fixture.assert_neighbour_survived().await;
}

#[tokio::test]
async fn without_the_handlers_a_fatal_error_ends_the_host() {
    if let Some(output) = rerun_in_child_process() {
        let fatal = [libc::SIGTRAP, libc::SIGILL, libc::SIGABRT].map(Some);
        return assert!(fatal.contains(&output.status.signal()), "{}", output.status);
    }
    // SAFETY: takes plain integers. It keeps the crash from writing a core file.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
    let env = TestEnv::new(Mode::Thread);
    let fixture = FaultFixture::with(env.builder().contain_signals(false).code_cache_limit(0), env).await;
    fixture.load_plugin("faulty", "", |_| {}).await;
    // The process crashes before it drops `env`.
    std::fs::remove_dir_all(fixture.env.path("")).unwrap();
    fixture.eval("faulty", FATAL).await.unwrap_err();
}

#[tokio::test]
async fn the_hosts_own_signals_reach_its_handlers() {
    static HANDLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn handle_signal(_: libc::c_int) {
        HANDLED.store(true, SeqCst);
    }
    if let Some(output) = rerun_in_child_process() {
        return assert_passed(&output);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe {
        libc::signal(libc::SIGTRAP, handle_signal as *const () as usize);
        libc::signal(libc::SIGILL, libc::SIG_IGN);
    }
    let fixture = FaultFixture::new(TestEnv::new(Mode::Thread)).await;
    fixture.load_plugin("faulty", "", |_| {}).await;
    fixture.eval("faulty", FATAL).await.unwrap_err();
    assert!(!HANDLED.load(SeqCst));
    // SAFETY: one signal is handled and the other ignored.
    assert_eq!(unsafe { [libc::raise(libc::SIGTRAP), libc::raise(libc::SIGILL)] }, [0, 0]);
    assert!(HANDLED.load(SeqCst));
    fixture.assert_neighbour_survived().await;
}

#[tokio::test]
async fn repeated_analyses_leak_a_bounded_number_of_threads() {
    if let Some(output) = rerun_in_child_process() {
        return assert_passed(&output);
    }
    let fixture = FaultFixture::new(TestEnv::new(Mode::Thread)).await;
    for index in 0..10 {
        let path = fixture
            .env
            .write_file(&format!("nested{index}.mjs"), format!("export default {}", "[".repeat(100_000)));
        let validation = with_timeout(fixture.engine.validate(path)).await;
        let expected = if index < 8 { "nested too deeply" } else { "lost 8 threads" };
        assert!(
            validation.findings.iter().any(|finding| finding.message.contains(expected)),
            "{validation:?}"
        );
    }
    fixture.load_plugin("unrelated", "", |_| {}).await;
    fixture.assert_neighbour_survived().await;
}

#[cfg(target_arch = "x86_64")]
#[tokio::test]
async fn a_stack_overflow_inside_malloc_leaves_the_allocator_unlocked() {
    use std::hint::black_box;
    use std::sync::{Arc, Mutex};
    use std::task::{Context, Wake, Waker};

    /// Memory of the isolate thread's arena, too large for a thread cache: freeing it takes the lock.
    static ALLOCATION: Mutex<Vec<u8>> = Mutex::new(Vec::new());

    fn allocate_recursively() {
        // SAFETY: frees what it has just allocated.
        unsafe { libc::free(black_box(libc::malloc(50_000))) };
        black_box(allocate_recursively as fn())();
        black_box(());
    }

    /// A call's progress wakes its caller from the plugin's own thread.
    struct OverflowingWaker(Waker);
    impl Wake for OverflowingWaker {
        fn wake(self: Arc<Self>) {
            if std::thread::current().name() == Some("isoplug-plugin") {
                *ALLOCATION.lock().unwrap() = vec![1; 50_000];
                allocate_recursively();
            }
            self.0.wake_by_ref();
        }
    }

    if let Some(output) = rerun_in_child_process() {
        return assert_passed(&output);
    }
    let fixture = FaultFixture::new(TestEnv::new(Mode::Thread)).await;
    fixture.load_plugin("faulty", "", |_| {}).await;
    let scope = fixture.engine.with(CallContext::new().on_progress(|_| {}));
    let mut call = std::pin::pin!(eval(
        &scope,
        "faulty",
        "new Promise(() => setInterval(() => result.attachResult('x'), 10))"
    ));
    let call = std::future::poll_fn(|context| {
        let waker = Waker::from(Arc::new(OverflowingWaker(context.waker().clone())));
        call.as_mut().poll(&mut Context::from_waker(&waker))
    });
    let error = with_timeout(call).await.unwrap_err();
    assert!(error.message().contains("nested too deeply"), "{error}");
    with_timeout(tokio::task::spawn_blocking(|| drop(std::mem::take(&mut *ALLOCATION.lock().unwrap()))))
        .await
        .unwrap();
    fixture.assert_neighbour_survived().await;
}
