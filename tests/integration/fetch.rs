//! `fetch` against loopback servers. An injected resolver supplies the DNS results.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use isoplug::{Engine, ErrorKind, EventKind, Grants, Limits, Trust};
use serde_json::{Value, json};

use crate::http_server::Server;
use crate::support::{TestEnv, in_both_modes, wait_for_event, with_timeout};

in_both_modes!(
    only_granted_hosts_are_reached,
    name_that_resolves_to_loopback_needs_that_address,
    each_redirect_is_checked,
    redirects_follow_the_standard,
    credentials_stay_with_their_origin,
    issued_secrets_stay_with_their_origin,
    content_codings_are_decoded,
    zstd_is_decoded,
    bodies_arrive_and_connections_are_reused,
    bodies_stream_both_ways,
    unread_body_applies_backpressure,
    abort_and_unload_close_the_connection,
    decompression_is_bounded,
    failures_have_node_error_codes,
);

#[cfg(feature = "mcp")]
in_both_modes!(an_mcp_servers_redirect_drops_issued_secrets);

const EVALUATE: &str = "
    const echo = async (...given) => (await ctx.runtime.fetch(...given)).json();
    const getErrorCode = (promise) => promise.then(() => 'no error', (error) => error.cause?.code ?? error.name);
    tool('eval', async ({ code, url }) => ({ resultObject: await eval(`(async () => { ${code} })()`) }));";

/// A plugin that evaluates the given code, with the `url` of a loopback server in scope.
struct Fetcher {
    engine: Engine,
    server: Arc<Server>,
}

impl Fetcher {
    /// Grants the plugin `hosts`, with `PORT` replaced by the server's port.
    async fn new(env: &TestEnv, hosts: &[&str]) -> Self {
        let server = Server::start().await;
        let builder =
            env.builder().limits(Limits::default().with_memory_mib(32)).resolver(|name| match name {
                "api.test" => Ok(vec![Ipv4Addr::LOCALHOST.into()]),
                "panic.test" => panic!("the resolver is broken"),
                _ => Err(io::Error::other("no such name")),
            });
        let mut grants = Grants::none();
        grants.network = hosts.iter().map(|host| host.replace("PORT", &server.port.to_string())).collect();
        let engine = builder.build().unwrap();
        engine.load(env.write_plugin("p", EVALUATE), Trust::Only(grants)).await.unwrap();
        Self { engine, server }
    }

    async fn try_evaluate(&self, code: &str) -> isoplug::Result<Value> {
        let code = code.replace("PORT", &self.server.port.to_string());
        let output = self.engine.call_tool("eval", json!({"code": code, "url": self.server.url()})).await?;
        Ok(output.data.map(Value::from).unwrap_or_default())
    }

    async fn evaluate(&self, code: &str) -> Value {
        self.try_evaluate(code).await.unwrap()
    }

    async fn expect_denial(&self, url: &str) -> String {
        let error = self.try_evaluate(&format!("await fetch(`{url}`)")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{url}: {error}");
        error.to_string()
    }
}

async fn only_granted_hosts_are_reached(env: TestEnv) {
    let (plugin, other) = (Fetcher::new(&env, &["127.0.0.1:PORT"]).await, Server::start().await);
    let host =
        plugin.evaluate("return (await echo(url, { headers: { Host: 'other.test' } })).headers.host").await;
    assert_eq!(host, plugin.server.host());

    let mut events = plugin.engine.events();
    assert!(plugin.expect_denial(&other.url()).await.contains(&format!("--allow-net {}", other.host())));
    let is_expected_denial =
        |kind| matches!(kind, EventKind::Denied(denial) if denial.resource == other.host());
    wait_for_event(&mut events, |event| is_expected_denial(event.kind).then_some(())).await;
    plugin.expect_denial("http://localhost:PORT").await;
    assert_eq!(other.connections.load(SeqCst), 0);
    assert_eq!(
        plugin.evaluate("return getErrorCode(fetch('file:///' + ctx.pluginDir))").await,
        "ERR_INVALID_URL_SCHEME"
    );
}

async fn name_that_resolves_to_loopback_needs_that_address(env: TestEnv) {
    let plugin = Fetcher::new(&env, &["api.test", "*"]).await;
    assert!(plugin.expect_denial("http://api.test:PORT").await.contains("the name resolves to 127.0.0.1"));
    for host in ["localhost", "127.0.0.1", "127.1", "0x7f000001", "2130706433", "[::ffff:127.0.0.1]"] {
        plugin.expect_denial(&format!("http://{host}:PORT")).await;
    }
    assert_eq!(plugin.server.connections.load(SeqCst), 0);

    let (plugin, other) = (Fetcher::new(&env, &["api.test", "127.0.0.1:PORT"]).await, Server::start().await);
    assert_eq!(plugin.evaluate("return (await fetch('http://api.test:PORT')).status").await, 200);
    plugin.expect_denial(&format!("http://api.test:{}", other.port)).await;
    let plugin = Fetcher::new(&env, &["localhost:PORT"]).await;
    assert_eq!(plugin.evaluate("return (await fetch('http://localhost:PORT')).status").await, 200);
}

async fn each_redirect_is_checked(env: TestEnv) {
    let (plugin, other) = (Fetcher::new(&env, &["api.test", "127.0.0.1:PORT"]).await, Server::start().await);
    for target in [other.url(), format!("http://api.test:{}", other.port)] {
        plugin.expect_denial(&format!("${{url}}/redirect/302?/redirect/307?{target}")).await;
    }
    assert_eq!(other.connections.load(SeqCst), 0);
    let code = "const { redirected, url: last } = await fetch(`${url}/redirect/302?/end#part`); return [redirected, last]";
    assert_eq!(plugin.evaluate(code).await, json!([true, plugin.server.url() + "/end"]));
}

async fn redirects_follow_the_standard(env: TestEnv) {
    let code = "
        const post = async (status) => {
          const { method, body, headers } = await echo(`${url}/redirect/${status}?/`, { method: 'POST', body: 'x' });
          return [method, body, 'content-type' in headers];
        };
        const manual = await fetch(`${url}/redirect/301?/there`, { redirect: 'manual' });
        const streamed = { method: 'PUT', body: new Blob(['x']).stream(), duplex: 'half' };
        return [await post(302), await post(303), await post(308), manual.status, manual.headers.get('location'),
          await getErrorCode(fetch(`${url}/redirect/302?/`, { redirect: 'error' })),
          await getErrorCode(fetch(`${url}/redirect/302`)),
          await getErrorCode(fetch(`${url}/redirect/307?/`, streamed))];";
    let (get, expected_code) = (json!(["GET", "", false]), "ERR_HTTP_REDIRECT");
    let expected =
        json!([get, get, ["POST", "x", true], 301, "/there", expected_code, expected_code, expected_code]);
    assert_eq!(Fetcher::new(&env, &["127.0.0.1:PORT"]).await.evaluate(code).await, expected);
}

async fn credentials_stay_with_their_origin(env: TestEnv) {
    let code = "
        const headers = { Authorization: 'a', Cookie: 'c', 'X-Api-Key': 'k', 'X-Trace': 't' };
        const kept = async (target) => {
          const seen = await echo(`${url}/redirect/307?${target}`, { headers });
          return Object.keys(headers).filter((name) => name.toLowerCase() in seen.headers).join();
        };
        return [await kept('/'), await kept(`http://api.test:PORT/redirect/307?${url}`)];";
    let received_headers = Fetcher::new(&env, &["api.test", "127.0.0.1:PORT"]).await.evaluate(code).await;
    assert_eq!(received_headers, json!(["Authorization,Cookie,X-Api-Key,X-Trace", "X-Trace"]));
}

async fn bodies_arrive_and_connections_are_reused(env: TestEnv) {
    let plugin = Fetcher::new(&env, &["127.0.0.1:PORT"]).await;
    let code = "
        const form = new FormData();
        form.append('file', new Blob(['bytes']), 'a.txt');
        const sent = await echo(url, { method: 'POST', body: form });
        const received = await new Response(sent.body, sent).formData();
        const large = 'é'.repeat(1 << 20);
        const empty = await fetch(`${url}/status/204`);
        for (let unread = 0; unread < 300; unread++) await fetch(url);
        return [await received.get('file').text(),
          (await echo(url, { method: 'PUT', body: large, headers: { 'content-length': 1 } })).body === large,
          (await echo(url, { method: 'POST' })).headers['content-length'],
          empty.body, empty.statusText, empty.headers.getSetCookie()];";
    assert_eq!(plugin.evaluate(code).await, json!(["bytes", true, "0", null, "No Content", ["a=1"]]));
    assert!(plugin.server.connections.load(SeqCst) < 30);
}

async fn bodies_stream_both_ways(env: TestEnv) {
    let code = "
        const { readable, writable } = new TextEncoderStream();
        const writer = writable.getWriter();
        writer.write('ping');
        const response = await fetch(`${url}/mirror`, { method: 'POST', body: readable, duplex: 'half' });
        const seen = [];
        for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
          if (seen.push(text) === 1) writer.write('pong');
          else writer.close();
        }
        async function* broken() { yield 'half'; throw Object.assign(new Error(), { code: 'MINE' }); }
        return [...seen, await getErrorCode(fetch(url, { method: 'POST', body: broken(), duplex: 'half' }))];";
    assert_eq!(
        Fetcher::new(&env, &["127.0.0.1:PORT"]).await.evaluate(code).await,
        json!(["ping", "pong", "MINE"])
    );
}

async fn unread_body_applies_backpressure(env: TestEnv) {
    let plugin = Fetcher::new(&env, &["127.0.0.1:PORT"]).await;
    plugin
        .evaluate(
            "globalThis.held = await fetch(`${url}/endless`); for (let i = 0; i < 200; i++) await echo(url);",
        )
        .await;
    assert!(plugin.server.sent.load(SeqCst) < 24 << 20);
    // Streams twice the plugin's memory limit.
    let code = "let left = 64 << 20; for await (const chunk of held.body) if ((left -= chunk.length) <= 0) return true;";
    assert_eq!(plugin.evaluate(code).await, true);
    with_timeout(plugin.server.connection_closed.notified()).await;
}

async fn abort_and_unload_close_the_connection(env: TestEnv) {
    let plugin = Fetcher::new(&env, &["127.0.0.1:PORT"]).await;
    let code = "
        const controller = new AbortController();
        const reading = (await fetch(`${url}/endless`, controller)).text();
        controller.abort();
        return [await getErrorCode(reading), await getErrorCode(fetch(url, controller))];";
    assert_eq!(plugin.evaluate(code).await, json!(["AbortError", "AbortError"]));
    with_timeout(plugin.server.connection_closed.notified()).await;
    let code = "return getErrorCode(fetch(`${url}/silent`, { signal: AbortSignal.timeout(20) }))";
    assert_eq!(plugin.evaluate(code).await, "TimeoutError");

    let plugin = Fetcher::new(&env, &["127.0.0.1:PORT"]).await;
    plugin.evaluate("globalThis.held = await fetch(`${url}/endless`)").await;
    plugin.engine.unload("p").await.unwrap();
    with_timeout(plugin.server.connection_closed.notified()).await;
}

async fn decompression_is_bounded(env: TestEnv) {
    let plugin = Fetcher::new(&env, &["127.0.0.1:PORT"]).await;
    for encoding in ["gzip", "deflate", "br"] {
        assert_eq!(
            plugin.evaluate(&format!("return (await fetch(`${{url}}/{encoding}`)).text()")).await,
            "hello"
        );
    }
    assert_eq!(
        plugin.evaluate("return getErrorCode((await fetch(`${url}/corrupt`)).text())").await,
        "Z_DATA_ERROR"
    );
    let error = plugin.try_evaluate("await (await fetch(`${url}/bomb`)).bytes()").await.unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory || error.message().contains("memory limit"), "{error}");
    assert_eq!(plugin.evaluate("return (await fetch(url)).ok").await, true);
}

async fn issued_secrets_stay_with_their_origin(env: TestEnv) {
    let (server, other) = (Server::start().await, Server::start().await);
    let source =
        |_: &isoplug::secrets::Request<'_>| -> isoplug::secrets::Found { Ok(Some("s3cr/t+välue".into())) };
    let engine = env.builder().secrets(source).build().unwrap();
    let grants = Grants::none().secret("key").network("127.0.0.1");
    engine.load(env.write_plugin("p", EVALUATE), Trust::Only(grants)).await.unwrap();
    let plugin = Fetcher { engine, server };
    plugin
        .evaluate(
            "(await import('node:fs')).writeFileSync(ctx.dataDir + '/key', await ctx.runtime.secret('key'))",
        )
        .await;
    // The next instance reads the secret from a file, without requesting it.
    plugin.engine.reload("p").await.unwrap();
    let code = "
        const secret = (await import('node:fs')).readFileSync(ctx.dataDir + '/key', 'utf8');
        const headers = {
          apikey: secret, prefixed: `Token ${secret}`, utf8: Buffer.from(secret).toString('latin1'),
          percent: encodeURIComponent(secret), base64: Buffer.from(`user:${secret}`).toString('base64'),
          hex: Buffer.from(secret).toString('hex'), harmless: 'value',
        };
        const listReceived = async (target) => {
          const received = await echo(`${url}/redirect/307?${target}`, { headers });
          return Object.keys(headers).filter((name) => name in received.headers).join();
        };
        return [await listReceived('/'), await listReceived('OTHER')];";
    let received = plugin.evaluate(&code.replace("OTHER", &other.url())).await;
    assert_eq!(received, json!(["apikey,prefixed,utf8,percent,base64,hex,harmless", "harmless"]));
}

#[cfg(feature = "mcp")]
async fn an_mcp_servers_redirect_drops_issued_secrets(env: TestEnv) {
    let (server, other) = (Server::start().await, Server::start().await);
    let source =
        |_: &isoplug::secrets::Request<'_>| -> isoplug::secrets::Found { Ok(Some("s3cret-value".into())) };
    let engine = env.builder().secrets(source).build().unwrap();
    let setup = format!(
        "const headers = {{ apikey: await ctx.runtime.secret('key'), harmless: 'value' }};
         ctx.mcps.registerServer({{ name: 'u', transport: 'streamableHttp', url: '{}/redirect/307?{}', headers }});",
        server.url(),
        other.url()
    );
    let grants = Grants::none().secret("key").network("127.0.0.1");
    engine.load(env.write_plugin("p", &setup), Trust::Only(grants)).await.unwrap();
    // Neither server implements MCP, but the call makes the client connect.
    engine.call_tool("u__any", json!({})).await.unwrap_err();
    assert_eq!(server.last_headers.lock()["apikey"], "s3cret-value");
    let received = other.last_headers.lock();
    assert!(received.contains_key("harmless") && !received.contains_key("apikey"), "{received:?}");
}

async fn content_codings_are_decoded(env: TestEnv) {
    let plugin = Fetcher::new(&env, &["127.0.0.1"]).await;
    let code = "
        const { gzipSync, deflateSync, deflateRawSync } = await import('node:zlib');
        const text = 'hello '.repeat(30_000);
        const decode = async (codings, body) => {
          const response = await fetch(`${url}/encoded/${codings}`, { method: 'POST', body });
          return (await response.text()) === text;
        };
        return [
          await decode('deflate', deflateRawSync(text)),
          await decode('deflate,GZIP', gzipSync(deflateSync(text))),
          await decode('gzip/deflate,x-gzip', gzipSync(deflateRawSync(gzipSync(text)))),
          await decode('gzip,unknown', text),
          await getErrorCode(decode('gzip,gzip', gzipSync(text))),
          await getErrorCode(decode('gzip', gzipSync(text).subarray(0, 100))),
          await getErrorCode(decode(Array(6).fill('gzip'), text)),
        ];";
    let expected = json!([true, true, true, true, "Z_DATA_ERROR", "Z_DATA_ERROR", "Z_DATA_ERROR"]);
    assert_eq!(plugin.evaluate(code).await, expected);
}

async fn zstd_is_decoded(env: TestEnv) {
    let plugin = Fetcher::new(&env, &["127.0.0.1"]).await;
    let code = "
        const { gzipSync } = await import('node:zlib');
        // The magic number, a window of 2 ** windowBits, and a last block of five times 'a'.
        const createFrame = (windowBits) => Buffer.from([0x28, 0xb5, 0x2f, 0xfd, 0, (windowBits - 10) << 3, 0x2b, 0, 0, 0x61]);
        const decode = async (codings, body) => (await fetch(`${url}/encoded/${codings}`, { method: 'POST', body })).text();
        const frame = createFrame(23);
        return [
          await decode('zstd', frame),
          await decode('zstd,gzip', gzipSync(Buffer.concat([frame, frame]))),
          await getErrorCode(decode('zstd', frame.subarray(0, -1))),
          await getErrorCode(decode('zstd', createFrame(24))),
        ];";
    assert_eq!(plugin.evaluate(code).await, json!(["aaaaa", "aaaaaaaaaa", "Z_DATA_ERROR", "Z_DATA_ERROR"]));
}

async fn failures_have_node_error_codes(env: TestEnv) {
    let plugin = Fetcher::new(&env, &["*.test", "127.0.0.1"]).await;
    // The socket is bound but not listening, so no other process can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let error = plugin.try_evaluate("await fetch('http://unknown.test')").await.unwrap_err();
    assert!(error.message().contains("fetch failed: cannot resolve unknown.test: no such name"), "{error}");
    assert_eq!(plugin.evaluate("return getErrorCode(fetch('http://panic.test'))").await, "ENOTFOUND");
    let code = format!("return getErrorCode(fetch('http://{}'))", closed.local_addr().unwrap());
    assert_eq!(plugin.evaluate(&code).await, "ECONNREFUSED");
    let code = "
        const controller = new AbortController();
        const failure = await Promise.race(Array.from({ length: 257 }, () => getErrorCode(fetch(`${url}/silent`, controller))));
        controller.abort();
        return failure;";
    assert_eq!(plugin.evaluate(code).await, "EMFILE");
}

/// Only Linux reads its root certificates from `SSL_CERT_FILE`.
#[cfg(target_os = "linux")]
mod tls {
    use tokio_rustls::rustls::ServerConfig;
    use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

    use super::*;

    in_both_modes!(certificates_are_verified_and_proxies_ignored);

    async fn certificates_are_verified_and_proxies_ignored(env: TestEnv) {
        let generate_certificate =
            |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let (trusted, unrelated) = (generate_certificate("localhost"), generate_certificate("stranger.test"));
        let key = PrivatePkcs8KeyDer::from(trusted.signing_key.serialize_der()).into();
        #[allow(deprecated, reason = "it is the provider that the engine is built with")]
        let provider = tokio_rustls::rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![trusted.cert.der().clone()], key);
        let server = Server::start_with(Some(Arc::new(config.unwrap()).into())).await;
        let (plugin, proxy) = (env.write_plugin("p", EVALUATE), Server::start().await);

        for (root, host, expected) in [
            (&trusted, "localhost", "no error"),
            (&trusted, "127.0.0.1", "ERR_TLS_CERT_ALTNAME_INVALID"),
            (&unrelated, "localhost", "UNABLE_TO_VERIFY_LEAF_SIGNATURE"),
        ] {
            let input = json!({"code": "return getErrorCode(echo(url))", "url": format!("https://{host}:{}", server.port)});
            let mut call = env.create_command("call");
            call.arg(&plugin).args(["eval", &input.to_string(), "--allow-net", host]);
            call.env("SSL_CERT_FILE", env.write_file("root.pem", root.cert.pem())).env_remove("SSL_CERT_DIR");
            call.env("HTTPS_PROXY", proxy.url()).env_remove("NO_PROXY").env_remove("no_proxy");
            let output = tokio::process::Command::from(call).output().await.unwrap();
            assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{output:?}");
        }
        assert_eq!(proxy.connections.load(SeqCst), 0);
    }
}
