//! A stale, corrupt or unwritable code cache causes only a recompile.

use std::collections::BTreeMap;
use std::fs;
use std::time::SystemTime;

use futures_util::future::join_all;

use super::*;
use crate::support::in_both_modes;

in_both_modes!(
    later_runs_and_respawns_use_the_cache,
    file_rewritten_at_the_same_length_is_recompiled,
    many_modules_start_from_one_entry,
    damaged_entries_are_replaced,
    hosts_share_the_cache,
    unwritable_cache_is_skipped,
    the_cache_stays_within_its_limit,
);

/// Writes a plugin of an ES module and a CommonJS one, whose tool `app-value` returns `value`.
fn write_app(env: &TestEnv, value: u32) {
    env.write_file("app/opendesk.plugin.json", r#"{"id": "app", "entry": "index.mjs"}"#);
    env.write_file("app/value.cjs", format!("module.exports = () => '{value}'; // in CommonJS"));
    let entry =
        fs::read_to_string(env.write_plugin("app", &format!("{EVALUATOR} tool('value', value)"))).unwrap();
    env.write_file("app/index.mjs", format!("import value from './value.cjs'; {entry}"));
}

async fn run_app(env: &TestEnv, builder: Builder) -> String {
    let engine = builder.limits(create_limits(|_| {})).build().unwrap();
    engine.load(env.path("app"), Trust::Declared).await.unwrap();
    let value = call_tool(&engine, "app-value").await.unwrap();
    engine.shutdown().await;
    value
}

/// Returns the modification time and size of each cache entry.
fn list_cache_entries(env: &TestEnv) -> BTreeMap<PathBuf, (SystemTime, u64)> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().unwrap();
        (entry.path(), (metadata.modified().unwrap(), metadata.len()))
    };
    fs::read_dir(env.path("home/cache")).unwrap().map(Result::unwrap).map(describe).collect()
}

async fn later_runs_and_respawns_use_the_cache(env: TestEnv) {
    write_app(&env, 1);
    run_app(&env, env.builder()).await;
    let first = list_cache_entries(&env);
    assert!(first.len() >= 2, "{first:?}");

    let engine = env.build_engine();
    engine.load(env.path("app"), Trust::Declared).await.unwrap();
    eval(&engine, "app", CRASH).await.unwrap_err();
    assert_eq!(call_tool(&engine, "app-value").await.unwrap(), "1");
    engine.shutdown().await;
    // An entry that was missing, or that V8 rejected, would have been rewritten.
    assert_eq!(list_cache_entries(&env), first);
}

async fn file_rewritten_at_the_same_length_is_recompiled(env: TestEnv) {
    for value in [1, 2, 1] {
        write_app(&env, value);
        let file = fs::File::options().write(true).open(env.path("app/value.cjs")).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(run_app(&env, env.builder()).await, value.to_string());
    }
}

async fn many_modules_start_from_one_entry(env: TestEnv) {
    let write_chain_module = |n: u32, value: u32| {
        env.write_file(
            &format!("app/{n}.mjs"),
            format!("import sum from './{}.mjs'; export default sum + {value};", n + 1),
        )
    };
    write_app(&env, 0);
    env.write_file(
        "app/value.cjs",
        "const sum = require('./0.mjs').default; module.exports = () => `${sum}`;",
    );
    env.write_file("app/20.mjs", "export default 0;");
    (0..20).for_each(|n| drop(write_chain_module(n, 1)));
    assert_eq!(run_app(&env, env.builder()).await, "20");

    let mut others = list_cache_entries(&env);
    let pack = others.iter().max_by_key(|(_, (_, size))| size).unwrap().0.clone();
    let packed = BTreeMap::from([others.remove_entry(&pack).unwrap()]);
    others.keys().for_each(|other| fs::remove_file(other).unwrap());
    assert_eq!(run_app(&env, env.builder()).await, "20");
    assert_eq!(list_cache_entries(&env), packed, "nothing was compiled");

    write_chain_module(7, 2);
    assert_eq!(run_app(&env, env.builder()).await, "21");
    let updated = list_cache_entries(&env);
    assert!(updated.len() == 2 && updated[&pack] != packed[&pack], "{updated:?}");

    fs::File::options().write(true).open(&pack).unwrap().set_len(packed[&pack].1 / 2).unwrap();
    assert_eq!(run_app(&env, env.builder()).await, "21");
    assert_eq!(list_cache_entries(&env).len(), others.len() + 1);
}

async fn damaged_entries_are_replaced(env: TestEnv) {
    write_app(&env, 1);
    run_app(&env, env.builder()).await;
    let mut random = fastrand::Rng::with_seed(1);
    for damage in ["empty", "cut", "flipped", "swapped"] {
        let paths: Vec<_> = list_cache_entries(&env).into_keys().collect();
        let mut contents: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
        contents.rotate_left((damage == "swapped").into());
        for (path, bytes) in paths.iter().zip(&mut contents) {
            let offset = random.usize(..bytes.len());
            match damage {
                "empty" => bytes.clear(),
                "cut" => bytes.truncate(offset),
                "flipped" => bytes[offset] ^= 1,
                _ => {}
            }
            fs::write(path, bytes).unwrap();
        }
        assert_eq!(run_app(&env, env.builder()).await, "1", "{damage}");
        assert!(
            paths.iter().zip(contents).all(|(path, damaged)| fs::read(path).unwrap() != damaged),
            "{damage}"
        );
    }
}

async fn hosts_share_the_cache(env: TestEnv) {
    write_app(&env, 1);
    assert_eq!(join_all((0..6).map(|_| run_app(&env, env.builder()))).await, ["1"; 6]);
    let shared = list_cache_entries(&env);
    assert!(shared.keys().all(|path| path.file_name().unwrap().len() == 64), "a temporary file is left");
    run_app(&env, env.builder()).await;
    assert_eq!(list_cache_entries(&env), shared, "each entry is whole");
}

async fn unwritable_cache_is_skipped(env: TestEnv) {
    write_app(&env, 1);
    env.write_file("home/cache", "a file, which stops even the superuser");
    assert_eq!(run_app(&env, env.builder()).await, "1");
}

async fn the_cache_stays_within_its_limit(env: TestEnv) {
    const LIMIT: u64 = 8 << 10;
    env.write_file(&format!("home/cache/{}", "0".repeat(64)), [0; 4 * LIMIT as usize]);
    for value in 0..12 {
        write_app(&env, value);
        assert_eq!(run_app(&env, env.builder().code_cache_limit(LIMIT)).await, value.to_string());
        let size: u64 = list_cache_entries(&env).values().map(|(_, size)| size).sum();
        assert!((1..=LIMIT).contains(&size), "{size} bytes");
    }
}
