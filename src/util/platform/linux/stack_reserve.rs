//! Keeps the end of a thread's stack inaccessible, so that a signal handler can extend the stack.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr;

/// A multiple of every page size.
const STEP_BYTES: usize = 64 << 10;
const RESERVE_BYTES: usize = 4 * STEP_BYTES;

thread_local! {
    /// The address and the length of the part that is still inaccessible.
    static RESERVE: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    static RESTORE_AT_EXIT: RestoreOnDrop = const { RestoreOnDrop };
}

/// The C library reuses the stack for another thread.
struct RestoreOnDrop;

impl Drop for RestoreOnDrop {
    fn drop(&mut self) {
        release(RESERVE_BYTES);
    }
}

/// Makes the last [`RESERVE_BYTES`] of the calling thread's stack inaccessible, if the stack is more than 8
/// times that size.
pub fn create() {
    let (mut start, mut size) = (ptr::null_mut(), 0);
    let mut attributes = MaybeUninit::uninit();
    // SAFETY: the attributes are initialised before use, and the pages are an unused part of the stack.
    let is_protected = unsafe {
        libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 && {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            size > 8 * RESERVE_BYTES && libc::mprotect(start, RESERVE_BYTES, libc::PROT_NONE) == 0
        }
    };
    if is_protected {
        RESERVE.set((start.expose_provenance(), RESERVE_BYTES));
        RESTORE_AT_EXIT.with(|_| ());
    }
}

/// Extends the calling thread's stack by one step, if any is left. A signal handler may call it.
pub fn extend_stack() -> bool {
    release(STEP_BYTES)
}

fn release(max_bytes: usize) -> bool {
    let (start, length) = RESERVE.get();
    let remaining = length.saturating_sub(max_bytes);
    RESERVE.set((start, remaining));
    let address = ptr::with_exposed_provenance_mut(start + remaining);
    // SAFETY: the pages belong to this thread's stack, and get back the protection that they had.
    length > 0
        && unsafe { libc::mprotect(address, length - remaining, libc::PROT_READ | libc::PROT_WRITE) } == 0
}
