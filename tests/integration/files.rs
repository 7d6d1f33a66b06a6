//! File permission checks in each API: the sync, callback and promise forms of `node:fs`, `import` and
//! `require`.

mod disk_quota;
mod imports;
mod shutdown;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use isoplug::grants::Programs;
use isoplug::{Engine, ErrorKind, Grants, Load, Trust};
use serde_json::{Value, json};

use crate::support::{Mode, TestEnv, in_both_modes, locate_fixture, send_requests};

in_both_modes!(
    a_plugin_has_its_own_files_and_no_others,
    declarations_and_flags_grant_only_the_named_paths,
    links_and_parent_segments_cannot_escape_a_grant,
    engine_directories_are_denied_inside_a_workspace,
    git_is_never_written,
    the_code_of_loaded_plugins_is_never_written,
    denials_do_not_reveal_whether_a_path_exists,
    dependencies_are_readable_once_resolved,
    racing_a_symlink_swap_bypasses_no_check,
    pipes_devices_and_limits_fail_fast,
    a_tsconfig_above_the_plugin_redirects_no_import,
    the_null_device_opens_but_does_not_change,
    a_search_of_path_finds_only_granted_programs,
);
#[cfg(target_os = "linux")]
in_both_modes!(only_readable_paths_can_be_watched);

const DENIED: &str = "ERR_ACCESS_DENIED";

/// A copy of `fixtures/files`, whose tool evaluates an expression.
struct Probe {
    engine: Engine,
}

impl Probe {
    fn install(env: &TestEnv, directory: &str, filesystem: &str) -> std::path::PathBuf {
        let source = fs::read_to_string(locate_fixture("files/probe.mjs")).unwrap();
        let source = source.replace("filesystem: 'none'", &format!("filesystem: '{filesystem}'"));
        env.write_file(&format!("{directory}/probe.mjs"), source)
    }

    async fn new(env: &TestEnv, filesystem: &str) -> Self {
        Self::load(env.build_engine(), &Self::install(env, "plugin", filesystem), Grants::none()).await
    }

    async fn load(engine: Engine, plugin: &Path, grants: Grants) -> Self {
        engine.load(plugin, Trust::DeclaredAnd(grants)).await.unwrap();
        Self { engine }
    }

    /// Evaluates `code`, and returns its value, or the code and message of its error.
    async fn evaluate(&self, code: &str) -> Value {
        self.engine.call_tool("evaluate", json!({"code": code})).await.unwrap().data.unwrap().into()
    }

    async fn assert_value(&self, code: &str, expected: Value) {
        assert_eq!(self.evaluate(code).await, json!({"value": expected}), "{code}");
    }

    async fn assert_allowed(&self, codes: &[&str]) {
        for code in codes {
            let outcome = self.evaluate(code).await;
            assert!(outcome.get("value").is_some(), "{code}: {outcome}");
        }
    }

    async fn assert_error_code(&self, expected: &str, codes: &[&str]) {
        for code in codes {
            let outcome = self.evaluate(code).await;
            assert_eq!(outcome["code"], expected, "{code}: {outcome}");
        }
    }

    /// Asserts that every API that reads the JSON file at `path` gives `expected`, which is `ok` or an error
    /// code.
    async fn assert_read_result(&self, path: &str, expected: &str) {
        self.assert_value(&format!("tryReads({path:?})"), json!([expected])).await;
    }

    /// Asserts that every API that modifies the file at `path` is denied.
    async fn assert_write_denied(&self, path: &str) {
        self.assert_value(&format!("tryWrites({path:?})"), json!([DENIED])).await;
    }
}

async fn a_plugin_has_its_own_files_and_no_others(env: TestEnv) {
    env.write_file("workspace/a.json", "1");
    env.write_file("plugin/notes.txt", "beside the plugin, but no part of it");
    let probe = Probe::new(&env, "none").await;
    assert!(!env.path("home/data").exists() && !env.path("home/tmp").exists());
    for own in ["ctx.dataDir", "os.homedir()", "os.tmpdir()"] {
        let round_trip =
            format!("fs.writeFileSync({own} + '/a', 'x'), fs.readFileSync({own} + '/a', 'utf8')");
        probe.assert_value(&round_trip, json!("x")).await;
    }
    probe.assert_allowed(&["fs.readFileSync('../plugin/probe.mjs').length"]).await;
    probe.assert_write_denied("../plugin/probe.mjs").await;
    probe.assert_read_result("a.json", DENIED).await;
    probe.assert_write_denied("a.json").await;
    probe.assert_error_code(DENIED, &["fs.readdirSync('.')", "fs.readFileSync('../plugin/notes.txt')"]).await;

    for uncaught in ["fs.readFileSync('a.json')", "fs.statSync('a.json')"] {
        let error = probe.engine.call_tool("evaluate", json!({"code": uncaught, "rethrow": true})).await;
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        let flag = format!("--allow-read '{}'", env.path("workspace/a.json").display());
        for part in ["plugin \"probe\"", r#"{"filesystem": "read"}"#, &flag] {
            assert!(error.to_string().contains(part), "{error}");
        }
    }
}

async fn declarations_and_flags_grant_only_the_named_paths(env: TestEnv) {
    for file in ["workspace/a.json", "shared/one.json", "shared/two.json", "workspace-2/a.json"] {
        env.write_file(file, "1");
    }
    let plugin = Probe::install(&env, "plugin", "read");
    let grants = Grants::none().read(env.path("shared/one.json")).write(env.path("out"));
    let probe = Probe::load(env.build_engine(), &plugin, grants).await;
    for readable in ["a.json", "../shared/one.json"] {
        probe.assert_read_result(readable, "ok").await;
        probe.assert_write_denied(readable).await;
    }
    probe.assert_read_result("../shared/two.json", DENIED).await;
    probe.assert_read_result("../workspace-2/a.json", DENIED).await;
    probe.assert_error_code("EACCES", &["fs.accessSync('a.json', fs.constants.W_OK)"]).await;
    probe.assert_allowed(&["fs.mkdirSync('../out/deep', {recursive: true})"]).await;
    probe.assert_value("tryWrites('../out/deep/file', 'make it first')", json!(["ok"])).await;
    probe.assert_allowed(&["fs.rmSync('../out', {recursive: true})"]).await;
    probe.assert_error_code(DENIED, &["fs.symlinkSync('workspace', '../out')"]).await;

    let write = json!({"tool": "evaluate", "input": {"code": "fs.writeFileSync('../shared/two.json', '2')"}});
    send_requests(env.create_command("run").args(["--allow-write", "../shared"]).arg(plugin), &[write]);
    assert_eq!(fs::read_to_string(env.path("shared/two.json")).unwrap(), "2");
}

async fn links_and_parent_segments_cannot_escape_a_grant(env: TestEnv) {
    let secret = env.write_file("outside/secret.json", "1");
    env.write_file("workspace/deep/a.json", "1");
    symlink(&secret, env.path("workspace/file.json")).unwrap();
    symlink("../outside", env.path("workspace/directory")).unwrap();
    symlink(env.path("outside/new"), env.path("workspace/dangling")).unwrap();
    symlink(env.path("workspace/deep"), env.path("workspace/inner")).unwrap();
    symlink("workspace", env.path("alias")).unwrap();
    fs::hard_link(&secret, env.path("workspace/hard")).unwrap();
    let probe = Probe::new(&env, "write").await;
    for inside in ["inner/a.json", "deep/../deep/a.json", "../alias/deep/a.json"] {
        probe.assert_read_result(inside, "ok").await;
    }
    for outside in ["file.json", "directory/secret.json", "deep/../../outside/secret.json"] {
        probe.assert_read_result(outside, DENIED).await;
    }
    probe.assert_write_denied("directory/secret.json").await;
    let denied_expressions = [
        "fs.writeFileSync('file.json', '2')",
        "fs.writeFileSync('dangling', '2')",
        "fs.writeFileSync('hard', '2')",
        "fs.chmodSync('hard', 0)",
        "fs.linkSync('hard', 'harder')",
        "fs.symlinkSync('../outside/secret.json', 'new')",
        "fs.mkdirSync('directory/deep/er', {recursive: true})",
    ];
    probe.assert_error_code(DENIED, &denied_expressions).await;
    // Moving a relative symlink changes its target.
    probe
        .assert_allowed(&["fs.symlinkSync('../outside', 'deep/link'), fs.renameSync('deep/link', 'moved')"])
        .await;
    probe.assert_read_result("moved/secret.json", DENIED).await;
    let own_link = "fs.linkSync('deep/a.json', 'twin'), fs.writeFileSync('twin', '2')";
    probe
        .assert_allowed(&[own_link, "fs.rmSync('directory', {recursive: true})", "fs.unlinkSync('hard')"])
        .await;
    assert_eq!(fs::read_dir(env.path("outside")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(secret).unwrap(), "1");
}

async fn engine_directories_are_denied_inside_a_workspace(env: TestEnv) {
    env.write_file("workspace/engine/home/data/default/other/token.json", "1");
    symlink("engine/home/data", env.path("workspace/link")).unwrap();
    let engine = env.builder().home(env.path("workspace/engine/home")).build().unwrap();
    let probe = Probe::load(engine, &Probe::install(&env, "plugin", "write"), Grants::none().read("/")).await;
    for path in ["engine/home/data/default/other/token.json", "link/default/other/token.json"] {
        probe.assert_read_result(path, DENIED).await;
        probe.assert_write_denied(path).await;
    }
    let denied_expressions = [
        "fs.readFileSync(ctx.dataDir + '/../other/token.json')",
        "fs.readdirSync('engine/home/data/default')",
        "fs.mkdirSync('engine/home/store')",
        "fs.renameSync('engine', 'moved')",
        "fs.rmSync('engine', {recursive: true})",
        "fs.readFileSync('/proc/self/environ')",
    ];
    probe.assert_error_code(DENIED, &denied_expressions).await;
    probe
        .assert_allowed(&[
            "fs.writeFileSync(ctx.dataDir + '/mine', '')",
            "fs.writeFileSync('engine/note', '')",
        ])
        .await;
    probe.assert_value("fs.readdirSync('engine', {recursive: true})", json!(["home", "note"])).await;
}

async fn git_is_never_written(env: TestEnv) {
    for file in [".git/config.json", "vendor/lib/.git/config.json", "vendor/readme"] {
        env.write_file(&format!("workspace/{file}"), "1");
    }
    symlink(".git", env.path("workspace/link")).unwrap();
    let probe = Probe::new(&env, "write").await;
    for path in [".git/config.json", "link/config.json", "vendor/lib/.git/config.json"] {
        probe.assert_read_result(path, "ok").await;
        probe.assert_write_denied(path).await;
    }
    let denied_expressions = [
        "fs.writeFileSync('vendor/.git', 'gitdir: x')",
        "fs.mkdirSync('vendor/.GIT')",
        "fs.renameSync('.git', 'git')",
        "fs.renameSync('vendor', 'moved')",
        "fs.rmSync('vendor', {recursive: true})",
    ];
    probe.assert_error_code(DENIED, &denied_expressions).await;
    assert!(env.path("workspace/vendor/readme").exists());
    probe.assert_value("tryWrites('.gitignore', 'make it first')", json!(["ok"])).await;

    let grants = Grants::none().write(env.path("workspace/.git"));
    let trusted = Probe::load(env.build_engine(), &env.path("plugin/probe.mjs"), grants).await;
    trusted.assert_allowed(&["fs.writeFileSync('.git/note', '')"]).await;
}

async fn the_code_of_loaded_plugins_is_never_written(env: TestEnv) {
    let later =
        env.write_file("workspace/tools/later/index.mjs", "export default { id: 'later', setup() {} };");
    env.write_file("workspace/tools/node_modules/dep/index.js", "");
    let probe =
        Probe::load(env.build_engine(), &Probe::install(&env, "workspace/own", "write"), Grants::none())
            .await;
    probe.assert_write_denied("own/probe.mjs").await;
    let (create_file, write) = ("fs.writeFileSync('tools/later/extra.mjs', '')", "fs.writeSync(held, ' ')");
    probe
        .assert_allowed(&[create_file, "globalThis.held = fs.openSync('tools/later/index.mjs', 'a')", write])
        .await;

    probe.engine.load(later, Trust::Declared).await.unwrap();
    probe.assert_write_denied("tools/later/index.mjs").await;
    probe.assert_write_denied("tools/node_modules/dep/index.js").await;
    let parents = ["fs.renameSync('tools', 'moved')", "fs.rmSync('tools', {recursive: true})"];
    probe
        .assert_error_code(
            DENIED,
            &[create_file, write, "fs.mkdirSync('node_modules')", parents[0], parents[1]],
        )
        .await;
    probe.assert_allowed(&["fs.writeFileSync('tools/readme', '')"]).await;

    let beside =
        env.write_file("workspace/tools/beside/index.mjs", "export default { id: 'beside', setup() {} };");
    probe.engine.load(beside, Trust::Declared).await.unwrap();
    probe.engine.reload("beside").await.unwrap();
    probe.engine.unload("later").await.unwrap();
    probe.assert_allowed(&[create_file]).await;
    probe.assert_write_denied("tools/node_modules/dep/index.js").await;

    probe.engine.unload("beside").await.unwrap();
    probe.assert_allowed(&["fs.writeFileSync('tools/node_modules/dep/index.js', '')", parents[0]]).await;
}

async fn denials_do_not_reveal_whether_a_path_exists(env: TestEnv) {
    env.write_file("here/a.json", "1");
    env.write_file("here/b.js", "");
    env.write_file("here/package.json", "not JSON");
    env.write_file("here/node_modules/dep/index.js", "");
    env.write_file("workspace/a.json", "1");
    let probe = Probe::new(&env, "read").await;
    let attempts = [
        "fs.readFileSync('../X/a.json')",
        "fs.readFileSync('../X/a.json/below')",
        "fs.readFileSync('../X/../workspace/a.json')",
        "fs.statSync('../X')",
        "fs.lstatSync('../X/a.json')",
        "fs.realpathSync('../X')",
        "fs.existsSync('../X')",
        "fs.mkdirSync('../X')",
        "fs.readdirSync('../X')",
        "require('../X/a')",
        "require('../X')",
        "require.resolve('../X/a.json')",
        "require.resolve('dep', {paths: [path.resolve('../X')]})",
        "load('../X/a.json')",
        "load('../X/a')",
        "load('../X/b.js')",
    ];
    for attempt in attempts {
        let present = probe.evaluate(&attempt.replace('X', "here")).await.to_string();
        let absent = probe.evaluate(&attempt.replace('X', "gone")).await.to_string();
        assert_eq!(present.replace("/here", "/gone"), absent, "{attempt}");
    }
    // Packages walk the ancestors like this to find a project's root.
    let walk_ancestors =
        "listAncestors(process.cwd()).every((directory) => fs.statSync(directory).isDirectory()
        && fs.realpathSync(directory) === directory && !fs.existsSync(directory + '/package.json'))";
    probe.assert_value(walk_ancestors, json!(true)).await;
    probe.assert_error_code("ENOENT", &["fs.statSync('../package.json')"]).await;
}

async fn dependencies_are_readable_once_resolved(env: TestEnv) {
    let reads_itself = "module.exports = require('fs').readFileSync(__dirname + '/data.txt', 'utf8');";
    env.write_file("project/node_modules/.store/dep/index.js", reads_itself);
    env.write_file("project/node_modules/.store/dep/data.txt", "data");
    env.write_file("project/private/index.js", "");
    symlink(".store/dep", env.path("project/node_modules/dep")).unwrap();
    symlink("../private", env.path("project/node_modules/linked")).unwrap();
    let plugin = Probe::install(&env, "project/plugin", "none");
    let probe = Probe::load(env.build_engine(), &plugin, Grants::none()).await;
    probe.assert_error_code(DENIED, &["fs.readFileSync('../project/node_modules/dep/data.txt')"]).await;
    probe.assert_value("require('dep')", json!("data")).await;
    probe.assert_value("load('dep').then((dep) => dep.default)", json!("data")).await;
    probe.assert_write_denied("../project/node_modules/dep/data.txt").await;
    probe.assert_error_code(DENIED, &["require('linked')", "load('linked')"]).await;
    probe.assert_error_code("MODULE_NOT_FOUND", &["require('missing')", "require('./missing')"]).await;
}

async fn racing_a_symlink_swap_bypasses_no_check(env: TestEnv) {
    let guarded = env.write_file("workspace/.git/file", "guarded");
    env.write_file("workspace/directory/file", "");
    symlink(".git", env.path("workspace/link")).unwrap();
    let race = "(async () => {
        const swap = async (name) => { await fsp.rename(name, 'x'); await fsp.rename('x', name); };
        const seen = new Set();
        let writing = true;
        const swapping = (async () => { while (writing) { await swap('directory'); await swap('link'); } })();
        for (let n = 0; n < 300 || !seen.has('ok') || !seen.has('ERR_ACCESS_DENIED'); n++)
          await fsp.writeFile('x/file', 'changed').then(() => seen.add('ok'), (error) => seen.add(error.code));
        writing = false;
        await swapping;
    })()";
    Probe::new(&env, "write").await.assert_allowed(&[race]).await;
    assert_eq!(fs::read_to_string(guarded).unwrap(), "guarded");
}

async fn pipes_devices_and_limits_fail_fast(env: TestEnv) {
    assert!(Command::new("mkfifo").arg(env.path("workspace/pipe.js")).status().unwrap().success());
    fs::File::create(env.path("workspace/huge")).unwrap().set_len(1 << 30).unwrap();
    let plugin = Probe::install(&env, "plugin", "write");
    let probe = Probe::load(env.build_engine(), &plugin, Grants::none().read("/dev/zero")).await;
    probe.assert_value("fs.readFileSync('pipe.js', 'utf8')", json!("")).await;
    probe.assert_error_code("ENXIO", &["fs.writeFileSync('pipe.js', 'x')"]).await;
    probe.assert_error_code("MODULE_NOT_FOUND", &["require(path.resolve('pipe.js'))"]).await;
    probe.assert_error_code("EINVAL", &["fs.copyFileSync('/dev/zero', 'copy')"]).await;
    probe.assert_error_code("ENOMEM", &["fs.readFileSync('huge')", "fsp.readFile('/dev/zero')"]).await;
    probe.assert_error_code("EBADF", &["fs.fstatSync(3)", "fs.closeSync(1)"]).await;
    let many = "Promise.all(Array.from({length: 600}, (_, n) => fsp.writeFile('file' + n, 'x')))";
    probe.assert_allowed(&[many]).await;
    probe.assert_error_code("EMFILE", &["Array.from({length: 600}, () => fs.openSync('huge'))"]).await;
    probe.assert_allowed(&["fs.closeSync(3), fs.openSync('huge')"]).await;
}

#[tokio::test]
async fn a_cap_narrows_every_kind_of_grant() {
    let env = TestEnv::new(Mode::Thread);
    let declared = json!({
        "network": ["*.example.org", "api.example.com:443", "other.test", "localhost"],
        "filesystem": "write",
        "secrets": ["kept", "dropped"],
    });
    let plugin = env
        .write_file("a.mjs", format!("export default {{ id: 'a', permissions: {declared}, setup() {{}} }};"));
    let (workspace, out) = (env.path("workspace"), env.path("workspace/out"));
    let hosts = Grants::none().network("docs.example.org:8443").network("*:443").network("other.test:80");
    let cap = hosts.read(env.path("")).write(&out).secret("kept").secret("undeclared").env("A").exec("git");
    let trust = Trust::DeclaredAnd(Grants::none().env("A").env("B").exec_any());
    let grants = env.build_engine().load_with(Load::new(plugin, trust).cap(cap)).await.unwrap().grants;
    let hosts = [
        "docs.example.org:8443",
        "*.example.org:443",
        "api.example.com:443",
        "other.test:443",
        "other.test:80",
    ];
    assert_eq!(grants.network, hosts);
    assert_eq!((grants.read, grants.write), (vec![workspace], vec![out]));
    assert_eq!((grants.secrets, grants.env), (vec!["kept".to_owned()], vec!["A".to_owned()]));
    assert_eq!(grants.exec, Programs::Only(vec!["git".into()]));
}

#[cfg(target_os = "linux")]
async fn only_readable_paths_can_be_watched(env: TestEnv) {
    let secret = env.write_file("outside/secret.json", "1");
    symlink(secret.parent().unwrap(), env.path("workspace/link")).unwrap();
    let probe = Probe::new(&env, "read").await;
    probe
        .assert_error_code(
            DENIED,
            &["fs.watch('../outside')", "fs.watch('link')", "fsp.watch('link').next()"],
        )
        .await;
    let watch = "fs.watch('.', {recursive: true}, (_, name) => saw(name))";
    probe.assert_allowed(&[&format!("void (globalThis.seen = new Promise((saw) => {watch}))")]).await;
    env.write_file("outside/hidden", "");
    env.write_file("workspace/shown", "");
    probe.assert_value("seen", json!("shown")).await;
}

async fn the_null_device_opens_but_does_not_change(env: TestEnv) {
    let probe = Probe::new(&env, "none").await;
    probe.assert_allowed(&["fs.writeFileSync(os.devNull, 'x')"]).await;
    probe.assert_value("fs.writeSync(fs.openSync(os.devNull, 'a'), 'abc')", json!(3)).await;
    probe.assert_value("fs.readFileSync(os.devNull, 'utf8')", json!("")).await;
    // Neither call would alter the device if it were allowed.
    let changes = ["fs.chownSync(os.devNull, -1, -1)", "fs.fchownSync(fs.openSync(os.devNull, 'w'), -1, -1)"];
    probe.assert_error_code(DENIED, &changes).await;
}

async fn a_search_of_path_finds_only_granted_programs(env: TestEnv) {
    let plugin = Probe::install(&env, "plugin", "none");
    let probe = Probe::load(env.build_engine(), &plugin, Grants::none().exec("sh")).await;
    let search =
        |name| format!("process.env.PATH.split(':').map((at) => `${{at}}/{name}`).find(fs.existsSync)");
    probe.assert_value(&format!("fs.statSync({}).isFile()", search("sh")), json!(true)).await;
    probe.assert_error_code(DENIED, &[&format!("fs.readFileSync({})", search("sh"))]).await;
    probe.assert_value(&search("ls"), Value::Null).await;
}

async fn a_tsconfig_above_the_plugin_redirects_no_import(env: TestEnv) {
    env.write_file(
        "workspace/tsconfig.json",
        r#"{"compilerOptions": {"paths": {"library": ["./other.ts"]}}}"#,
    );
    env.write_file("workspace/other.ts", "export default 'redirected'");
    env.write_file("workspace/plugin/node_modules/library/index.js", "module.exports = 'installed'");
    env.write_file("workspace/plugin/typed.ts", "export { default } from 'library'");
    let probe =
        Probe::load(env.build_engine(), &Probe::install(&env, "workspace/plugin", "read"), Grants::none())
            .await;
    probe.assert_value("require('./typed.ts').default", json!("installed")).await;
    probe.assert_allowed(&["require('../tsconfig.json').compilerOptions.paths"]).await;
}
