//! Secrets in GNOME Keyring, with a private D-Bus session and home directory.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use isoplug::settings::SecretChange;
use tempfile::TempDir;

use super::settings::{SharedStorage, read_token, start_with_storage};
use super::{TOKEN, assert_contains, set_token};
use crate::support::{Mode, TestEnv, wait_until};

/// The environment variable that is set in the child process that runs a test on the private bus.
const CHILD_MARKER: &str = "ISOPLUG_TEST_BUS";

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// A temporary directory that holds a bus socket. Its commands inherit nothing from the user's session.
struct Session(TempDir);

impl Session {
    fn address(&self) -> String {
        format!("unix:path={}/bus", self.0.path().display())
    }

    fn create_command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.0.path()).env("XDG_RUNTIME_DIR", self.0.path());
        command.env("DBUS_SESSION_BUS_ADDRESS", self.address()).stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    async fn start_keyring(&self) -> [Daemon; 2] {
        // The stock configuration would start services on demand.
        let (config, address) = (self.0.path().join("bus.conf"), self.address());
        let policy = r#"<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>"#;
        let text = format!(
            r#"<busconfig><listen>{address}</listen><policy context="default">{policy}</policy></busconfig>"#
        );
        std::fs::write(&config, text).unwrap();
        let mut bus = self.create_command("dbus-daemon");
        let mut bus = Daemon(bus.args(["--print-address", "--config-file"]).arg(config).spawn().unwrap());
        BufReader::new(bus.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();

        let mut keyring = self.create_command("gnome-keyring-daemon");
        let mut keyring =
            Daemon(keyring.args(["--foreground", "--unlock", "--components=secrets"]).spawn().unwrap());
        keyring.0.stdin.take().unwrap().write_all(b"password").unwrap();
        let mut query = self.create_command("dbus-send");
        query.args([
            "--session",
            "--print-reply",
            "--dest=org.freedesktop.secrets",
            "/org/freedesktop/secrets",
        ]);
        query.args(["org.freedesktop.Secret.Service.ReadAlias", "string:default"]);
        wait_until(async || {
            String::from_utf8_lossy(&query.output().unwrap().stdout).contains("/collection/login")
        })
        .await;
        [keyring, bus]
    }

    /// Runs the calling test in a child process on this bus, because a process connects to its keyring only
    /// once.
    fn rerun_test(&self) {
        let mut test = self.create_command(std::env::current_exe().unwrap());
        test.args(["--include-ignored", "--exact", std::thread::current().name().unwrap()])
            .env(CHILD_MARKER, "1");
        assert_contains(String::from_utf8_lossy(&test.output().unwrap().stdout), "1 passed");
    }
}

fn open_keyring_entry(env: &TestEnv, key: &str) -> keyring::Entry {
    keyring::Entry::new(&format!("isoplug:{}", env.path("home").display()), &format!("default/demo/{key}"))
        .unwrap()
}

/// Creates a session, or returns `None` in the child process that already has one.
fn create_session() -> Option<Session> {
    std::env::var_os(CHILD_MARKER).is_none().then(|| Session(TempDir::new().unwrap()))
}

#[tokio::test]
#[ignore = "needs dbus-daemon, dbus-send and gnome-keyring-daemon"]
async fn keyring_secret_persists_across_engines() {
    if let Some(session) = create_session() {
        let _daemons = session.start_keyring().await;
        return session.rerun_test();
    }
    let (env, storage) = (TestEnv::new(Mode::Thread), SharedStorage::default());
    let first = start_with_storage(&env, &storage).await;
    let entry = open_keyring_entry(&env, "token");
    set_token(&first, SecretChange::Keyring(TOKEN.into())).await.unwrap();
    first.shutdown().await;
    let other_home = TestEnv::new(Mode::Thread);
    let neighbour = start_with_storage(&other_home, &SharedStorage::default()).await;
    set_token(&neighbour, SecretChange::Keyring("the neighbour's".into())).await.unwrap();
    assert_eq!(entry.get_password().unwrap(), TOKEN);

    let second = start_with_storage(&env, &storage).await;
    storage.set_full(true);
    set_token(&second, SecretChange::Clear).await.unwrap_err();
    assert_eq!(read_token(&second).await, TOKEN);

    storage.set_full(false);
    set_token(&second, SecretChange::Memory("another".into())).await.unwrap();
    assert_eq!(read_token(&second).await, "another");
    assert!(matches!(entry.get_password(), Err(keyring::Error::NoEntry)));
}

#[tokio::test]
#[ignore = "needs dbus-daemon, dbus-send and gnome-keyring-daemon"]
async fn config_writes_and_remove_data_deletes_the_keyring_entry() {
    if let Some(session) = create_session() {
        let _daemons = session.start_keyring().await;
        return session.rerun_test();
    }
    let env = TestEnv::new(Mode::Thread);
    let manifest = serde_json::json!({
        "manifestVersion": 1, "id": "demo", "name": "Demo", "version": "1.0.0", "echo": {"api": "1"},
        "contributes": {"settings": [{"key": "token", "type": "secret", "scope": "global", "label": "Token"}]},
    });
    env.write_file("workspace/echo-plugin.json", manifest.to_string());
    let cli = |arguments: &[&str]| {
        let mut cli = Command::new(crate::support::ISOPLUG);
        cli.args(arguments).env("ISOPLUG_HOME", env.path("home")).current_dir(env.path("workspace"));
        assert!(crate::support::run_with_stdin(&mut cli, format!("{TOKEN}\r\n")).status.success());
    };
    cli(&["install", "--yes", "."]);
    cli(&["config", "demo", "--keyring", "token"]);
    let saved = std::fs::read_to_string(env.path("home/store/demo.settings.json")).unwrap();
    let entry = open_keyring_entry(&env, saved.split('"').find(|word| word.starts_with("token#")).unwrap());
    cli(&["uninstall", "demo"]);
    assert_eq!(entry.get_password().unwrap(), TOKEN);
    cli(&["uninstall", "demo", "--remove-data"]);
    assert!(matches!(entry.get_password(), Err(keyring::Error::NoEntry)));
}

#[tokio::test]
async fn missing_keyring_keeps_the_previous_secret() {
    if let Some(session) = create_session() {
        return session.rerun_test();
    }
    let env = TestEnv::new(Mode::Thread);
    let engine = start_with_storage(&env, &SharedStorage::default()).await;
    set_token(&engine, SecretChange::Memory(TOKEN.into())).await.unwrap();
    let error = set_token(&engine, SecretChange::Keyring("another".into())).await.unwrap_err();
    assert_contains(error, "take the secret from the environment");
    assert_eq!(read_token(&engine).await, TOKEN);
}
