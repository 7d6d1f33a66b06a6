//! scrypt. It runs in one step, so parameters that would make that step slow are rejected.

use deno_core::JsBuffer;
use serde::Deserialize;

use super::{Flush, MAX_STEP_BYTES, Step, Transform};
use crate::{OpError, OpResult};

/// The maximum of `N * r * p`: four times OWASP's recommendation for passwords.
const MAX_COST: u64 = 1 << 22;

/// The maximum of `r * p`. The salt is hashed four times for each block, and all blocks once for each 32
/// bytes of the key.
const MAX_BLOCK_COUNT: u64 = 256;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TransformOptions {
    password: JsBuffer,
    salt: JsBuffer,
    log_n: u8,
    r: u32,
    p: u32,
    length: usize,
}

impl TransformOptions {
    fn round_count(&self) -> u64 {
        2u64.saturating_pow(self.log_n.into())
    }

    pub(super) fn estimate_memory_bytes(&self) -> usize {
        let block_count = self.round_count().saturating_add(self.p.into()).saturating_mul(self.r.into());
        usize::try_from(block_count.saturating_mul(128)).unwrap_or(usize::MAX)
    }

    pub(super) fn create_transform(self) -> OpResult<Box<dyn Transform>> {
        let block_count = u64::from(self.r) * u64::from(self.p);
        let is_too_long = self.length.max(self.salt.len()) > MAX_STEP_BYTES;
        if is_too_long
            || block_count > MAX_BLOCK_COUNT
            || self.round_count().saturating_mul(block_count) > MAX_COST
        {
            return Err(create_params_error(format!(
                "a plugin may use N * r * p up to {MAX_COST}, r * p up to {MAX_BLOCK_COUNT}, \
                 and a salt and key of up to {MAX_STEP_BYTES} bytes"
            )));
        }
        Ok(Box::new(self))
    }
}

impl Transform for TransformOptions {
    fn run_step(&mut self, _: &[u8], output: &mut [u8], _: Flush) -> OpResult<Step> {
        let params = scrypt::Params::new(self.log_n, self.r, self.p).map_err(create_params_error)?;
        let mut key = vec![0; self.length];
        if !key.is_empty() {
            scrypt::scrypt(&self.password, &self.salt, &params, &mut key).map_err(create_params_error)?;
        }
        Ok(Step::with_result(0, &key, output))
    }
}

fn create_params_error(reason: impl std::fmt::Display) -> OpError {
    OpError::new("ERR_CRYPTO_INVALID_SCRYPT_PARAMS", format!("Invalid scrypt params: {reason}"))
}
