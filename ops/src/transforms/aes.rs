//! AES in the ECB, CBC, CTR and GCM modes. The caller handles padding and compares tags.

use aes::cipher::consts::U16;
use aes::cipher::{
    BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, KeyInit, KeyIvInit,
    StreamCipher,
};
use aes::{Aes128, Aes192, Aes256, Block};
use deno_core::JsBuffer;
use ghash::GHash;
use ghash::universal_hash::UniversalHash;
use serde::Deserialize;

use super::{Flush, Status, Step, Transform, create_argument_error};
use crate::OpResult;

#[derive(Deserialize)]
pub struct TransformOptions {
    mode: Mode,
    decrypt: bool,
    key: JsBuffer,
    iv: JsBuffer,
    aad: JsBuffer,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Ecb,
    Cbc,
    Ctr,
    Gcm,
}

impl TransformOptions {
    pub(super) fn create_transform(self) -> OpResult<Box<dyn Transform>> {
        match self.key.len() {
            16 => self.create_for_cipher::<Aes128>(),
            24 => self.create_for_cipher::<Aes192>(),
            _ => self.create_for_cipher::<Aes256>(),
        }
    }

    fn create_for_cipher<C>(self) -> OpResult<Box<dyn Transform>>
    where
        C: BlockCipherEncrypt<BlockSize = U16> + BlockCipherDecrypt + KeyInit + 'static,
    {
        let (key, iv) = (&*self.key, &*self.iv);
        let cipher = C::new_from_slice(key).map_err(create_argument_error)?;
        Ok(match (self.mode, self.decrypt) {
            (Mode::Ecb, false) => create_block_transform(move |blocks| cipher.encrypt_blocks(blocks)),
            (Mode::Ecb, true) => create_block_transform(move |blocks| cipher.decrypt_blocks(blocks)),
            (Mode::Cbc, false) => {
                let mut cbc_mode =
                    cbc::Encryptor::<C>::new_from_slices(key, iv).map_err(create_argument_error)?;
                create_block_transform(move |blocks| cbc_mode.encrypt_blocks(blocks))
            }
            (Mode::Cbc, true) => {
                let mut cbc_mode =
                    cbc::Decryptor::<C>::new_from_slices(key, iv).map_err(create_argument_error)?;
                create_block_transform(move |blocks| cbc_mode.decrypt_blocks(blocks))
            }
            (Mode::Ctr, _) => {
                let mut counter =
                    ctr::Ctr128BE::<C>::new_from_slices(key, iv).map_err(create_argument_error)?;
                Box::new(InPlace(move |bytes: &mut [u8]| counter.apply_keystream(bytes)))
            }
            (Mode::Gcm, _) => Box::new(Gcm::new(&cipher, &self)?),
        })
    }
}

struct InPlace<F>(F);

impl<F: FnMut(&mut [u8])> Transform for InPlace<F> {
    fn run_step(&mut self, input: &[u8], output: &mut [u8], _: Flush) -> OpResult<Step> {
        let output = &mut output[..input.len()];
        output.copy_from_slice(input);
        self.0(output);
        Ok(Step { read: input.len(), written: input.len(), status: Status::NeedsInput })
    }
}

/// Creates a transform that calls `apply` on input that consists of whole blocks.
fn create_block_transform(mut apply: impl FnMut(&mut [Block]) + 'static) -> Box<dyn Transform> {
    Box::new(InPlace(move |bytes: &mut [u8]| apply(Block::slice_as_chunks_mut(bytes).0)))
}

/// NIST SP 800-38D, which ends its output with the tag. The aes-gcm crate takes whole messages
/// only, and needs the length of the IV at compile time.
struct Gcm<C: BlockCipherEncrypt<BlockSize = U16>> {
    counter: ctr::Ctr32BE<C>,
    decrypt: bool,
    tag_mask: Block,
    hash: GHash,
    /// Ciphertext that does not fill a block yet.
    unhashed: Vec<u8>,
    aad_length: usize,
    text_length: usize,
}

impl<C: BlockCipherEncrypt<BlockSize = U16> + KeyInit> Gcm<C> {
    fn new(cipher: &C, TransformOptions { key, iv, aad, decrypt, .. }: &TransformOptions) -> OpResult<Self> {
        let mut hash_key = Block::default();
        cipher.encrypt_block(&mut hash_key);
        let mut hash = GHash::new(&hash_key);
        let initial_counter = match iv.len() {
            12 => [iv, &[0, 0, 0, 1][..]].concat(),
            length => finish_hash(hash.clone(), iv, [0, length]).to_vec(),
        };
        let mut counter =
            ctr::Ctr32BE::<C>::new_from_slices(key, &initial_counter).map_err(create_argument_error)?;
        let mut tag_mask = Block::default();
        counter.apply_keystream(&mut tag_mask);
        hash.update_padded(aad);
        let (decrypt, aad_length) = (*decrypt, aad.len());
        Ok(Self { counter, decrypt, tag_mask, hash, unhashed: Vec::new(), aad_length, text_length: 0 })
    }
}

impl<C: BlockCipherEncrypt<BlockSize = U16>> Transform for Gcm<C> {
    fn run_step(&mut self, input: &[u8], output: &mut [u8], flush: Flush) -> OpResult<Step> {
        let (text, rest) = output.split_at_mut(input.len());
        text.copy_from_slice(input);
        self.counter.try_apply_keystream(text).map_err(create_argument_error)?;
        self.text_length += input.len();
        let ciphertext = [&self.unhashed[..], if self.decrypt { input } else { text }].concat();
        let (blocks, unhashed) = Block::slice_as_chunks(&ciphertext);
        self.hash.update(blocks);
        self.unhashed = unhashed.to_vec();
        if flush != Flush::FINISH {
            return Ok(Step { read: input.len(), written: input.len(), status: Status::NeedsInput });
        }
        let mut tag = finish_hash(self.hash.clone(), unhashed, [self.aad_length, self.text_length]);
        tag.iter_mut().zip(self.tag_mask).for_each(|(byte, mask)| *byte ^= mask);
        Ok(Step { written: input.len() + tag.len(), ..Step::with_result(input.len(), &tag, rest) })
    }
}

fn finish_hash(mut hash: GHash, rest: &[u8], lengths: [usize; 2]) -> Block {
    hash.update_padded(rest);
    hash.update_padded(lengths.map(|bytes| (bytes as u64 * 8).to_be_bytes()).as_flattened());
    hash.finalize()
}
