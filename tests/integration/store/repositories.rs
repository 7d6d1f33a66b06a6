//! Repositories with Git LFS pointers or submodules.

use super::*;

/// Runs git in the directory `repository` of `env`, and returns its output.
pub fn run_git(env: &TestEnv, arguments: &[&str]) -> String {
    let mut git = Command::new("git");
    git.args(["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]);
    let (exit_code, output) =
        decode_output(run_with_stdin(git.args(arguments).current_dir(env.path("repository")), ""));
    assert_eq!(exit_code, 0, "{output}");
    output.trim().to_owned()
}

pub fn commit_all_files(env: &TestEnv) {
    run_git(env, &["init", "--quiet"]);
    run_git(env, &["add", "."]);
    run_git(env, &["commit", "--quiet", "--message", "Add files"]);
}

/// The directory `plugin` of the repository, and an archive of it such as a forge offers.
fn list_sources(env: &TestEnv) -> [Source; 2] {
    run_git(env, &["archive", "--output=../plugin.tar", "HEAD:plugin"]);
    let address = format!("git+{}#:plugin", env.path("repository").display());
    [address.parse().unwrap(), Source::Path(env.path("plugin.tar"))]
}

#[tokio::test]
async fn an_lfs_pointer_is_refused() {
    let env = create_env();
    let store = env.build_engine().store();
    copy_directory(&write_notes(&env, "1.0.0"), &env.path("repository/plugin"));
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 12345\n", "a".repeat(64));
    env.write_file("repository/video.mp4", &pointer);
    commit_all_files(&env);
    let [repository, _] = list_sources(&env);
    store.stage(repository).await.expect("the pointer is outside the plugin");

    env.write_file("repository/plugin/model.bin", &pointer);
    commit_all_files(&env);
    for source in list_sources(&env) {
        assert_contains_all(
            store.stage(source).await.unwrap_err(),
            &["model.bin is a Git LFS pointer", "git lfs pull"],
        );
    }
}

#[tokio::test]
async fn a_submodule_is_refused() {
    let env = create_env();
    let store = env.build_engine().store();
    copy_directory(&write_notes(&env, "1.0.0"), &env.path("repository/plugin"));
    env.write_file(
        "repository/plugin/.gitmodules",
        "[submodule \"data\"]\n\tpath = vendor/data\n\turl = ../data\n",
    );
    commit_all_files(&env);
    let add_submodule = |path: &str| {
        run_git(
            &env,
            &["update-index", "--add", "--cacheinfo", &format!("160000,{},{path}", "a".repeat(40))],
        );
        run_git(&env, &["commit", "--quiet", "--message", "Add a submodule"]);
    };
    add_submodule("theme");
    for source in list_sources(&env) {
        store.stage(source).await.expect("the submodule is outside the plugin");
    }

    add_submodule("plugin/vendor/data");
    for source in list_sources(&env) {
        assert_contains_all(
            store.stage(source).await.unwrap_err(),
            &["vendor/data is a git submodule", "--recurse-submodules"],
        );
    }

    // A clone without `--recurse-submodules` has an empty directory.
    std::fs::remove_file(env.path("repository/plugin/.gitmodules")).unwrap();
    env.write_file("repository/.gitmodules", "[submodule \"data\"]\n\tpath = plugin/vendor/data\n");
    std::fs::create_dir_all(env.path("repository/plugin/vendor/data")).unwrap();
    let clone = Source::Path(env.path("repository/plugin"));
    assert_contains_all(store.stage(clone).await.unwrap_err(), &["vendor/data is a git submodule"]);
}

#[cfg(unix)]
#[test]
fn the_output_and_the_disk_usage_of_git_are_limited() {
    use std::os::unix::fs::PermissionsExt;
    let env = create_env();
    let search_path = format!("{}:{}", env.path("bin").display(), std::env::var("PATH").unwrap());
    for (script, expected) in [
        ("head -c 10000000 /dev/zero | tr '\\0' x >&2; echo ' last words' >&2; exit 1", "last words"),
        ("exec cat /dev/zero", "its output exceeds the limit"),
        ("head -c 20000000 /dev/zero > \"$GIT_DIR/pack\"; exec sleep 170", "bytes to the disk"),
    ] {
        let mock = env.write_file("bin/git", format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(mock, PermissionsExt::from_mode(0o755)).unwrap();
        let mut stage = create_command(&env, &["stage", "git+repository", "--max-size", "1"]);
        let (exit_code, output) = decode_output(run_with_stdin(stage.env("PATH", &search_path), ""));
        assert!(exit_code == 1 && output.len() < 10_000, "{output:.1000}");
        assert_contains_all(output, &[expected]);
    }
}
