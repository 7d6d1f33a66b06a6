//! Runs a plugin whose backend is a program. It implements the same protocol as an isolate.
//!
//! The manifest holds the whole declaration, so the program starts only at `setup`: after the
//! compatibility checks, and after the previous version has stopped.

mod exchange;
mod session;
mod wire;

use std::io;
use std::process::Stdio;
use std::sync::Arc;

use isoplug_ops::ProcessTree;
use isoplug_ops::grants::{Denial, DenialCause, Invocation, Policy, Programs};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::packages::{Package, PackageLimits, Program, digest};
use crate::protocol::host::{Host, Runner};
use crate::protocol::messages::{
    BootstrapOptions, BuiltinCallback, CallId, FromPlugin, Reply, ToPlugin, WireError,
};
use crate::util::error::ErrorKind;
use crate::util::executor::run_blocking;
use crate::util::limits::Limits;
use crate::util::time::Timestamp;
use session::Session;

/// The only environment variables of the host that a backend gets without a grant.
const INHERITED_VARIABLES: [&str; 8] =
    ["PATH", "SystemRoot", "WINDIR", "TMP", "TEMP", "TMPDIR", "LANG", "LC_ALL"];

type MessageReceiver = mpsc::UnboundedReceiver<ToPlugin>;

pub struct NativeRunner {
    sender: mpsc::UnboundedSender<ToPlugin>,
    stop: CancellationToken,
}

impl Runner for NativeRunner {
    fn send(&self, message: ToPlugin) {
        // A closed channel means that the backend has exited, which its task reports.
        let _ = self.sender.send(message);
    }

    fn stop(&self) {
        self.stop.cancel();
    }
}

/// Call this on the engine thread.
pub fn start(
    package: Arc<Package>,
    program: Program,
    options: BootstrapOptions,
    host: Arc<dyn Host>,
) -> NativeRunner {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let stop = CancellationToken::new();
    let BootstrapOptions { limits, policy, .. } = options;
    let mut backend = Backend { package, program, limits, policy, host };
    let stopped = stop.clone();
    tokio::spawn(async move {
        if let Some(Some(mut session)) = stopped.run_until_cancelled(backend.activate(&mut receiver)).await {
            stopped.run_until_cancelled(session.run(&mut receiver)).await;
            session.close().await;
        }
        backend.host.receive(FromPlugin::Exited { abandoned: false });
    });
    NativeRunner { sender, stop }
}

struct Backend {
    package: Arc<Package>,
    program: Program,
    limits: Limits,
    policy: Policy,
    host: Arc<dyn Host>,
}

impl Backend {
    /// Replies to the import call, and starts the program at the `setup` call, to which the session replies.
    async fn activate(&mut self, receiver: &mut MessageReceiver) -> Option<Session> {
        loop {
            match receiver.recv().await? {
                ToPlugin::SetPolicy(policy) => self.policy = *policy,
                ToPlugin::Call { id, request, .. } if request.target == BuiltinCallback::Import.into() => {
                    self.host.receive(create_reply(id, json!({"declaration": {}})));
                }
                ToPlugin::Call { id, deadline, .. } => match self.launch(id, deadline).await {
                    Ok(session) => return Some(session),
                    Err(error) => self.host.receive(FromPlugin::Reply(id, Err(error))),
                },
                _ => {}
            }
        }
    }

    async fn launch(&self, call: CallId, deadline: Timestamp) -> Result<Session, WireError> {
        let Program { path, args, digest, .. } = &self.program;
        let Policy { plugin, own_directories: own, .. } = &self.policy;
        let version =
            self.package.manifest.as_ref().and_then(|manifest| manifest.declaration.version.clone());
        let cwd = own.data.as_ref().unwrap_or(&own.home);
        // `check_program` rejects a program that the plugin's isolate could overwrite, but there is no isolate.
        let mut policy = self.policy.clone();
        policy.grants.write.clear();
        // Python's `__pycache__` files would change the digest, and fail the next `verify_digest`.
        policy.is_immutable |= self.program.holds_python;
        let checked = policy.check_program(Invocation {
            program: path.to_string_lossy().into_owned(),
            args: args.clone(),
            cwd: cwd.clone(),
            env: self.list_environment_variables(version.as_deref().unwrap_or_default()).collect(),
            ..Invocation::default()
        });
        let checked = checked.map_err(|mut denial| {
            if self.policy.grants.exec == Programs::default() {
                denial =
                    Denial::new(denial.plugin, denial.action, denial.resource, DenialCause::NativeBackend);
            }
            let error = WireError::new(ErrorKind::PermissionDenied, denial.to_string());
            self.host.receive(FromPlugin::Denied(denial));
            error
        })?;
        self.verify_digest().await?;

        let stdio = [Stdio::piped(), Stdio::piped(), Stdio::piped()];
        let tree = crate::util::platform::create_private_directory(cwd)
            .and_then(|()| ProcessTree::spawn(checked, stdio));
        let tree = tree.map_err(|error| {
            let hint = match error.kind() {
                // The program file exists, because `verify_digest` has just read it.
                io::ErrorKind::NotFound => {
                    "; check the interpreter that the program names, and that no CR ends its #! line"
                }
                _ => "",
            };
            WireError::new(ErrorKind::Io, format!("cannot start {}: {error}{hint}", path.display()))
        })?;
        let identity = json!({"id": plugin, "version": version, "digest": digest});
        Ok(Session::open(tree, self.host.clone(), self.limits, call, deadline, &identity))
    }

    fn list_environment_variables(&self, version: &str) -> impl Iterator<Item = (String, String)> {
        let names = INHERITED_VARIABLES.into_iter().chain(self.policy.grants.env.iter().map(String::as_str));
        let inherited = names.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        let plugin_variables =
            [("ID", self.policy.plugin.as_str()), ("VERSION", version), ("PROTOCOL", wire::PROTOCOL)];
        inherited
            .chain(plugin_variables.map(|(name, value)| (format!("ECHO_PLUGIN_{name}"), value.to_owned())))
    }

    /// Fails if the package has changed. A restart must run the loaded version, and unlike a module, a
    /// program cannot be pinned in memory.
    async fn verify_digest(&self) -> Result<(), WireError> {
        let directory = self.package.path.clone();
        let reason = match run_blocking(move || digest(&directory, &PackageLimits::ECHO)).await {
            Ok(actual) if actual == self.program.digest => return Ok(()),
            Ok(_) => "their digest differs".to_owned(),
            Err(error) => error.to_string(),
        };
        let message =
            format!("the plugin's files have changed since it was loaded ({reason}); reload the plugin");
        Err(WireError::new(ErrorKind::InvalidPlugin, message))
    }
}

fn create_reply(call: CallId, json: Value) -> FromPlugin {
    FromPlugin::Reply(call, Ok(Reply { json: Some(json.to_string()), ..Reply::default() }))
}
