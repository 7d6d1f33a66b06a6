//! Parks an isolate's thread on a fatal signal, instead of terminating the process.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::{mem, ptr};

use super::stack_reserve;
use crate::util::platform::SignalCallbacks;

/// V8 aborts through the first three signals. A stack overflow raises the last.
const FATAL_SIGNALS: [c_int; 4] = [libc::SIGTRAP, libc::SIGILL, libc::SIGABRT, libc::SIGSEGV];

struct Handlers {
    callbacks: SignalCallbacks,
    /// The host's previous action for each of [`FATAL_SIGNALS`].
    previous: [libc::sigaction; FATAL_SIGNALS.len()],
    /// The address range of the C library's code.
    libc: Range<usize>,
    /// The address of the pointer that glibc sets before it aborts for a reason of its own, or zero.
    abort_message: usize,
}

static HANDLERS: OnceLock<Handlers> = OnceLock::new();

thread_local! {
    /// Roughly the address at which this isolate thread's stack ends.
    static STACK_END: Cell<usize> = const { Cell::new(0) };
    /// Set after a stack overflow inside the C library, until the thread has left it.
    static IS_LEAVING_LIBC: Cell<bool> = const { Cell::new(false) };
}

/// An isolate thread that can be frozen.
#[derive(Clone, Copy)]
pub struct ThreadId(libc::c_long);

impl ThreadId {
    /// Signals the thread to park permanently. It ignores the signal while it may hold the allocator's
    /// lock, so the caller must retry.
    pub fn freeze(self) {
        // SAFETY: takes plain integers. A thread that reuses the id ignores the signal.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), self.0, get_freeze_signal()) };
    }
}

fn get_freeze_signal() -> c_int {
    libc::SIGRTMAX() - 3
}

/// Makes a fatal signal on the calling isolate thread park that thread instead of ending the
/// process. Signals on other threads go to whatever handled them before. Only the `callbacks` of the
/// first call are used.
pub fn contain_signals(stack_size: usize, callbacks: SignalCallbacks) -> Option<ThreadId> {
    static INSTALL: std::sync::Once = std::sync::Once::new();
    INSTALL.call_once(|| install_handlers(callbacks));
    stack_reserve::create();
    let marker = 0u8;
    STACK_END.set((&raw const marker).addr().saturating_sub(stack_size));
    // SAFETY: the set is initialised before use, and the calls touch only this thread.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, get_freeze_signal());
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
        Some(ThreadId(libc::syscall(libc::SYS_gettid)))
    }
}

fn install_handlers(callbacks: SignalCallbacks) {
    let replace_action =
        |signal, handler: Option<extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>| {
            // SAFETY: all zeroes is a valid `sigaction`, and both pointers are valid or null.
            unsafe {
                let (mut action, mut previous): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
                action.sa_sigaction = handler.map_or(0, |handler| handler as usize);
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
                libc::sigaction(signal, handler.map_or(ptr::null(), |_| &action), &mut previous);
                previous
            }
        };
    HANDLERS.get_or_init(|| Handlers {
        callbacks,
        previous: FATAL_SIGNALS.map(|signal| replace_action(signal, None)),
        libc: find_mapping(libc::gettid as *const () as usize),
        // SAFETY: the name is a C string.
        abort_message: unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__abort_msg".as_ptr()) }
            .expose_provenance(),
    });
    for signal in FATAL_SIGNALS {
        replace_action(signal, Some(handle_fatal_signal));
    }
    replace_action(get_freeze_signal(), Some(handle_freeze_signal));
}

extern "C" fn handle_fatal_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(handlers) = HANDLERS.get() else { return };
    // SAFETY: the kernel passes a valid `info` to a handler with `SA_SIGINFO`.
    let (address, signal_code) = unsafe { ((*info).si_addr().addr(), (*info).si_code) };
    // SAFETY: as above, and a signal that was sent has a sender.
    let is_external = signal_code <= libc::SI_USER
        && (signal_code != libc::SI_TKILL || unsafe { (*info).si_pid() != libc::getpid() });
    // A thread is never parked inside the C library, where it may hold a lock of `malloc`. If that is
    // linked statically, its code cannot be told from the rest.
    let is_in_libc = handlers.libc.contains(&read_instruction_pointer(context))
        && !handlers.libc.contains(&(install_handlers as *const () as usize));
    match signal {
        // A signal from another process can interrupt any thread at any instruction.
        _ if is_external => {}
        libc::SIGTRAP if IS_LEAVING_LIBC.get() => {
            if is_in_libc {
                return;
            }
            (handlers.callbacks.on_stack_overflow)();
        }
        libc::SIGSEGV if address.abs_diff(STACK_END.get()) < 1 << 20 && address > 1 << 20 => {
            if is_in_libc && stack_reserve::extend_stack() {
                return resume_until_libc_returns(context);
            }
            (handlers.callbacks.on_stack_overflow)();
        }
        // Any other bad access may have corrupted memory, and the process must not go on.
        libc::SIGSEGV => {}
        // `abort` is in the C library, and holds no lock unless `malloc` called it on a corrupt heap.
        libc::SIGABRT if has_libc_aborted() => {}
        libc::SIGTRAP | libc::SIGILL if is_in_libc => {}
        _ => (handlers.callbacks.on_fatal_signal)(),
    }

    let Some(index) = FATAL_SIGNALS.iter().position(|&fatal| fatal == signal) else { return };
    let previous = &handlers.previous[index];
    // SAFETY: `previous` came from the kernel, and its flags say what kind of function it holds.
    unsafe {
        match previous.sa_sigaction {
            // Only a signal that was sent can be ignored. A fault would come again.
            libc::SIG_IGN if signal_code <= libc::SI_USER => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, previous, ptr::null_mut());
                libc::raise(signal);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

fn has_libc_aborted() -> bool {
    let address = HANDLERS.get().map_or(0, |handlers| handlers.abort_message);
    // SAFETY: a nonzero address is that of a pointer in the C library's data.
    address != 0 && unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() } != 0
}

fn read_instruction_pointer(context: *mut c_void) -> usize {
    // SAFETY: the kernel passes a valid `ucontext_t` to a handler with `SA_SIGINFO`.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    let instruction = registers.gregs[libc::REG_RIP as usize];
    #[cfg(target_arch = "aarch64")]
    let instruction = registers.pc;
    instruction as usize
}

/// Sets the trap flag, which raises `SIGTRAP` after each instruction of the interrupted code.
#[cfg(target_arch = "x86_64")]
fn resume_until_libc_returns(context: *mut c_void) {
    const TRAP_FLAG: i64 = 1 << 8;
    IS_LEAVING_LIBC.set(true);
    // SAFETY: the kernel passes a valid `ucontext_t`, and restores the registers from it.
    unsafe { (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs[libc::REG_EFL as usize] |= TRAP_FLAG };
}

/// A process cannot single-step itself here, so the thread runs until its next overflow.
#[cfg(target_arch = "aarch64")]
fn resume_until_libc_returns(_context: *mut c_void) {}

extern "C" fn handle_freeze_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    let instruction = read_instruction_pointer(context);
    // Inside the C library the thread may hold a lock of `malloc` that the host needs.
    if let Some(handlers) = HANDLERS.get()
        && !handlers.libc.contains(&instruction)
    {
        (handlers.callbacks.on_freeze_request)();
    }
}

/// Returns the address range of the memory mapping that contains `address`.
fn find_mapping(address: usize) -> Range<usize> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let parse_range = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    // If the mapping is unknown, treat all code as unsafe to freeze in.
    maps.lines().filter_map(parse_range).find(|range| range.contains(&address)).unwrap_or(0..usize::MAX)
}
