//! Keeps a panic in an op from aborting the host.
//!
//! V8 calls ops through `extern "C"` functions, where an unwinding panic ends the process.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;

use tokio_util::sync::CancellationToken;

use crate::{OpError, OpResult};

type PanicHandler = Box<dyn Fn(&str)>;

thread_local! {
    static PANIC_HANDLER: RefCell<Option<PanicHandler>> = const { RefCell::new(None) };
    static TERMINATION: RefCell<Option<CancellationToken>> = const { RefCell::new(None) };
}

/// Sets the `handler` that receives the message of a panic in an op on this thread. It must terminate the
/// isolate.
pub fn set_panic_handler(handler: impl Fn(&str) + 'static) {
    PANIC_HANDLER.set(Some(Box::new(handler)));
}

/// Makes every op on this thread fail once `termination` is cancelled. deno_core finishes its event loop
/// iteration after a termination, so timers and microtasks that were due may still run, and must have no
/// effect.
pub fn disable_ops_after(termination: CancellationToken) {
    TERMINATION.set(Some(termination));
}

fn check_running() -> OpResult<()> {
    let is_terminated = TERMINATION
        .with_borrow(|termination| termination.as_ref().is_some_and(CancellationToken::is_cancelled));
    if is_terminated { Err(OpError::terminated()) } else { Ok(()) }
}

/// Runs the `body` of a synchronous op. Every synchronous op must use this.
pub fn run_op<T>(body: impl FnOnce() -> OpResult<T>) -> OpResult<T> {
    check_running()?;
    catch_panic(body).unwrap_or_else(create_panic_error)
}

/// Runs the body of an asynchronous op, whose first poll also happens inside V8's call.
pub async fn run_async_op<T>(body: impl Future<Output = OpResult<T>>) -> OpResult<T> {
    check_running()?;
    let mut body = std::pin::pin!(body);
    std::future::poll_fn(|cx| {
        catch_panic(|| body.as_mut().poll(cx)).unwrap_or_else(|| Poll::Ready(create_panic_error()))
    })
    .await
}

fn create_panic_error<T>() -> OpResult<T> {
    Err(OpError::new("ERR_INTERNAL_ASSERTION", "the engine panicked"))
}

/// Runs code that V8 has called, and returns `None` if it panicked.
pub fn catch_panic<T>(body: impl FnOnce() -> T) -> Option<T> {
    // State that the panic left inconsistent belongs to an isolate that never runs again.
    let result = catch_unwind(AssertUnwindSafe(body));
    if let Err(panic) = &result {
        PANIC_HANDLER.with_borrow(|handler| {
            if let Some(handler) = handler {
                handler(get_panic_message(&**panic));
            }
        });
    }
    result.ok()
}

/// Returns the message in the payload `panic`.
fn get_panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("no message")
}
