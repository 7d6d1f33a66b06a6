//! Stateless cryptographic ops. The stateful ones are in [`crate::transforms`].

use deno_core::op2;
use subtle::ConstantTimeEq;

use crate::{OpError, run_op};

/// Fills `bytes` from the operating system's random number generator. JavaScript requests bounded chunks.
#[op2(fast)]
pub fn op_crypto_random(#[buffer] bytes: &mut [u8]) -> Result<(), OpError> {
    run_op(|| getrandom::fill(bytes).map_err(|error| OpError::new("ERR_CRYPTO_OPERATION_FAILED", error)))
}

/// Compares `left` and `right` in a time that depends only on their lengths.
#[op2(fast)]
pub fn op_crypto_equal(#[buffer] left: &[u8], #[buffer] right: &[u8]) -> Result<bool, OpError> {
    run_op(|| Ok(left.ct_eq(right).into()))
}
