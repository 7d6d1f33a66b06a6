//! Writes that a plugin has started finish before its isolate ends.

use std::fs;
use std::time::Duration;

use isoplug::{Grants, Limits, Trust};
use serde_json::json;

use crate::support::{TestEnv, in_both_modes};

in_both_modes!(
    started_writes_finish,
    an_endless_writer_leaves_a_whole_file,
    uncaught_error_in_cleanup_truncates_no_file,
    crash_truncates_no_running_write,
);

/// The tool `start` begins to write 1 MiB to each of `FILE_NAMES`, and awaits none of the writes.
const WRITER: &str = "
    const [fs, zlib, { Readable, pipeline }] =
      await Promise.all(['fs', 'zlib', 'stream'].map((name) => import(`node:${name}`)));
    const chunks = Array.from({ length: 64 }, () => Buffer.alloc(16 << 10, 'x'));
    const whole = Buffer.concat(chunks);
    async function* delayChunks() {
      for (const chunk of chunks) yield await new Promise((resolve) => setTimeout(resolve, 2, chunk));
    }
    tool('start', () => {
      fs.promises.writeFile('promise', whole);
      fs.promises.writeFile('iterable', delayChunks());
      fs.writeFile('draft', whole, () => fs.rename('draft', 'callback', () => {}));
      const stream = fs.createWriteStream('stream');
      for (const chunk of chunks) stream.write(chunk);
      Readable.from(delayChunks()).pipe(fs.createWriteStream('pipe'));
      pipeline(Readable.from(chunks), zlib.createGzip(), zlib.createGunzip(), fs.createWriteStream('zlib'), () => {});
      pipeline(async function* () {
        yield whole.subarray(0, 1);
        yield await new Promise((resolve) => setTimeout(resolve, 700, whole.subarray(1)));
      }, fs.createWriteStream('slow'), () => {});
      fs.promises.open('handle', 'w').then(async (handle) => {
        for (const chunk of chunks) await handle.write(chunk);
        await handle.close();
      });
      return 'started';
    });
    return () => {
      fs.promises.writeFile('cleanup', whole);
      throw new Error('the clean-up fails');
    };";

const FILE_NAMES: [&str; 9] =
    ["promise", "iterable", "callback", "stream", "pipe", "zlib", "slow", "handle", "cleanup"];

async fn started_writes_finish(env: TestEnv) {
    let mut limits = Limits::default();
    limits.cleanup = Duration::from_secs(60);
    let engine = env.builder().limits(limits).build().unwrap();
    let (plugin, trust) =
        (env.write_plugin("writer", WRITER), Trust::Only(Grants::none().write(env.path("workspace"))));
    for operation in ["unload", "reload", "shutdown"] {
        if operation != "shutdown" {
            engine.load(&plugin, trust.clone()).await.unwrap();
        }
        engine.call_tool("start", json!({})).await.unwrap();
        match operation {
            "unload" => engine.unload("writer").await.unwrap(),
            "reload" => drop(engine.reload("writer").await.unwrap()),
            _ => engine.shutdown().await,
        }
        for name in FILE_NAMES {
            let path = env.path("workspace").join(name);
            assert_eq!(
                fs::metadata(&path).map(|file| file.len()).ok(),
                Some(1 << 20),
                "{name} after {operation}"
            );
            fs::remove_file(path).unwrap();
        }
    }
}

async fn an_endless_writer_leaves_a_whole_file(env: TestEnv) {
    let setup = "
        const { writeFile } = await import('node:fs/promises');
        const save = () => writeFile('state', Buffer.alloc(64 << 10));
        await save();
        (async () => { for (;;) await save(); })();";
    let engine = env.build_engine();
    engine
        .load(env.write_plugin("writer", setup), Trust::Only(Grants::none().write(env.path("workspace"))))
        .await
        .unwrap();
    engine.shutdown().await;
    assert_eq!(fs::metadata(env.path("workspace/state")).unwrap().len(), 64 << 10);
}

/// Loads a plugin that may write to the workspace, with a clean-up timeout that no write reaches.
async fn load_writer(env: &TestEnv, setup: &str) -> isoplug::Engine {
    let mut limits = Limits::default();
    limits.cleanup = Duration::from_secs(60);
    let engine = env.builder().limits(limits).build().unwrap();
    let trust = Trust::Only(Grants::none().write(env.path("workspace")));
    engine.load(env.write_plugin("writer", setup), trust).await.unwrap();
    engine
}

async fn uncaught_error_in_cleanup_truncates_no_file(env: TestEnv) {
    let setup = "
        const { createWriteStream } = await import('node:fs');
        return () => {
          const stream = createWriteStream('state');
          for (let index = 0; index < 64; index++) stream.write(Buffer.alloc(16 << 10));
          stream.end();
          Promise.reject(new Error('the connection was closed'));
          setImmediate(() => { throw new Error('the timer fails'); });
        };";
    load_writer(&env, setup).await.shutdown().await;
    assert_eq!(fs::metadata(env.path("workspace/state")).unwrap().len(), 1 << 20);
}

async fn crash_truncates_no_running_write(env: TestEnv) {
    let setup = "
        const fs = await import('node:fs');
        tool('save', async () => {
          fs.promises.writeFile('state', Buffer.alloc(48 << 20));
          while (!fs.existsSync('state')) await new Promise(setImmediate);
          Promise.reject(new Error('unrelated'));
          await new Promise(() => {});
        });";
    let engine = load_writer(&env, setup).await;
    let error = engine.call_tool("save", json!({})).await.unwrap_err();
    assert_eq!(error.kind(), isoplug::ErrorKind::Crashed);
    assert_eq!(fs::metadata(env.path("workspace/state")).unwrap().len(), 48 << 20);
}
