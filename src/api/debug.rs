//! Connects a debugger to a plugin over the [Chrome DevTools protocol].
//!
//! [`Builder::debugging`](crate::Builder::debugging) provides a [`Target`] for each isolate that starts.
//! While a plugin is paused, the deadlines of its calls are paused too.
//!
//! A debugger runs code with the plugin's grants, and sees its secrets unredacted.
//!
//! [Chrome DevTools protocol]: https://chromedevtools.github.io/devtools-protocol/v8/

pub use crate::protocol::messages::Start;
pub use crate::supervisor::debug::{Session, Target};
