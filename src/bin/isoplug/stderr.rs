//! Writes to stderr, such that a stalled reader blocks neither requests nor the exit.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

/// Further lines are dropped while this many are queued.
const MAX_QUEUED_LINES: usize = 4096;
/// Timeout of a wait whose only purpose is to keep the output in order.
pub const ORDERING_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_CAPTURED_BYTES: usize = 32 << 20;

/// While this is `Some`, output is appended here and not written to stderr.
static CAPTURED: Mutex<Option<String>> = Mutex::new(None);
static QUEUE: OnceLock<mpsc::Sender<(String, mpsc::Sender<()>)>> = OnceLock::new();
static QUEUED_LINE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Writes `line`, and blocks without a timeout. Call it only on a dedicated thread.
pub fn write_blocking(line: &str) {
    if let Some(captured) = &mut *CAPTURED.lock() {
        if captured.len() < MAX_CAPTURED_BYTES {
            captured.extend(anstream::adapter::strip_str(line));
            if captured.len() >= MAX_CAPTURED_BYTES {
                *captured += &format!("warning: the log is truncated at {MAX_CAPTURED_BYTES} bytes\n");
            }
        }
        return;
    }
    // A single write keeps lines from interleaving. An error on stderr cannot be reported.
    let mut stream = anstream::AutoStream::new(Vec::new(), anstream::AutoStream::choice(&io::stderr()));
    let _ = stream.write_all(line.as_bytes()).and_then(|()| io::stderr().write_all(&stream.into_inner()));
}

/// Queues `line` after the plugins' pending output. Waits briefly for the write only if the queue was empty.
pub fn write_line(line: String) {
    match QUEUED_LINE_COUNT.load(SeqCst) {
        0 => _ = enqueue_line(line).recv_timeout(2 * ORDERING_TIMEOUT),
        1..MAX_QUEUED_LINES => _ = enqueue_line(line),
        _ => {}
    }
}

/// Waits until all output is written, or until the reader has made no progress for `stall_timeout`.
pub fn flush(stall_timeout: Duration) {
    if !isoplug::flush_logs(stall_timeout) {
        return;
    }
    while let line_count @ 1.. = QUEUED_LINE_COUNT.load(SeqCst) {
        let is_written = enqueue_line(String::new()).recv_timeout(stall_timeout).is_ok();
        if is_written || QUEUED_LINE_COUNT.load(SeqCst) > line_count {
            return;
        }
    }
}

/// Awaits `future`, and returns its output with the text that it would have written to stderr.
pub async fn capture_output<T>(future: impl Future<Output = T>) -> (T, String) {
    *CAPTURED.lock() = Some(String::new());
    let result = future.await;
    flush(Duration::from_secs(5));
    (result, CAPTURED.lock().take().unwrap_or_default())
}

/// The returned receiver gets a message once `line` is written.
fn enqueue_line(line: String) -> mpsc::Receiver<()> {
    let queue = QUEUE.get_or_init(|| {
        let (queue, lines) = mpsc::channel::<(String, mpsc::Sender<()>)>();
        let _ = std::thread::Builder::new().name("isoplug-stderr".into()).spawn(move || {
            for (line, written) in lines {
                isoplug::flush_logs(ORDERING_TIMEOUT);
                write_blocking(&line);
                QUEUED_LINE_COUNT.fetch_sub(1, SeqCst);
                let _ = written.send(());
            }
        });
        queue
    });
    let (written, confirmation) = mpsc::channel();
    QUEUED_LINE_COUNT.fetch_add(1, SeqCst);
    if let Err(mpsc::SendError((line, _))) = queue.send((line, written)) {
        // The writer thread could not be spawned, and `line` may be the report of that thread shortage.
        write_blocking(&line);
        QUEUED_LINE_COUNT.fetch_sub(1, SeqCst);
    }
    confirmation
}
