//! The operating system's errors, by the names that Node gives them.

use std::io::{self, ErrorKind};

struct SystemError {
    code: &'static str,
    /// The C `errno` value. It is `None` except on Unix.
    number: Option<i32>,
    /// Identifies an error that has no raw OS error number.
    kind: Option<ErrorKind>,
    description: &'static str,
}

macro_rules! system_errors {
    ($($code:ident $description:literal $($kind:ident)?,)+) => {
        &[$(SystemError {
            code: stringify!($code),
            #[cfg(unix)]
            number: Some(libc::$code),
            #[cfg(not(unix))]
            number: None,
            kind: system_errors!(@ $($kind)?),
            description: $description,
        }),+]
    };
    (@) => { None };
    (@ $kind:ident) => { Some(ErrorKind::$kind) };
}

const SYSTEM_ERRORS: &[SystemError] = system_errors![
    E2BIG "argument list too long" ArgumentListTooLong,
    EACCES "permission denied" PermissionDenied,
    EADDRINUSE "address already in use" AddrInUse,
    EADDRNOTAVAIL "address not available" AddrNotAvailable,
    EAGAIN "resource temporarily unavailable" WouldBlock,
    EBADF "bad file descriptor",
    EBUSY "resource busy or locked" ResourceBusy,
    ECONNABORTED "software caused connection abort" ConnectionAborted,
    ECONNREFUSED "connection refused" ConnectionRefused,
    ECONNRESET "connection reset by peer" ConnectionReset,
    EDQUOT "disk quota exceeded" QuotaExceeded,
    EEXIST "file already exists" AlreadyExists,
    EFBIG "file too large" FileTooLarge,
    EHOSTUNREACH "host is unreachable" HostUnreachable,
    EINTR "interrupted system call" Interrupted,
    EINVAL "invalid argument" InvalidInput,
    EIO "i/o error",
    EISDIR "illegal operation on a directory" IsADirectory,
    ELOOP "too many symbolic links encountered",
    EMFILE "too many open files",
    EMLINK "too many links" TooManyLinks,
    ENAMETOOLONG "name too long" InvalidFilename,
    ENETUNREACH "network is unreachable" NetworkUnreachable,
    ENFILE "file table overflow",
    ENOENT "no such file or directory" NotFound,
    ENOEXEC "exec format error",
    ENOMEM "not enough memory" OutOfMemory,
    ENOSPC "no space left on device" StorageFull,
    ENOSYS "function not implemented",
    ENOTDIR "not a directory" NotADirectory,
    ENOTEMPTY "directory not empty" DirectoryNotEmpty,
    ENOTSUP "operation not supported on socket" Unsupported,
    ENXIO "no such device or address",
    EPERM "operation not permitted",
    EPIPE "broken pipe" BrokenPipe,
    EROFS "read-only file system" ReadOnlyFilesystem,
    ESPIPE "invalid seek" NotSeekable,
    ESRCH "no such process",
    ETIMEDOUT "connection timed out" TimedOut,
    ETXTBSY "text file is busy" ExecutableFileBusy,
    EXDEV "cross-device link not permitted" CrossesDevices,
];

/// Node's `errno` for an error that has no number.
const UNKNOWN_ERRNO: i32 = -4094;

/// Node's `code` for `error`.
pub fn find_code(error: &io::Error) -> Option<&'static str> {
    let by_number =
        error.raw_os_error().and_then(|raw| SYSTEM_ERRORS.iter().find(|entry| entry.number == Some(raw)));
    by_number
        .or_else(|| SYSTEM_ERRORS.iter().find(|entry| entry.kind == Some(error.kind())))
        .map(|entry| entry.code)
}

/// Node's `errno` for `code`, and its description.
pub fn describe(code: &str) -> (i32, &'static str) {
    let Some(entry) = SYSTEM_ERRORS.iter().find(|entry| entry.code == code) else {
        return (UNKNOWN_ERRNO, "unknown error");
    };
    (entry.number.map_or(UNKNOWN_ERRNO, |number| -number), entry.description)
}
