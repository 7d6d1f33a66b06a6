//! The quota over a plugin's data and temp directories.

use isoplug::{Grants, Limits};
use serde_json::json;

use super::Probe;
use crate::support::{TestEnv, in_both_modes, send_requests};

in_both_modes!(
    every_write_api_enforces_the_quota,
    empty_entries_count,
    unlinked_open_files_count,
    renames_and_links_transfer_usage,
    usage_survives_reloads_and_restarts,
);

/// `kib(count)` allocates `count` KiB, and `data` and `temp` are the plugin's directories.
const PRELUDE: &str = "void Object.assign(globalThis, {
    data: ctx.dataDir, temp: os.tmpdir(), kib: (count) => Buffer.alloc(count << 10, 'x'),
})";

/// A plugin with a quota of 1 MiB, which may also write to the workspace.
async fn load_probe(env: &TestEnv) -> Probe {
    let engine = env.builder().limits(Limits::default().with_disk_mib(1)).build().unwrap();
    let probe = Probe::load(engine, &Probe::install(env, "plugin", "write"), Grants::none()).await;
    probe.assert_allowed(&[PRELUDE]).await;
    probe
}

async fn every_write_api_enforces_the_quota(env: TestEnv) {
    env.write_file("workspace/large", vec![0; 300 << 10]);
    let probe = load_probe(&env).await;
    let fill = ["fs.writeFileSync(data + '/a', kib(800))", "fs.writeFileSync(temp + '/b', 'old')"];
    probe.assert_allowed(&fill).await;
    let denied_expressions = [
        "fs.writeFileSync(temp + '/b', kib(300))",
        "fsp.writeFile(os.homedir() + '/new', kib(300))",
        "fs.appendFileSync(temp + '/b', kib(300))",
        "fs.writeSync(fs.openSync(temp + '/b', 'a'), kib(300))",
        "fs.writevSync(fs.openSync(temp + '/b', 'r+'), [kib(150), kib(150)])",
        "fs.writeSync(fs.openSync(temp + '/b', 'r+'), 'x', 2 ** 40)",
        "fs.truncateSync(temp + '/b', 2 ** 40)",
        "fs.copyFileSync('large', temp + '/b')",
        "fsp.cp('large', temp + '/b')",
        "fs.renameSync('large', temp + '/b')",
        "fs.linkSync('large', temp + '/link')",
        "new Promise((_, reject) => fs.createWriteStream(temp + '/b', {flags: 'a'}).on('error', reject).end(kib(300)))",
    ];
    probe.assert_error_code("EDQUOT", &denied_expressions).await;
    probe.assert_value("fs.readFileSync(temp + '/b', 'utf8')", json!("old")).await;
    let concurrent =
        "Promise.allSettled([1, 2, 3, 4].map((name) => fsp.writeFile(`${temp}/${name}`, kib(100))))
        .then((outcomes) => outcomes.filter(({status}) => status === 'fulfilled').length)";
    probe.assert_value(concurrent, json!(2)).await;
    let allowed = [
        "fs.writeFileSync('outside', kib(2000))",
        "fs.writeFileSync(data + '/a', kib(800))",
        "fs.truncateSync(data + '/a', 400 << 10), fs.writeFileSync(data + '/c', kib(400))",
        "fs.rmSync(data + '/c'), fs.writeFileSync(data + '/d', kib(400))",
    ];
    probe.assert_allowed(&allowed).await;
}

async fn empty_entries_count(env: TestEnv) {
    let probe = load_probe(&env).await;
    let creations = [
        "fs.writeFileSync(name, '')",
        "fs.mkdirSync(name)",
        "fs.symlinkSync('seed', name)",
        "fs.linkSync(temp + '/seed', name)",
    ];
    for creation in creations {
        probe.assert_allowed(&["fs.writeFileSync(temp + '/seed', '')"]).await;
        let fill = format!(
            "Array.from({{length: 257}}, (_, index) => `${{temp}}/${{index}}`).forEach((name) => {creation})"
        );
        probe.assert_error_code("EDQUOT", &[&fill]).await;
        probe.assert_value("fs.readdirSync(temp).length", json!(256)).await;
        probe
            .assert_allowed(&[
                "fs.readdirSync(temp).forEach((name) => fs.rmSync(`${temp}/${name}`, {recursive: true}))",
            ])
            .await;
    }
}

async fn unlinked_open_files_count(env: TestEnv) {
    let probe = load_probe(&env).await;
    let write = "fs.writeFileSync(temp + '/a', kib(600))";
    probe
        .assert_allowed(&[write, "globalThis.fd = fs.openSync(temp + '/a'), fs.unlinkSync(temp + '/a')"])
        .await;
    probe.assert_error_code("EDQUOT", &[write]).await;
    probe.assert_allowed(&["fs.closeSync(fd)", write]).await;
    probe
        .assert_allowed(&["globalThis.fd = fs.openSync(temp + '/b', 'w'), fs.unlinkSync(temp + '/b')"])
        .await;
    probe.assert_error_code("EDQUOT", &["fs.writeSync(fd, kib(600))"]).await;
}

async fn renames_and_links_transfer_usage(env: TestEnv) {
    env.write_file("workspace/tree/inner/large", vec![0; 600 << 10]);
    let probe = load_probe(&env).await;
    let (write, grow) = ("fs.writeFileSync(temp + '/a', kib(600))", "fs.writeSync(fd, kib(600))");
    probe
        .assert_allowed(&[
            "globalThis.fd = fs.openSync('tree/inner/large', 'a')",
            "fs.renameSync('tree', data + '/tree')",
        ])
        .await;
    probe.assert_error_code("EDQUOT", &[write, grow]).await;
    probe.assert_allowed(&["fs.renameSync(data + '/tree', 'tree')", write, grow]).await;
    probe.assert_allowed(&["fs.linkSync(temp + '/a', 'twin')"]).await;
    probe.assert_error_code("EDQUOT", &["fs.appendFileSync('twin', kib(600))"]).await;
}

async fn usage_survives_reloads_and_restarts(env: TestEnv) {
    let probe = load_probe(&env).await;
    // The file is below a directory without read permission, at a path longer than `PATH_MAX`.
    let hide = "(() => {
        const chain = `/${'d'.repeat(250)}`.repeat(10);
        for (const name of ['top', 'next']) fs.mkdirSync(`${data}/${name}${chain}`, {recursive: true});
        fs.writeFileSync(`${data}/next${chain}/a`, kib(600));
        fs.renameSync(data + '/next', `${data}/top${chain}/next`);
        fs.chmodSync(data + '/top', 0o200);
        fs.writeFileSync(data + '/note', 'kept');
    })()";
    probe.assert_allowed(&[hide]).await;
    probe.engine.reload("probe").await.unwrap();
    let write = "fs.writeFileSync(os.tmpdir() + '/b', Buffer.alloc(600 << 10))";
    probe.assert_error_code("EDQUOT", &[write]).await;
    probe.engine.shutdown().await;

    let codes =
        [write, "fs.readFileSync(ctx.dataDir + '/note', 'utf8')", "fs.unlinkSync(ctx.dataDir + '/note')"];
    let requests = codes.map(|code| json!({"tool": "evaluate", "input": {"code": code}}));
    let (replies, _) =
        send_requests(env.create_command("run").arg("--disk=0").arg(env.path("plugin/probe.mjs")), &requests);
    assert!(replies[0]["data"]["message"].as_str().unwrap().contains("--disk"), "{}", replies[0]);
    assert_eq!(
        (&replies[1]["data"], &replies[2]["data"]),
        (&json!({"value": "kept"}), &json!({"value": null}))
    );
}
