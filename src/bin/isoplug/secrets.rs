//! The secret source for `--secret` flags and for a scenario's mock secrets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use isoplug::Engine;
use isoplug::secrets::{Environment, Found, Request, Source};

use crate::flags::SecretFlag;
use crate::output;

#[derive(Clone)]
pub struct Secrets {
    flags: Vec<SecretFlag>,
    environment: Environment,
    mock_secrets: BTreeMap<String, String>,
    /// Set while some plugins have not begun to load, and so may still declare any secret id.
    has_more_plugins: Arc<AtomicBool>,
    /// Set if the command line selects installed plugins. Otherwise a flag can only mean one of its paths.
    uses_store: Arc<AtomicBool>,
}

impl Secrets {
    pub fn new(flags: Vec<SecretFlag>) -> Self {
        let add_flag = |source: Environment, SecretFlag { plugin, id, variable }: &SecretFlag| match plugin {
            Some(plugin) => source.for_plugin(plugin, id, variable),
            None => source.for_sole_plugin(id, variable),
        };
        Self {
            environment: flags.iter().fold(Environment::new(), add_flag),
            flags,
            mock_secrets: BTreeMap::new(),
            has_more_plugins: Arc::default(),
            uses_store: Arc::default(),
        }
    }

    pub fn with_mock_secrets(self, mock_secrets: BTreeMap<String, String>) -> Self {
        Self { mock_secrets, ..self }
    }

    pub fn expect_more_plugins(&self, has_more_plugins: bool) {
        self.has_more_plugins.store(has_more_plugins, SeqCst);
    }

    /// Withholds an installed plugin's secrets from an unmanaged plugin with its id.
    pub fn forbid_shadowing(&self) {
        self.uses_store.store(true, SeqCst);
    }

    /// Warns about each `--secret` flag that does not match exactly one loaded plugin.
    pub fn warn_about_unused_flags(&self, engine: &Engine) {
        for SecretFlag { plugin, id, .. } in &self.flags {
            let mut recipients = engine.plugins();
            recipients.retain(|info| {
                info.grants.secrets.contains(id)
                    && plugin.as_ref().is_none_or(|plugin_id| *plugin_id == info.id)
            });
            let reason = match (recipients.len(), plugin) {
                (1, _) => continue,
                (0, None) => "no loaded plugin declares that id".to_owned(),
                (_, None) => format!("several plugins declare that id; write PLUGIN_ID:{id}"),
                (_, Some(plugin)) => format!("no loaded plugin \"{plugin}\" declares that id"),
            };
            output::log_warning(&format!("--secret {id} is not used: {reason}"));
        }
    }
}

impl Source for Secrets {
    fn find(&self, request: &Request<'_>) -> Found {
        let Request { plugin, id, .. } = *request;
        if let Some(value) =
            self.mock_secrets.get(&format!("{plugin}:{id}")).or_else(|| self.mock_secrets.get(id))
        {
            return Ok(Some(value.as_str().into()));
        }
        let has_flag =
            |plugin_id| self.flags.iter().any(|flag| flag.id == id && flag.plugin.as_deref() == plugin_id);
        if self.has_more_plugins.load(SeqCst) && has_flag(None) && !has_flag(Some(plugin)) {
            let remedy = format!("name the plugin, as in --secret {plugin}:{id}=ENV_VAR");
            return Err(format!("plugins that load later may declare that id too; {remedy}").into());
        }
        if self.uses_store.load(SeqCst) {
            self.environment.find(request)
        } else {
            self.environment.clone().allow_shadowing().find(request)
        }
    }
}
