//! Hashes, key derivation, ciphers and compression, behind one set of ops.
//!
//! V8 cannot interrupt Rust code, so each algorithm is a [`Transform`] that does a bounded step of work and
//! returns. The loop is in JavaScript, where a timeout can terminate it, and so is the output, where the
//! memory limit counts it.

mod aes;
mod brotli;
mod hash;
mod scrypt;
mod zlib;

use std::cell::RefCell;
use std::ffi::CStr;

use deno_core::{GarbageCollected, OpState, op2, v8};
use serde::Deserialize;

use crate::{OpError, OpResult, Reservation, Sandbox, run_op};

/// The maximum input of one step. The JavaScript caller uses the same value.
const MAX_STEP_BYTES: usize = 64 << 10;

/// Enough for any hash or cipher, with its key schedule.
const SMALL_STATE_BYTES: usize = 2 << 10;

/// An incremental transformation of a byte stream.
trait Transform {
    /// Reads from the start of `input`, and writes to the start of `output`.
    fn run_step(&mut self, input: &[u8], output: &mut [u8], flush: Flush) -> OpResult<Step>;

    /// Returns a copy with the same state, if the transform supports that.
    fn try_clone(&self) -> Option<Box<dyn Transform>> {
        None
    }
}

/// The flush mode, with zlib's numbering.
#[derive(Clone, Copy, PartialEq)]
struct Flush(i32);

impl Flush {
    const NONE: Self = Self(0);
    const FINISH: Self = Self(4);
}

struct Step {
    read: usize,
    written: usize,
    status: Status,
}

#[derive(Clone, Copy)]
enum Status {
    /// The transform needs more input.
    NeedsInput,
    /// The transform needs another step, with or without input.
    NeedsStep,
    Finished,
}

impl Step {
    /// A step that consumed `read` bytes and produced no output.
    fn without_output(read: usize) -> Self {
        Self { read, written: 0, status: Status::NeedsInput }
    }

    /// The final step, which consumed `read` bytes and copies `result` to `output`.
    fn with_result(read: usize, result: &[u8], output: &mut [u8]) -> Self {
        output[..result.len()].copy_from_slice(result);
        Self { read, written: result.len(), status: Status::Finished }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum TransformOptions {
    Hash(hash::TransformOptions),
    Scrypt(scrypt::TransformOptions),
    Aes(aes::TransformOptions),
    Crc32(u32),
    Deflate(zlib::TransformOptions),
    Inflate(zlib::TransformOptions),
    BrotliEncode(brotli::TransformOptions),
    BrotliDecode(()),
}

impl TransformOptions {
    /// Estimates the transform's peak memory usage in bytes.
    fn estimate_memory_bytes(&self) -> usize {
        match self {
            Self::Hash(_) | Self::Aes(_) | Self::Crc32(_) => SMALL_STATE_BYTES,
            Self::Scrypt(options) => options.estimate_memory_bytes(),
            Self::Deflate(_) => zlib::DEFLATE_MEMORY_BYTES,
            Self::Inflate(options) => options.estimate_inflate_bytes(),
            Self::BrotliEncode(options) => options.estimate_memory_bytes(),
            Self::BrotliDecode(()) => brotli::DECODER_MEMORY_BYTES,
        }
    }

    fn create_transform(self) -> OpResult<Box<dyn Transform>> {
        match self {
            Self::Hash(options) => options.create_transform(),
            Self::Scrypt(options) => options.create_transform(),
            Self::Aes(options) => options.create_transform(),
            Self::Crc32(initial) => Ok(Box::new(zlib::Crc32(initial))),
            Self::Deflate(options) => options.create_deflater(),
            Self::Inflate(options) => options.create_inflater(),
            Self::BrotliEncode(options) => Ok(options.create_transform()),
            Self::BrotliDecode(()) => Ok(brotli::create_decoder()),
        }
    }
}

fn create_argument_error(message: impl ToString) -> OpError {
    OpError::new("ERR_INVALID_ARG_VALUE", message)
}

/// A transform and its memory reservation, until it is closed or its JavaScript object is collected.
pub struct TransformHandle(RefCell<Option<(Box<dyn Transform>, Reservation)>>);

// SAFETY: a handle refers to nothing on V8's heap, so there is nothing to trace.
unsafe impl GarbageCollected for TransformHandle {
    fn trace(&self, _: &mut v8::cppgc::Visitor) {}

    fn get_name(&self) -> &'static CStr {
        c"Transform"
    }
}

impl TransformHandle {
    fn with_transform<T>(&self, action: impl FnOnce(&mut dyn Transform) -> OpResult<T>) -> OpResult<T> {
        let mut state = self.0.borrow_mut();
        let (transform, _) = state.as_mut().ok_or_else(|| {
            OpError::new("ERR_INVALID_STATE", "the hash, cipher or compression stream is already closed")
        })?;
        action(transform.as_mut())
    }
}

/// Reserves `bytes`, and retries after a garbage collection, as V8 does not know the size of unreachable
/// transforms.
fn reserve_or_collect(isolate: &mut v8::Isolate, state: &OpState, bytes: usize) -> OpResult<Reservation> {
    let sandbox = Sandbox::from_op_state(state);
    sandbox.reserve_memory(bytes).or_else(|_| {
        isolate.low_memory_notification();
        sandbox.reserve_memory(bytes)
    })
}

#[op2]
#[cppgc]
pub fn op_transform_open(
    scope: &mut v8::PinScope<'_, '_>,
    state: &OpState,
    #[serde] options: TransformOptions,
) -> Result<TransformHandle, OpError> {
    run_op(|| {
        let reservation = reserve_or_collect(scope, state, options.estimate_memory_bytes())?;
        Ok(TransformHandle(RefCell::new(Some((options.create_transform()?, reservation)))))
    })
}

#[op2]
#[cppgc]
pub fn op_transform_copy(
    scope: &mut v8::PinScope<'_, '_>,
    state: &OpState,
    #[cppgc] handle: &TransformHandle,
) -> Result<TransformHandle, OpError> {
    run_op(|| {
        let reservation = reserve_or_collect(scope, state, SMALL_STATE_BYTES)?;
        let copy = handle.with_transform(|transform| {
            transform.try_clone().ok_or_else(|| create_argument_error("only a hash can be copied"))
        })?;
        Ok(TransformHandle(RefCell::new(Some((copy, reservation)))))
    })
}

/// Returns the bytes read, the bytes written and the [`Status`].
#[op2]
#[serde]
pub fn op_transform_step(
    #[cppgc] handle: &TransformHandle,
    #[buffer] input: &[u8],
    #[buffer] output: &mut [u8],
    flush: i32,
) -> Result<(usize, usize, u8), OpError> {
    run_op(|| {
        if input.len() > MAX_STEP_BYTES || output.len() != 2 * MAX_STEP_BYTES {
            return Err(create_argument_error(format!(
                "a step takes at most {MAX_STEP_BYTES} input bytes \
                 and an output buffer of twice that size, not {} and {}",
                input.len(),
                output.len()
            )));
        }
        let step = handle.with_transform(|transform| transform.run_step(input, output, Flush(flush)))?;
        Ok((step.read, step.written, step.status as u8))
    })
}

#[op2(fast)]
pub fn op_transform_close(#[cppgc] handle: &TransformHandle) -> Result<(), OpError> {
    run_op(|| {
        handle.0.take();
        Ok(())
    })
}
