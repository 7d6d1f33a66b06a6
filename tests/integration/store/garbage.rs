//! Removed data stays removed, and neither its deletion nor a held lock makes the store unusable.

use std::fs;
use std::time::Duration;

use isoplug::store::Data;
use isoplug::{ErrorKind, Limits};

use super::*;
use crate::support::in_both_modes;

in_both_modes!(
    data_from_clean_up_in_another_process_is_deleted,
    data_of_a_scope_that_does_not_follow_is_deleted_when_it_stops,
    plugin_starts_while_the_store_is_locked,
);

const SAVE_AT_CLEAN_UP: &str = "return () => { fs.mkdirSync(ctx.dataDir, { recursive: true }); fs.writeFileSync(note, 'late'); console.log('late') }";

fn list_data_files(env: &TestEnv) -> Vec<PathBuf> {
    ["home/data", "home/logs"].iter().flat_map(|name| read_files(&env.path(name)).into_keys()).collect()
}

async fn data_from_clean_up_in_another_process_is_deleted(env: TestEnv) {
    let (engine, _following) = start_following_engine(&env).await;
    let mut events = engine.events();
    install_path(&engine, write_notes_with(&env, "1.0.0", json!({}), SAVE_AT_CLEAN_UP)).await.unwrap();
    call_tool(&engine, "notes-save", json!({"text": "private"})).await.unwrap();
    run_cli_json(&env, &["uninstall", "notes", "--remove-data"]);
    wait_for_engine_state(&mut events, async || engine.plugins().is_empty()).await;
    assert_eq!(list_data_files(&env), Vec::<PathBuf>::new());
}

async fn data_of_a_scope_that_does_not_follow_is_deleted_when_it_stops(env: TestEnv) {
    let mut limits = Limits::default();
    limits.cleanup = Duration::from_millis(10);
    let operator = env.builder().limits(limits).build().unwrap();
    let directory = write_notes_with(&env, "1.0.0", json!({}), SAVE_AT_CLEAN_UP);
    let guest = env.build_engine().scope("guest");
    for is_reinstalled in [false, true] {
        install_path(&operator, &directory).await.unwrap();
        guest.load_with(guest.store().load("notes")).await.unwrap();
        guest.call_tool("notes-save", json!({"text": "private"})).await.unwrap();
        operator.store().uninstall("notes", Data::Remove).await.unwrap();
        assert_eq!(read_files(&env.path("home/data")).len(), 0);
        if is_reinstalled {
            assert!(!stage_path(&operator, &directory).await.unwrap().inherits);
            install_path(&operator, write_notes(&env, "2.0.0")).await.unwrap();
            run_cli_json(&env, &["call", "notes", "save", r#"{"text": "new"}"#]);
        }
        guest.unload("notes").await.unwrap();
        assert!(is_reinstalled || list_data_files(&env).is_empty(), "{:?}", list_data_files(&env));
    }
    assert_eq!(Vec::from_iter(read_files(&env.path("home/data")).into_values()), [b"new"]);
    assert_eq!(run_cli_json(&env, &["call", "notes", "read"])["text"], "new");
}

async fn plugin_starts_while_the_store_is_locked(env: TestEnv) {
    let engine = env.build_engine();
    install_path(&engine, write_notes(&env, "1.0.0")).await.unwrap();
    let lock = fs::File::open(env.path("home/store/lock")).unwrap();
    lock.lock().unwrap();
    let _following = engine.store().follow(|_, load| Some(load)).await.unwrap();
    assert_eq!(query_version(&engine).await.as_deref(), Some("1.0.0"));
    engine.store().verify("notes").await.unwrap();
}

#[tokio::test]
async fn change_times_out_while_the_store_is_locked() {
    let env = create_env();
    let engine = env.build_engine();
    install_path(&engine, write_notes(&env, "1.0.0")).await.unwrap();
    let lock = fs::File::open(env.path("home/store/lock")).unwrap();
    lock.lock().unwrap();
    let error = engine.store().uninstall("notes", Data::Keep).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
    assert_contains_all(error, &["lock", "another process"]);
    lock.unlock().unwrap();
    engine.store().uninstall("notes", Data::Keep).await.unwrap();
}

#[cfg(target_os = "linux")]
mod linux {
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::os::unix::process::CommandExt;

    use super::*;
    use crate::support::locate_fixture;

    const DATA_DIRECTORY: &str = "home/data/default/notes+installed";

    /// Runs the CLI with few descriptors, and subject to file modes even if the user is root.
    fn run_restricted(env: &TestEnv, arguments: &[&str]) -> (i32, String) {
        const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
        const CAP_DAC_READ_SEARCH: libc::c_ulong = 2;
        let mut command = create_command(env, arguments);
        // SAFETY: the closure makes only system calls, which are safe after a fork.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
                libc::prctl(libc::PR_CAPBSET_DROP, CAP_DAC_READ_SEARCH);
                libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 256, rlim_max: 256 });
                Ok(())
            });
        }
        decode_output(run_with_stdin(&mut command, ""))
    }

    fn set_mode(path: &Path, mode: u32) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    fn install_notes(env: &TestEnv) -> PathBuf {
        run_cli_json(env, &["install", "--yes", write_notes(env, "1.0.0").to_str().unwrap()]);
        env.write_file(&format!("{DATA_DIRECTORY}/note"), "private")
    }

    #[test]
    fn read_only_and_deep_trees_are_deleted() {
        let env = create_env();
        install_notes(&env);
        let (root, outside) = (env.path(DATA_DIRECTORY), env.write_file("outside/file", ""));
        symlink(env.path("outside"), root.join("link")).unwrap();
        env.write_file(&format!("{DATA_DIRECTORY}/{}file", "d/".repeat(400)), "");
        for (directory, mode) in [("d/d/d", 0), ("d/d", 0o555), ("d", 0o100), ("", 0)] {
            set_mode(&root.join(directory), mode);
        }
        let (code, output) = run_restricted(&env, &["uninstall", "notes", "--remove-data"]);
        assert!(code == 0 && !root.exists() && outside.exists(), "{output}");
    }

    #[test]
    fn undeletable_data_is_reported_and_blocks_nothing() {
        let env = create_env();
        install_notes(&env);
        set_mode(&env.path("home/data/default"), 0o555);
        let (code, output) = run_restricted(&env, &["uninstall", "notes", "--remove-data"]);
        assert_contains_all(output, &["is uninstalled", "notes+installed"]);
        assert_eq!(code, 1);
        let directory = write_notes(&env, "2.0.0");
        for arguments in [&["install", "--yes", directory.to_str().unwrap()][..], &["disable", "notes"]] {
            let (code, output) = run_restricted(&env, arguments);
            assert_eq!(code, 0, "{output}");
        }
        set_mode(&env.path("home/data/default"), 0o755);
        run_cli_json(&env, &["enable", "notes"]);
        assert!(!env.path(DATA_DIRECTORY).exists());
    }

    #[test]
    fn plugins_can_be_removed_from_a_full_disk() {
        let env = create_env();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-o"]).arg(env.path("full_disk.so"));
        assert!(compiler.arg(locate_fixture("store/full_disk.c")).arg("-ldl").status().unwrap().success());
        let run_on_full_disk = |arguments: &[&str], marker: &Path| {
            let mut command = create_command(&env, arguments);
            command.env("LD_LIBRARY_PATH", env.path("")).env("LD_PRELOAD", "full_disk.so");
            decode_output(run_with_stdin(command.env("FULL_DISK_MARKER", marker), ""))
        };
        let note = install_notes(&env);
        assert_eq!(run_on_full_disk(&["disable", "notes"], &note).0, 0);

        // That write used up the reserved space, and the simulated disk does not reuse blocks.
        assert_contains_all(run_on_full_disk(&["enable", "notes"], &note).1, &["No space left"]);
        let (code, output) = run_on_full_disk(&["uninstall", "notes", "--remove-data"], &note);
        assert!(code == 0 && !note.exists(), "{output}");
        assert_contains_all(run_cli(&env, &["list"]).1, &["No plugins are installed"]);
    }
}
