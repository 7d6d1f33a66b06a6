//! The sources of plugins' secrets.
//!
//! A plugin requests a secret with `ctx.runtime.secret(id)`. If `id` is granted, the engine queries the
//! [`Source`] that was passed to [`Builder::secrets`](crate::Builder::secrets), and from then on redacts the
//! value from all output of the plugin. A secret that is saved for an installed plugin takes precedence.
//!
//! ```
//! use isoplug::{Engine, secrets::Environment};
//!
//! let builder = Engine::builder().secrets(Environment::new().for_plugin("weather", "api_key", "WEATHER_KEY"));
//! ```

#[cfg(feature = "keyring")]
pub use crate::types::secrets::Keyring;
pub use crate::types::secrets::{Environment, Found, Request, Source};
pub use secrecy::SecretString;
