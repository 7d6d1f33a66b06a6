//! Denied requests, and the text that tells the user which grant would allow each.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Grant, Grants};

/// A request that a plugin's grants did not cover.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("plugin \"{plugin}\" may not {action} {resource}: {remedy}")]
#[non_exhaustive]
pub struct Denial {
    /// The id of the plugin that made the request.
    pub plugin: String,
    /// The operation that the plugin requested, such as `read`.
    pub action: String,
    /// The path, host, program or secret that the plugin requested.
    pub resource: String,
    /// The manifest line or the flag that would allow the request, or the reason that none can.
    pub remedy: String,
    /// The grant that `remedy` suggests, as a set with one entry. It is `None` if `remedy` suggests
    /// none, or if a secret was redacted from this denial. The plugin chose the path, host or program
    /// in it, so have a user review it before granting it.
    pub missing_grant: Option<Box<Grants>>,
    /// The number of identical requests that this denial represents. It is more than 1 only in the
    /// events of a subscriber that has fallen behind.
    pub count: u64,
}

/// Why a request was denied. It determines [`Denial::missing_grant`] and [`Denial::remedy`].
pub enum DenialCause {
    /// The plugin lacks this grant.
    Missing(Grant),
    /// The plugin lacks this grant for a path in the workspace, which a manifest can request.
    MissingInWorkspace(Grant),
    /// A single-file plugin lacks this grant for a JSON file that it imports from its directory.
    SiblingJson(Grant),
    /// A granted host name resolved to this address, which needs a grant of its own.
    NonPublicAddress(SocketAddr),
    /// The request is equivalent to starting any program, for the given reason.
    ArbitraryCode(String),
    /// The plugin has a native backend, and no grant for programs.
    NativeBackend,
    /// A rule denies the request despite the grants, for the given reason.
    Forbidden(&'static str),
}

impl Denial {
    /// Creates the denial of one request by `plugin` to perform `action` on `resource`.
    #[doc(hidden)]
    pub fn new(
        plugin: impl Into<String>,
        action: impl Into<String>,
        resource: impl Into<String>,
        denial_cause: DenialCause,
    ) -> Self {
        Self {
            plugin: plugin.into(),
            action: action.into(),
            resource: resource.into(),
            remedy: denial_cause.format_remedy(),
            missing_grant: denial_cause.into_grant().map(|grant| Box::new(Grants::from_iter([grant]))),
            count: 1,
        }
    }

    /// Applies `redact_text` to each text that the plugin influenced. If that changes any,
    /// `missing_grant` is removed, as it contains the same secret.
    #[doc(hidden)]
    pub fn redact(&mut self, redact_text: impl Fn(&mut String)) {
        for text in [&mut self.resource, &mut self.remedy] {
            let original = text.clone();
            redact_text(text);
            if *text != original {
                self.missing_grant = None;
            }
        }
    }
}

impl DenialCause {
    fn into_grant(self) -> Option<Grant> {
        match self {
            Self::Missing(grant) | Self::MissingInWorkspace(grant) | Self::SiblingJson(grant) => Some(grant),
            Self::NonPublicAddress(address) => Some(Grant::Network(address.to_string())),
            Self::ArbitraryCode(_) | Self::NativeBackend => Some(Grant::AnyProgram),
            Self::Forbidden(_) => None,
        }
    }

    fn format_remedy(&self) -> String {
        match self {
            Self::Missing(grant) => format_grant_remedy(grant),
            Self::MissingInWorkspace(grant) => {
                let access = if matches!(grant, Grant::Write(_)) { "write" } else { "read" };
                format!(
                    r#"declare "permissions": {{"filesystem": "{access}"}}, or {}"#,
                    format_grant_remedy(grant)
                )
            }
            Self::SiblingJson(grant) => format!(
                "a single-file plugin has no JSON of its own; make the plugin a directory, or {}",
                format_grant_remedy(grant)
            ),
            Self::NonPublicAddress(address) => format!(
                "the name resolves to {}, which is not a public address; {}",
                address.ip(),
                format_grant_remedy(&Grant::Network(address.to_string()))
            ),
            Self::ArbitraryCode(reason) => {
                format!("{reason}, so it needs --allow-exec with no program named")
            }
            Self::NativeBackend => format!(
                "a native backend runs outside every limit; if you trust it, {}",
                format_grant_remedy(&Grant::AnyProgram)
            ),
            Self::Forbidden(reason) => (*reason).to_owned(),
        }
    }
}

/// Describes the manifest line or the flag that gives a plugin `grant`.
fn format_grant_remedy(grant: &Grant) -> String {
    let format_path_flag = |access: &str, path: &Path| {
        format!("pass --allow-{access} {}", quote_for_shell(&path.to_string_lossy()))
    };
    match grant {
        Grant::Network(host) => format!(
            r#"declare "permissions": {{"network": ["{host}"]}}, or pass --allow-net {}"#,
            quote_for_shell(host)
        ),
        Grant::Read(path) => format_path_flag("read", path),
        Grant::Write(path) => format_path_flag("write", path),
        Grant::Secret(id) => {
            format!(r#"the secret is not declared; declare "permissions": {{"secrets": ["{id}"]}}"#)
        }
        Grant::Program(program) => format!(
            r#"pass --allow-exec={}; if the manifest lists programs under "permissions": {{"exec"}}, list it there too"#,
            quote_for_shell(program)
        ),
        Grant::AnyProgram => "pass --allow-exec".to_owned(),
        Grant::Intercept => "add --allow-intercept or, for an installed plugin, run `isoplug config ID \
            --allow-intercept`; the manifest asks for it with \"permissions\": {\"intercept\": true}"
            .to_owned(),
        // No check reports these as a `Denial`.
        Grant::Env(_) | Grant::Ui(_) | Grant::Bytecode => format!("grant {grant:?}"),
    }
}

/// Quotes the `value` of a suggested flag. The plugin chose it, and a user will paste it into a shell.
fn quote_for_shell(value: &str) -> Cow<'_, str> {
    shlex::try_quote(value).unwrap_or("...".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_read_denial(path: &str) -> Denial {
        Denial::new("demo", "read", path, DenialCause::Missing(Grant::Read(path.into())))
    }

    #[test]
    fn remedy_quotes_the_missing_grant() {
        let denial = create_read_denial("/a b");
        assert_eq!(denial.remedy, "pass --allow-read '/a b'");
        assert_eq!(denial.missing_grant.as_deref(), Some(&Grants::none().read("/a b")));
    }

    #[test]
    fn redaction_removes_only_a_grant_that_contains_the_secret() {
        for (path, keeps_grant) in [("/hunter2", false), ("/public", true)] {
            let mut denial = create_read_denial(path);
            denial.redact(|text| *text = text.replace("hunter2", "***"));
            assert_eq!(denial.missing_grant.is_some(), keeps_grant);
            assert!(!format!("{denial:?}").contains("hunter2"));
        }
    }
}
