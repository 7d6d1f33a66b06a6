//! Hashes, HMAC and PBKDF2.

use deno_core::JsBuffer;
use hmac::digest::common::BlockSizeUser;
use hmac::digest::{Digest, FixedOutput, Output, Update};
use hmac::{KeyInit, SimpleHmac};
use serde::Deserialize;

use super::{Flush, Status, Step, Transform, create_argument_error};
use crate::OpResult;

const ITERATIONS_PER_STEP: u32 = 2048;

#[derive(Deserialize)]
pub struct TransformOptions {
    algorithm: String,
    /// If set, the transform is an HMAC with this key.
    key: Option<JsBuffer>,
    /// If set with `key`, the transform is PBKDF2, and its input is the salt.
    stretch: Option<Pbkdf2Options>,
}

#[derive(Deserialize)]
struct Pbkdf2Options {
    iterations: u32,
    length: usize,
}

impl TransformOptions {
    pub(super) fn create_transform(self) -> OpResult<Box<dyn Transform>> {
        match self.algorithm.as_str() {
            "blake2b512" => self.create_for_digest::<blake2::Blake2b512>(),
            "blake2s256" => self.create_for_digest::<blake2::Blake2s256>(),
            "md5" => self.create_for_digest::<md5::Md5>(),
            "ripemd160" => self.create_for_digest::<ripemd::Ripemd160>(),
            "sha1" => self.create_for_digest::<sha1::Sha1>(),
            "sha224" => self.create_for_digest::<sha2::Sha224>(),
            "sha256" => self.create_for_digest::<sha2::Sha256>(),
            "sha384" => self.create_for_digest::<sha2::Sha384>(),
            "sha512" => self.create_for_digest::<sha2::Sha512>(),
            "sha512-224" => self.create_for_digest::<sha2::Sha512_224>(),
            "sha512-256" => self.create_for_digest::<sha2::Sha512_256>(),
            "sha3-224" => self.create_for_digest::<sha3::Sha3_224>(),
            "sha3-256" => self.create_for_digest::<sha3::Sha3_256>(),
            "sha3-384" => self.create_for_digest::<sha3::Sha3_384>(),
            "sha3-512" => self.create_for_digest::<sha3::Sha3_512>(),
            other => Err(create_argument_error(format!("the hash algorithm {other} is not supported"))),
        }
    }

    fn create_for_digest<D>(self) -> OpResult<Box<dyn Transform>>
    where
        D: Digest + BlockSizeUser + FixedOutput + Clone + 'static,
    {
        let Some(key) = self.key else { return Ok(Box::new(Hash(D::new()))) };
        let keyed = SimpleHmac::<D>::new_from_slice(&key).map_err(create_argument_error)?;
        Ok(match self.stretch {
            None => Box::new(Hash(keyed)),
            Some(stretch) => {
                Box::new(Pbkdf2 { salted: keyed.clone(), keyed, stretch, block_count: 0, block: None })
            }
        })
    }
}

#[derive(Clone)]
struct Hash<H>(H);

impl<H: FixedOutput + Clone + 'static> Transform for Hash<H> {
    fn run_step(&mut self, input: &[u8], output: &mut [u8], flush: Flush) -> OpResult<Step> {
        self.0.update(input);
        Ok(match flush {
            Flush::FINISH => Step::with_result(input.len(), &self.0.clone().finalize_fixed(), output),
            _ => Step::without_output(input.len()),
        })
    }

    fn try_clone(&self) -> Option<Box<dyn Transform>> {
        Some(Box::new(self.clone()))
    }
}

/// RFC 8018, section 5.2. The pbkdf2 crate cannot pause between iterations.
struct Pbkdf2<M: FixedOutput> {
    keyed: M,
    salted: M,
    /// `length` decreases as blocks are written.
    stretch: Pbkdf2Options,
    block_count: u32,
    block: Option<Block<M>>,
}

struct Block<M: FixedOutput> {
    iterations: u32,
    last_mac: Output<M>,
    sum: Output<M>,
}

impl<M: FixedOutput + Clone> Transform for Pbkdf2<M> {
    fn run_step(&mut self, input: &[u8], output: &mut [u8], flush: Flush) -> OpResult<Step> {
        Update::update(&mut self.salted, input);
        if flush != Flush::FINISH {
            return Ok(Step::without_output(input.len()));
        }
        let block = self.block.get_or_insert_with(|| {
            self.block_count += 1;
            let first = self.salted.clone().chain(self.block_count.to_be_bytes()).finalize_fixed();
            Block { iterations: 1, last_mac: first.clone(), sum: first }
        });
        let target_iterations =
            self.stretch.iterations.min(block.iterations.saturating_add(ITERATIONS_PER_STEP));
        while block.iterations < target_iterations {
            block.last_mac = self.keyed.clone().chain(&block.last_mac).finalize_fixed();
            block.sum.iter_mut().zip(&block.last_mac).for_each(|(sum, byte)| *sum ^= byte);
            block.iterations += 1;
        }
        let mut written = 0;
        if target_iterations == self.stretch.iterations {
            written = self.stretch.length.min(block.sum.len());
            output[..written].copy_from_slice(&block.sum[..written]);
            self.stretch.length -= written;
            self.block = None;
        }
        let status = if self.stretch.length == 0 { Status::Finished } else { Status::NeedsStep };
        Ok(Step { read: input.len(), written, status })
    }
}
