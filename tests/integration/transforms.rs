//! Cryptography and compression run in Rust, and still obey a plugin's timeout and memory limit.

use std::time::Duration;

use isoplug::{Engine, ErrorKind, Limits, Trust};
use serde_json::json;

use crate::support::{TestEnv, in_both_modes};

in_both_modes!(
    timeout_terminates_a_long_key_derivation,
    scrypt_refuses_uninterruptible_parameters,
    a_bomb_stays_within_the_memory_limit,
    a_bomb_is_inflated_no_faster_than_it_is_read,
    compressors_are_charged_until_they_are_collected,
);

/// `bomb` inflates to 128 MiB.
const SETUP: &str = "
    const crypto = await import('node:crypto'), zlib = await import('node:zlib');
    const bomb = Buffer.concat(Array(128).fill(zlib.gzipSync(Buffer.alloc(1 << 20), { level: 1 })));
    const AsyncFunction = (async () => {}).constructor;
    tool('run', async ({ code }) => {
      const run = new AsyncFunction('crypto', 'zlib', 'bomb', code);
      return String(await run(crypto, zlib, bomb).catch((error) => error.code ?? Promise.reject(error)));
    });";

async fn start_engine(env: &TestEnv, call_timeout: Duration) -> Engine {
    let mut limits = Limits::default().with_memory_mib(48);
    limits.call = call_timeout;
    let engine = env.builder().limits(limits).build().unwrap();
    engine.load(env.write_plugin("transforms", SETUP), Trust::Declared).await.unwrap();
    engine
}

const LONG_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs `code` as the body of an async function. Returns its result, or the `code` of the error that it
/// throws.
async fn run_code(engine: &Engine, code: &str) -> Result<String, ErrorKind> {
    let result = engine.call_tool("run", json!({"code": code})).await;
    result.map(|output| output.text).map_err(|error| error.kind())
}

async fn timeout_terminates_a_long_key_derivation(env: TestEnv) {
    let engine = start_engine(&env, Duration::from_secs(2)).await;
    let derive =
        |iterations: u32| format!("return crypto.pbkdf2Sync('p', 's', {iterations}, 8, 'sha1').length");
    assert_eq!(run_code(&engine, &derive(2_000_000_000)).await, Err(ErrorKind::Timeout));
    assert_eq!(run_code(&engine, &derive(2)).await.unwrap(), "8");

    let concurrent_timer = "crypto.pbkdf2('p', 's', 2e9, 8, 'sha1', () => {});
                     return new Promise((resolve) => setTimeout(resolve, 5, 'a timer ran'))";
    let long_timeout_engine = start_engine(&TestEnv::new(env.mode), LONG_TIMEOUT).await;
    assert_eq!(run_code(&long_timeout_engine, concurrent_timer).await.unwrap(), "a timer ran");
}

async fn scrypt_refuses_uninterruptible_parameters(env: TestEnv) {
    let engine = start_engine(&env, LONG_TIMEOUT).await;
    for (options, expected) in [
        ("N: 16, p: 2", "8"),
        ("N: 2 ** 15, p: 32", "ERR_CRYPTO_INVALID_SCRYPT_PARAMS"),
        ("N: 2, p: 999", "ERR_CRYPTO_INVALID_SCRYPT_PARAMS"),
        ("N: 2 ** 16", "ENOMEM"),
    ] {
        let code = format!("return crypto.scryptSync('p', 's', 8, {{ {options}, maxmem: 2 ** 40 }}).length");
        assert_eq!(run_code(&engine, &code).await.unwrap(), expected, "{options}");
    }
}

async fn a_bomb_stays_within_the_memory_limit(env: TestEnv) {
    let engine = start_engine(&env, LONG_TIMEOUT).await;
    let capped = "zlib.gunzipSync(bomb, { maxOutputLength: 1e6 })";
    assert_eq!(run_code(&engine, capped).await.unwrap(), "ERR_BUFFER_TOO_LARGE");
    assert_eq!(run_code(&engine, "zlib.gunzipSync(bomb)").await, Err(ErrorKind::OutOfMemory));
    let one_member = "return zlib.gunzipSync(bomb.subarray(0, bomb.length / 128)).length";
    assert_eq!(run_code(&engine, one_member).await.unwrap(), "1048576");
}

async fn a_bomb_is_inflated_no_faster_than_it_is_read(env: TestEnv) {
    let engine = start_engine(&env, LONG_TIMEOUT).await;
    for stream in [
        "zlib.createGunzip().end(zlib.gzipSync(zeros, { level: 1 }))",
        "new Blob([zlib.gzipSync(zeros, { level: 1 })]).stream().pipeThrough(new DecompressionStream('gzip'))",
    ] {
        // The input and the whole decompressed output together would exceed the memory limit.
        let code = format!(
            "const zeros = globalThis.zeros ??= new Uint8Array(26 << 20);
             let length = 0;
             for await (const chunk of {stream}) {{
               if (length === 0) await new Promise((resolve) => setTimeout(resolve, 50));
               length += chunk.length;
             }}
             return length === zeros.length"
        );
        assert_eq!(run_code(&engine, &code).await.unwrap(), "true", "{stream}");
    }
}

async fn compressors_are_charged_until_they_are_collected(env: TestEnv) {
    let engine = start_engine(&env, LONG_TIMEOUT).await;
    let open = |keep: &str| {
        format!(
            "const kept = [];
             for (let n = 0; n < 200; n++) {{
               const gzip = zlib.createGzip();
               await new Promise((resolve, reject) => gzip.on('error', reject).write('a', resolve));
               if (gzip.errored) throw gzip.errored;
               {keep}
             }}
             return 'all opened'"
        )
    };
    assert_eq!(run_code(&engine, &open("")).await.unwrap(), "all opened");
    let retained = run_code(&engine, &open("kept.push(gzip);")).await;
    assert!(matches!(retained.as_deref(), Ok("ENOMEM") | Err(ErrorKind::OutOfMemory)), "{retained:?}");
}
