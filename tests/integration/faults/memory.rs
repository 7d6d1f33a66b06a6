//! Every kind of allocation counts towards the memory limit, and garbage does not.

use super::*;
use crate::support::{in_both_modes, locate_fixture};

in_both_modes!(
    the_heap_is_limited,
    one_large_value_cannot_exceed_the_limit,
    a_clone_of_what_getters_return_is_limited,
    buffers_are_limited,
    webassembly_is_limited,
    native_objects_are_limited,
    modules_are_limited,
    one_huge_request_is_refused,
    garbage_does_not_count_towards_the_limit,
    metered_builtins_keep_their_behaviour,
    uncollected_mappings_are_freed_silently_with_their_plugin,
);

const SMALL_MEMORY_FLAGS: &[&str] = &["--memory=24"];

/// Defines `grower(...limits)`, whose export `grow(pages)` grows a memory that the module does not export.
const GROWER: &str = "const grower = (...limits) => new WebAssembly.Instance(new WebAssembly.Module(
    new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 127, 1, 127, 3, 2, 1, 0, 5, limits.length + 1, 1,
      ...limits, 7, 8, 1, 4, 103, 114, 111, 119, 0, 0, 10, 8, 1, 6, 0, 32, 0, 64, 0, 11]))).exports;";

/// Asserts that retaining `count` results of each expression terminates the plugin, which then restarts. Each
/// count amounts to a few times the limit, so an unmetered allocation fails the test without exhausting the
/// machine.
fn assert_limited(env: &TestEnv, allocations: &[(u32, &str)]) {
    let requests = allocations.iter().flat_map(|(count, expression)| {
        let retain =
            format!("{GROWER} const kept = []; for (let n = 0; n < {count}; n++) kept.push({expression});");
        // Sampled memory is detected after a short delay, so the call stays pending.
        let keep_pending =
            "new Promise((resolve) => { setInterval(() => kept, 1); setTimeout(resolve, 1e4) })";
        [
            create_eval_request(&format!("{retain} {keep_pending}")),
            create_eval_request("1"),
            json!({"reload": "faulty"}),
        ]
    });
    let (replies, _) = run_beside_neighbour(env, SMALL_MEMORY_FLAGS, &requests.collect::<Vec<_>>());
    for ((_, expression), replies) in allocations.iter().zip(replies.chunks(3)) {
        assert_eq!(replies[0]["error"]["code"], "out_of_memory", "{expression}: {}", replies[0]);
        assert_eq!(replies[1]["text"], "1", "{expression}: {}", replies[1]);
    }
}

async fn the_heap_is_limited(env: TestEnv) {
    let timer = "void setTimeout(() => {}, 1e6)";
    assert_limited(
        &env,
        &[(3_000_000, "{}"), (3_000_000, "void (kept.map_ ??= new Map()).set(n, n)"), (500_000, timer)],
    );
}

async fn one_large_value_cannot_exceed_the_limit(env: TestEnv) {
    for expression in ["Array(30).fill('x'.repeat(1 << 20)).join('')", "'x'.repeat(40 << 20).toUpperCase()"] {
        let requests = [
            create_eval_request(&format!("globalThis.kept = {expression}; 0")),
            create_eval_request("typeof kept"),
        ];
        let (replies, _) = run_beside_neighbour(&env, SMALL_MEMORY_FLAGS, &requests);
        let is_terminated =
            replies[1]["text"] == "undefined" || replies[1]["error"]["code"] == "out_of_memory";
        assert!(is_terminated, "{expression}: {replies:?}");
    }
}

async fn a_clone_of_what_getters_return_is_limited(env: TestEnv) {
    let clone = "const text = 'x'.repeat(1e6), signal = new Int32Array(new SharedArrayBuffer(4));
        const create = () => ({ get text() { Atomics.wait(signal, 0, 0, 2); return text } });
        structuredClone([Array.from({ length: 600 }, create), { get last() { throw new Error('granted') } }])";
    let (replies, _) = run_beside_neighbour(&env, SMALL_MEMORY_FLAGS, &[create_eval_request(clone)]);
    assert!(replies[0]["error"]["message"].as_str().unwrap().contains("out of memory"), "{replies:?}");
}

async fn buffers_are_limited(env: TestEnv) {
    let allocations = [
        (100, "new Uint8Array(1e6).fill(1)"),
        (100, "new SharedArrayBuffer(1e6)"),
        (3_000_000, "((() => { try { n || new ArrayBuffer(2e8) } catch {} })(), {})"),
        (100, "new TextEncoder().encode('x'.repeat(1e6))"),
        (100, "new Blob([new Uint8Array(1e6)])"),
        (100, "URL.createObjectURL(new Blob(['x'.repeat(1e6)]))"),
        (100, "new ArrayBuffer(1e6, { maxByteLength: 1e6 })"),
        (10, "((buffer) => (buffer.resize(1e7), buffer))(new ArrayBuffer(0, { maxByteLength: 1e9 }))"),
        (10, "((buffer) => (buffer.grow(1e7), buffer))(new SharedArrayBuffer(0, { maxByteLength: 1e9 }))"),
        (2000, "new ArrayBuffer(1, { maxByteLength: 1e5 }).transfer()"),
        (
            2000,
            "structuredClone([kept.source ??= new Uint8Array(new ArrayBuffer(1, { maxByteLength: 1e5 }))])",
        ),
        (2000, "new (new Uint8Array().buffer.constructor)(1, { maxByteLength: 1e5 })"),
    ];
    assert_limited(&env, &allocations);
}

async fn webassembly_is_limited(env: TestEnv) {
    let allocations = [
        (10, "new WebAssembly.Memory({ initial: 150 })"),
        (10, "((memory) => (memory.grow(150), memory))(new WebAssembly.Memory({ initial: 0 }))"),
        (10, "grower(0, 120)"),
        (10, "((exports) => (exports.grow(150), exports))(grower(0, 0))"),
        (10, "((exports) => (exports.grow(150), exports))(grower(3, 0, 255, 127))"),
        (100, "new WebAssembly.Table({ initial: 1e5, element: 'anyfunc' })"),
        (2000, "grower(0, 0)"),
    ];
    assert_limited(&env, &allocations);
}

async fn native_objects_are_limited(env: TestEnv) {
    let allocations = [
        (2000, "new Intl.DateTimeFormat()"),
        (20_000, "new Intl.Segmenter()"),
        (2000, "new Intl.NumberFormat()"),
        (150, "((format) => (format.formatRange(0, 1), format))(new Intl.DateTimeFormat())"),
        (2000, "(Object.entries = () => [], new Intl.DateTimeFormat())"),
        (100, "new Intl.Segmenter().segment(kept.text ??= 'x'.repeat(5e5))"),
        (100, "(kept.segments ??= new Intl.Segmenter().segment('x'.repeat(5e5)))[Symbol.iterator]()"),
    ];
    assert_limited(&env, &allocations);
}

async fn modules_are_limited(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.env.write_file("app/opendesk.plugin.json", r#"{"id": "app", "entry": "index.mjs"}"#);
    fixture.env.write_file(
        "app/index.mjs",
        std::fs::read(fixture.write_plugin("app", "globalThis.load = (name) => import(name)")).unwrap(),
    );
    for index in 0..12 {
        fixture.env.write_file(&format!("app/{index}.json"), " ".repeat(1 << 20) + "0");
    }
    let load =
        Load::new(fixture.env.path("app"), Trust::Declared).limits(create_limits(|_| {}).with_memory_mib(10));
    fixture.engine.load_with(load).await.unwrap();
    let error = fixture
        .eval("app", "(async () => { for (let n = 0; n < 12; n++) await load(`./${n}.json`) })()")
        .await;
    let error = error.unwrap_err();
    assert!(
        ["do not fit", "out of memory"].iter().any(|expected| error.message().contains(expected)),
        "{error}"
    );

    // Each query string creates another module record for the same source.
    fixture.env.write_file("app/empty.mjs", "");
    fixture.engine.reload("app").await.unwrap();
    let endless =
        "(async () => { for (let n = 0; n < 2e4; n++) await load(`./empty.mjs?${n}` + 'x'.repeat(2000)) })()";
    assert_eq!(fixture.eval("app", endless).await.unwrap_err().kind(), isoplug::ErrorKind::OutOfMemory);
    fixture.assert_neighbour_survived().await;
}

async fn one_huge_request_is_refused(env: TestEnv) {
    let many = "Array(200).fill('x'.repeat(1e6))";
    let huge = [
        "new ArrayBuffer(2e8)".into(),
        "new ArrayBuffer(2e8, { maxByteLength: 2e8 })".into(),
        "new ArrayBuffer(0, { maxByteLength: 2e8 }).resize(2e8)".into(),
        "new ArrayBuffer(0, { maxByteLength: 2e8 }).transfer(2e8)".into(),
        "new SharedArrayBuffer(0, { maxByteLength: 2e8 }).grow(2e8)".into(),
        "new WebAssembly.Memory({ initial: 3000 })".into(),
        "new WebAssembly.Memory({ initial: 0 }).grow(3000)".into(),
        "grower(0, 255, 127)".into(),
        "new URLSearchParams('a&'.repeat(2e6))".into(),
        format!("new URLSearchParams({many}.map((text) => ['a', text])).toString()"),
        format!("structuredClone({{ in: new Map([[1, {many}]]) }})"),
    ];
    let create_attempt = |code: &String| {
        create_eval_request(&format!("{GROWER} try {{ {code}; 'made' }} catch (error) {{ error.name }}"))
    };
    let mut requests: Vec<_> = huge.iter().map(create_attempt).collect();
    requests.push(create_eval_request(&format!("{GROWER} grower(0, 0).grow(3000)")));
    let (replies, _) = run_beside_neighbour(&env, SMALL_MEMORY_FLAGS, &requests);
    for (code, reply) in huge.iter().zip(&replies) {
        assert_eq!(reply["text"], "RangeError", "{code}: {reply}");
    }
    assert_eq!(replies[huge.len()]["text"], "-1");
}

async fn uncollected_mappings_are_freed_silently_with_their_plugin(env: TestEnv) {
    // The large buffer starts a garbage collection, which V8 finishes while the isolate is disposed.
    let create_round = |mebibytes| {
        let garbage = format!(
            "for (let n = 0; n < 50; n++) new WebAssembly.Memory({{ initial: 0 }});
            globalThis.kept = [new ArrayBuffer({mebibytes} << 20), new ArrayBuffer(1 << 20)]"
        );
        [create_eval_request(&garbage), json!({"reload": "faulty"})]
    };
    let (replies, log) =
        run_beside_neighbour(&env, &[], &(60..120).step_by(5).flat_map(create_round).collect::<Vec<_>>());
    assert!(replies.iter().all(|reply| reply["status"] == "ok"), "{replies:?}");
    assert_eq!(log, "");
}

async fn garbage_does_not_count_towards_the_limit(env: TestEnv) {
    let garbage = [
        (100, "new Uint8Array(4e6)"),
        (100, "new ArrayBuffer(4e6, { maxByteLength: 1e9 })"),
        (50, "new SharedArrayBuffer(0, { maxByteLength: 1e9 }).grow(4e6)"),
        (50, "grower(0, 30).grow(30)"),
        (600, "new Intl.DateTimeFormat()"),
        (50, "new Blob([new Uint8Array(1e6)]); await new Promise((resolve) => setTimeout(resolve))"),
        (200_000, "clearTimeout(setTimeout(() => {}, 1e6))"),
    ];
    let create_request = |(count, code): &(u32, &str)| {
        create_eval_request(&format!(
            "{GROWER} (async () => {{ for (let n = 0; n < {count}; n++) {{ {code} }} }})()"
        ))
    };
    let (replies, _) = run_beside_neighbour(
        &env,
        SMALL_MEMORY_FLAGS,
        &garbage.iter().map(create_request).collect::<Vec<_>>(),
    );
    for ((_, code), reply) in garbage.iter().zip(replies) {
        assert_eq!(reply["status"], "ok", "{code}: {reply}");
    }
}

async fn metered_builtins_keep_their_behaviour(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.engine.load(locate_fixture("metered-builtins.mjs"), Trust::Declared).await.unwrap();
    fixture.assert_neighbour_survived().await;
}
