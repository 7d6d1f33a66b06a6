//! When a bundle's bytecode runs, and when it must not.

use std::fs;

use isoplug::package::bundle::Build;
use isoplug::{ErrorKind, Grants, Load, Trust};
use serde_json::json;

use super::{
    BundleParts, assert_contains, build_bundle, build_engine, create_bytecode_trust, find_text, run_plugin,
    write_plugin,
};
use crate::support::{TestEnv, in_both_modes};

in_both_modes!(
    bytecode_that_differs_from_the_source_runs_only_under_its_grant,
    other_v8_version_recompiles_or_fails,
    bytecode_without_source_survives_errors_and_garbage_collection,
);

async fn bytecode_that_differs_from_the_source_runs_only_under_its_grant(env: TestEnv) {
    let path =
        build_bundle(&env, Build::new(write_plugin(&env, "index.mjs", "", "return 'reviewed';"))).await.path;
    let mut parts = BundleParts::read(&path);
    let start = parts.find_bytecode_offset();
    let offset = start + find_text(&parts.contents[start..], "reviewed").unwrap();
    parts.contents[offset..offset + 8].copy_from_slice(b"smuggled");
    parts.write_file(&path);

    // This order shows that a load with the bytecode grant caches nothing that a load without it would run.
    assert_eq!(run_plugin(&env, &path, create_bytecode_trust()).await.unwrap(), "smuggled");
    assert_eq!(run_plugin(&env, &path, Trust::Declared).await.unwrap(), "reviewed");
    let engine = build_engine(&env);
    engine.load_with(Load::new(&path, create_bytecode_trust()).cap(Grants::none())).await.unwrap();
    assert_eq!(engine.call_tool("run", json!({})).await.unwrap().text, "reviewed");

    // An approval covers the scanned source, not the bytecode.
    #[cfg(feature = "store")]
    {
        use isoplug::store::{Source, Start};
        let engine = super::build_engine(&env);
        let stage = engine.store().stage(Source::Path(path.clone())).await.unwrap();
        engine.store().approve(&stage.id, Start::AsBefore).await.unwrap();
        engine.load_with(engine.store().load("p")).await.unwrap();
        assert_eq!(engine.call_tool("run", json!({})).await.unwrap().text, "reviewed");
    }

    // Without the grant, the bytecode is not decoded.
    parts.contents[start..].fill(0xff);
    parts.write_file(&path);
    assert_eq!(run_plugin(&env, &path, Trust::Declared).await.unwrap(), "reviewed");
    assert_contains(
        run_plugin(&env, &path, create_bytecode_trust()).await.unwrap_err(),
        "bytecode is damaged",
    );
}

async fn other_v8_version_recompiles_or_fails(env: TestEnv) {
    let plugin = write_plugin(&env, "index.mjs", "", "return 'ran';");
    for source in [true, false] {
        let built = build_bundle(&env, Build::new(&plugin).source(source)).await;
        let (mut renamed, mut rebuilt) = (BundleParts::read(&built.path), BundleParts::read(&built.path));
        renamed.header["compiled"]["by"] = json!("V8 9.9.9");
        renamed.write_file(&built.path);
        let outcome = run_plugin(&env, &built.path, create_bytecode_trust()).await;
        // Corrupts the V8 version hash that follows the magic number, which V8 itself checks.
        let start = rebuilt.find_bytecode_offset();
        let magic = rebuilt.contents[start..].windows(2).position(|pair| pair == [0xde, 0xc0]).unwrap();
        rebuilt.contents[start + magic + 2] ^= 1;
        rebuilt.write_file(&built.path);
        let rejected = run_plugin(&env, &built.path, create_bytecode_trust()).await;
        if source {
            assert_eq!([outcome.unwrap(), rejected.unwrap()], ["ran", "ran"]);
        } else {
            let error = outcome.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Incompatible);
            assert_contains(&error, "V8 9.9.9");
            assert_contains(error, &built.bundle.compiled_by.unwrap());
            assert_contains(rejected.unwrap_err(), "has no source");
        }
    }
}

async fn bytecode_without_source_survives_errors_and_garbage_collection(env: TestEnv) {
    env.write_file("p/lib.cjs", "exports.late = function () { return import('./late.mjs'); };");
    env.write_file("p/late.mjs", "export default 'é';");
    env.write_file("p/unused.ts", "const confidential = 1;");
    // V8 reparses each of these kinds of function to format the error message.
    let head = "// confidential 😀
        import { late } from './lib.cjs';
        const no = {};
        const faults = [
          () => no.call(), async () => no.call(), async x => x.y.z, function () { const [a] = no; },
          () => new (class { x; y = no.call(); })(), () => class { static y = no.call(); },
          () => class { a = 1; static { no.call(); } }, () => new (class { static s; #p() {} y = no.a.b; })(),
          () => new (class extends Object { constructor() { no.call(); } })(), () => ({ get a() { return no.a.b; } }).a,
          () => [...(function* () { no.call(); })()], () => new (class { f = async () => no.call(); })().f(),
        ];
        const rarely = () => '!';";
    let body = "let thrown = 0;
        for (const fault of faults) {
          try { await fault(); } catch (error) { thrown += error.stack.startsWith('TypeError'); }
        }
        // Enough full collections that V8 would drop the bytecode of what has not run.
        for (let n = 0; n < 60; n++) new ArrayBuffer(48 << 20);
        return thrown + (await late()).default + rarely();";
    let built =
        build_bundle(&env, Build::new(write_plugin(&env, "index.mjs", head, body)).source(false)).await;
    let bytes = fs::read(&built.path).unwrap();
    assert_eq!([find_text(&bytes, "confidential"), find_text(&bytes, "no.call()")], [None, None]);

    let error = run_plugin(&env, &built.path, Trust::Declared).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    assert_contains(error, "--trust-bytecode");
    assert_contains(
        &build_engine(&env).validate(&built.path).await.findings.last().unwrap().message,
        "not scanned",
    );
    assert_eq!(run_plugin(&env, &built.path, create_bytecode_trust()).await.unwrap(), "12é!");
}
