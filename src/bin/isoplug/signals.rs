//! Handles `SIGTERM` and Ctrl-C on a thread of its own, as the main thread may be blocked writing to stdout.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use isoplug::{CancellationToken, Engine};
use parking_lot::Mutex;

/// How long the main thread has to start the shutdown, before the signal thread does.
const SHUTDOWN_DELAY: Duration = Duration::from_millis(500);
/// How long the main thread has to exit after the shutdown, before the signal thread does.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

static STOP: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
static ABORT: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
static STOPS_GRACEFULLY: AtomicBool = AtomicBool::new(false);
static ENGINE: Mutex<Option<Engine>> = Mutex::new(None);

/// Installs the handlers, unless an earlier call has. A signal then shuts down `engine` before the process
/// exits.
pub fn register_engine(engine: &Engine) -> io::Result<()> {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    *ENGINE.lock() = Some(engine.clone());
    if IS_INSTALLED.swap(true, Relaxed) {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signals = {
        let _context = runtime.enter();
        SignalListener::new()?
    };
    std::thread::Builder::new()
        .name("isoplug-signals".into())
        .spawn(move || runtime.block_on(handle_signals(signals)))?;
    Ok(())
}

pub fn unregister_engine() {
    ENGINE.lock().take();
}

/// After this call, the first signal only cancels the returned token, and a second aborts the command.
#[cfg(any(feature = "mcp", feature = "views"))]
pub fn enable_graceful_stop() -> CancellationToken {
    STOPS_GRACEFULLY.store(true, Relaxed);
    STOP.child_token()
}

pub async fn wait_for_abort() {
    ABORT.cancelled().await;
}

pub fn has_received_signal() -> bool {
    STOP.is_cancelled()
}

async fn handle_signals(mut signals: SignalListener) {
    signals.receive().await;
    STOP.cancel();
    if STOPS_GRACEFULLY.load(Relaxed) {
        signals.receive().await;
    }
    ABORT.cancel();
    tokio::time::sleep(SHUTDOWN_DELAY).await;
    let engine = ENGINE.lock().clone();
    if let Some(engine) = engine {
        engine.shutdown().await;
    }
    tokio::time::sleep(EXIT_TIMEOUT).await;
    std::process::exit(1);
}

#[cfg(unix)]
struct SignalListener([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl SignalListener {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn receive(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct SignalListener(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl SignalListener {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn receive(&mut self) {
        self.0.recv().await;
    }
}
