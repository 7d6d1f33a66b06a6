//! The numbers of signals and errors, which differ between systems.

use serde_json::{Map, Value, json};

macro_rules! name_constants {
    ($($name:ident)*) => { [$((stringify!($name), libc::$name)),*] };
}

/// Where two names share a number, the one that Node reports comes first.
pub fn list_constants() -> Value {
    let signals = name_constants!(
        SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGIOT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
        SIGPIPE SIGALRM SIGTERM SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ
        SIGVTALRM SIGPROF SIGWINCH SIGIO SIGSYS
    )
    .into_iter();
    #[cfg(target_os = "linux")]
    let signals = signals.chain(name_constants!(SIGSTKFLT SIGPOLL SIGPWR));
    let errors = name_constants!(
        E2BIG EACCES EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EAGAIN EALREADY EBADF EBADMSG EBUSY ECANCELED
        ECHILD ECONNABORTED ECONNREFUSED ECONNRESET EDEADLK EDESTADDRREQ EDOM EDQUOT EEXIST EFAULT EFBIG
        EHOSTUNREACH EIDRM EILSEQ EINPROGRESS EINTR EINVAL EIO EISCONN EISDIR ELOOP EMFILE EMLINK EMSGSIZE
        ENAMETOOLONG ENETDOWN ENETRESET ENETUNREACH ENFILE ENOBUFS ENODEV ENOENT ENOEXEC ENOLCK ENOMEM
        ENOMSG ENOPROTOOPT ENOSPC ENOSYS ENOTCONN ENOTDIR ENOTEMPTY ENOTSOCK ENOTSUP ENOTTY ENXIO
        EOPNOTSUPP EOVERFLOW EPERM EPIPE EPROTO EPROTONOSUPPORT EPROTOTYPE ERANGE EROFS ESPIPE ESRCH ESTALE
        ETIMEDOUT ETXTBSY EWOULDBLOCK EXDEV
    );
    let describe = |(name, _)| (name, crate::errno::describe(name).1);
    json!({ "signals": to_json_map(signals), "errno": to_json_map(errors), "messages": to_json_map(errors.map(describe)) })
}

fn to_json_map(entries: impl IntoIterator<Item = (&'static str, impl Into<Value>)>) -> Map<String, Value> {
    entries.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
}
