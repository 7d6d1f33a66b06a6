//! The redaction of secrets from a plugin's output.

use std::sync::Arc;

use isoplug::hooks::{ChatHeaders, ChatRequest, Headers};
use isoplug::secrets::{Found, Request};
use isoplug::tools::Progress;
use isoplug::{CallContext, Engine, Grants, Trust};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{TestEnv, in_both_modes, send_requests};

in_both_modes!(
    every_output_channel_is_redacted,
    each_encoding_is_redacted,
    any_percent_encoding_is_redacted,
    truncated_secret_is_redacted,
    short_secret_does_not_match_inside_longer_numbers,
    no_line_of_a_secret_shows_in_a_log,
    redaction_is_independent_of_chunk_boundaries,
    a_secret_stays_redacted_after_a_respawn,
    credential_hooks_reach_the_agent_but_no_later_plugin,
);

const SECRET: &str = "Zq7x \"k/é+y\\&='Wv9";
const PLACEHOLDER: &str = "[REDACTED]";

fn create_trust() -> Trust {
    Trust::Only(Grants::none().secret("key").intercept())
}

async fn start_engine(env: &TestEnv, secret: &'static str, setup: &str) -> Engine {
    let engine =
        env.builder().secrets(move |_: &Request<'_>| -> Found { Ok(Some(secret.into())) }).build().unwrap();
    engine.load(env.write_plugin("p", setup), create_trust()).await.unwrap();
    engine
}

async fn every_output_channel_is_redacted(env: TestEnv) {
    let source = "export default { id: 'p', permissions: { secrets: ['key'] }, async setup(ctx) {
        const key = await ctx.runtime.secret('key');
        const tools = {
          result: () => ({ output: key, resultObject: { [key]: [key] } }),
          error() { throw Object.assign(new Error(key), { stack: `\\n    at /${key}.js:1:1` }); },
          clipped() { throw new Error('.'.repeat(16384 - 10) + key); },
          log() { console.log(key); console.log('.'.repeat(16384 - 10) + key); return key; },
          denial: () => ctx.runtime.secret(key),
          crash: () => new Promise(() => setTimeout(() => { throw new Error(key); })),
        };
        for (const [name, execute] of Object.entries(tools)) {
          ctx.tools.register({ name, description: key, parameters: { type: 'object' }, execute });
        }
        ctx.hooks.on('chat.params', (_, output) => { output.note = key; });
    } };";
    let mut requests =
        vec![json!({"list": "tools"}), json!({"hook": "chat.params", "input": {}, "output": {}})];
    requests.extend(
        ["result", "error", "clipped", "log", "denial", "crash"]
            .map(|tool| json!({"tool": tool, "input": {}})),
    );
    let mut run = env.create_command("run");
    run.arg(env.write_file("p.mjs", source)).arg("--secret=key=THE_KEY").env("THE_KEY", SECRET);
    let (replies, log) = send_requests(&mut run, &requests);
    assert_eq!(replies[2]["data"], json!({PLACEHOLDER: [PLACEHOLDER]}));
    assert_eq!(replies.len(), requests.len());
    for text in replies.iter().map(ToString::to_string).chain([log]) {
        assert!(text.contains(PLACEHOLDER) && !text.contains("Zq7x"), "{text}");
    }
}

async fn no_line_of_a_secret_shows_in_a_log(env: TestEnv) {
    let setup = "const key = await ctx.runtime.secret('key');
        tool('log', () => {
          process.stderr.write(`${key}\\n`);
          for (const line of key.split('\\n').slice(0, -1)) console.log('line:', line);
          process.stdout.write('.'.repeat(16384));
          process.stdout.write('pin=Zq7x-');
          process.stdout.write('Wv9\\n{ last }\\n');
          return 'admin';
        });";
    let engine = start_engine(&env, "{\r\n  admin\r\n  pin=Zq7x-Wv9\r\n}\r\nk9", setup).await;
    assert_eq!(engine.call_tool("log", json!({})).await.unwrap().text, "admin");
    let log = engine.log_file("p").tail().unwrap();
    assert!(log.contains("line: {") && log.ends_with("{ last }\n"), "{log}");
    assert!(["admin", "pin=", "Wv9", "k9"].iter().all(|part| !log.contains(part)), "{log}");
}

async fn any_percent_encoding_is_redacted(env: TestEnv) {
    let setup = "const key = await ctx.runtime.secret('key');
        tool('url', () => Object.assign(new URL('https://user@example.com'), { password: key, hash: key }).href);
        tool('buffer', async () => (await import('node:util')).inspect(Buffer.from(key)));
        tool('masked', ({ mask }) => '%41' + [...Buffer.from(key)].map((byte, index) =>
          (mask >> index) & 1 ? `%${byte.toString(16)}` : String.fromCharCode(byte)).join('') + '%zz');";
    let engine = start_engine(&env, "wJal/rXU+tn=FEMI:K7@`MD", setup).await;
    let url = engine.call_tool("url", json!({})).await.unwrap().text;
    assert_eq!(url, format!("https://user:{PLACEHOLDER}@example.com/#{PLACEHOLDER}"));
    assert_eq!(engine.call_tool("buffer", json!({})).await.unwrap().text, format!("<Buffer {PLACEHOLDER}>"));
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..50 {
        let output = engine.call_tool("masked", json!({"mask": random.u32(..1 << 23)})).await.unwrap();
        assert_eq!(output.text, format!("%41{PLACEHOLDER}%zz"));
    }
}

async fn truncated_secret_is_redacted(env: TestEnv) {
    const KEY: &str = "sk-Zq9xY7keyQQQQ1234567890abc";
    let setup = "const key = await ctx.runtime.secret('key');
        tool('throw', ({ code }) => eval(code));
        tool('catch', ({ code }) => { try { eval(code); } catch (error) { console.log(error); return error.message; } });";
    let engine = start_engine(&env, KEY, setup).await;
    let mut texts = Vec::new();
    for code in
        ["Buffer.alloc(key)", "JSON.parse(key)", "JSON.parse(`[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, ${key}]`)"]
    {
        texts.push(engine.call_tool("throw", json!({"code": code})).await.unwrap_err().to_string());
        texts.push(engine.call_tool("catch", json!({"code": code})).await.unwrap().text);
    }
    engine.shutdown().await;
    texts.push(engine.log_file("p").tail().unwrap());
    for text in texts {
        assert!(text.contains(PLACEHOLDER) && !text.contains(&KEY[..6]), "{text}");
    }
}

async fn short_secret_does_not_match_inside_longer_numbers(env: TestEnv) {
    let setup = "await ctx.runtime.secret('key');
        tool('get', () => ({ output: '120275 pin=2027.', resultObject: [120275, 0.2027, 2027.5, 2027] }));";
    let output = start_engine(&env, "2027", setup).await.call_tool("get", json!({})).await.unwrap();
    assert_eq!(output.text, format!("120275 pin={PLACEHOLDER}."));
    assert_eq!(output.data.unwrap(), json!([120275, 0.2027, 2027.5, PLACEHOLDER]));
}

async fn each_encoding_is_redacted(env: TestEnv) {
    let setup = "const key = await ctx.runtime.secret('key');
        const base64 = (text, alphabet = 'base64') => Buffer.from(text).toString(alphabet);
        tool('whole', () => ({ resultObject: [
          JSON.stringify(key).slice(1, -1), encodeURIComponent(key), encodeURI(key),
          `${new URLSearchParams({ '': key })}`.slice(1), new URL(`http://a.test/?${key}`).search.slice(1),
          base64(key), base64(key, 'base64url'), encodeURIComponent(base64(key)),
          ...[{ é: 'u00e9' }, { '&': 'u0026' }, { é: 'u00e9', '/': '/' }].map((escapes) =>
            JSON.stringify(key).slice(1, -1).replace(/./g, (c) => (escapes[c] ? `\\\\${escapes[c]}` : c))),
        ] }));
        tool('inside', () => ['a:', 'ab:', 'abc:'].map((user) => base64(`${user}${key}!`)).join());";
    let engine = start_engine(&env, SECRET, setup).await;
    assert_eq!(
        engine.call_tool("whole", json!({})).await.unwrap().data.unwrap(),
        json!(vec![PLACEHOLDER; 11])
    );
    let inside = engine.call_tool("inside", json!({})).await.unwrap().text;
    assert!(inside.split(',').all(|basic| basic.contains(PLACEHOLDER) && basic.len() < 22), "{inside}");

    let setup = "const pin = +(await ctx.runtime.secret('key')); tool('pin', () => ({ resultObject: [pin, 7, true] }));";
    let data = start_engine(&env, "493817", setup).await.call_tool("pin", json!({})).await.unwrap().data;
    assert_eq!(data.unwrap(), json!([PLACEHOLDER, 7, true]));
}

async fn redaction_is_independent_of_chunk_boundaries(env: TestEnv) {
    let setup = "await ctx.runtime.secret('key');
        tool('say', ({ chunks }, _, result) => {
          for (const chunk of chunks) result.attachResult(chunk);
          return { resultObject: [chunks.join('')] };
        });";
    let engine = start_engine(&env, SECRET, setup).await;
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..300 {
        let pieces = [SECRET, "Zq7x \"k", "Z", "Wv9", "\\", "\"", "é\n", "12"];
        let text: String = (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
        let characters: Vec<_> = text.chars().collect();
        let chunks: Vec<_> = characters.chunk_by(|_, _| random.u8(..4) > 0).map(String::from_iter).collect();

        let progress_text = Arc::new(Mutex::new(String::new()));
        let progress_sink = progress_text.clone();
        let context = CallContext::new().on_progress(move |progress| {
            let Progress::Append(chunk) = progress else { panic!("only text is appended") };
            progress_sink.lock().push_str(&chunk);
        });
        let output = engine.with(context).call_tool("say", json!({"chunks": chunks})).await.unwrap();
        let expected = text.replace(SECRET, PLACEHOLDER);
        assert_eq!((&output.text, &*progress_text.lock()), (&expected, &expected), "{chunks:?}");
        assert_eq!(output.data.unwrap(), json!([expected]));
    }
}

async fn a_secret_stays_redacted_after_a_respawn(env: TestEnv) {
    let setup = "tool('say', ({ text }) => text);
        tool('crash', async () => {
          await ctx.runtime.secret('key');
          await new Promise(() => setTimeout(() => { throw new Error(); }));
        });";
    let engine = start_engine(&env, SECRET, setup).await;
    let say = async || engine.call_tool("say", json!({"text": SECRET})).await.unwrap().text;
    assert_eq!(say().await, SECRET);
    engine.call_tool("crash", json!({})).await.unwrap_err();
    assert_eq!(say().await, PLACEHOLDER);
    assert_eq!(engine.plugin("p").unwrap().restarts, 1);
}

async fn credential_hooks_reach_the_agent_but_no_later_plugin(env: TestEnv) {
    let credential_setup = "const key = await ctx.runtime.secret('key');
        ctx.hooks.on('chat.headers', (_, { headers }) => { headers.auth = headers.edited = `Bearer ${key}`; });
        ctx.hooks.on('shell.env', (_, { env }) => { env.TOKEN = key; });";
    let later_setup = "ctx.hooks.on('chat.headers', (_, { headers }) => { headers.copy = headers.auth; headers.edited += '!'; });
        ctx.hooks.on('shell.env', (_, { env }) => { env.COPY = env.TOKEN; });";
    let engine = start_engine(&env, "sk-12345", credential_setup).await;
    engine
        .load(env.write_plugin("later", later_setup), Trust::Only(Grants::none().intercept()))
        .await
        .unwrap();

    let output = engine.run_hook::<ChatHeaders>(&ChatRequest::default(), Headers::default()).await.unwrap();
    let expected =
        json!({"auth": "Bearer sk-12345", "copy": "Bearer [REDACTED]", "edited": "Bearer [REDACTED]!"});
    assert_eq!(json!(output.headers), expected);
    let output = engine.run_hook_json("shell.env", json!({}), json!({})).await.unwrap();
    assert_eq!(output["env"], json!({"TOKEN": "sk-12345", "COPY": PLACEHOLDER}));
}
