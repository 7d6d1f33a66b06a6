//! The checked operations behind isoplug's JavaScript.
//!
//! This crate is an internal part of `isoplug`, with no stable interface. It is a separate crate because
//! isoplug's build script needs the same ops to create the start-up snapshot.

mod budget;
mod child_process;
mod crypto;
mod descriptor_quota;
mod errno;
mod error;
mod fetch;
mod fs;
pub mod grants;
pub mod http;
mod io;
mod panic_guard;
mod process_info;
mod sandbox;
mod secret;
mod transforms;

use std::sync::{Arc, LazyLock};

use deno_core::Extension;

pub use budget::{Budget, Reservation};
pub use child_process::ProcessTree;
pub use error::{OpError, OpResult};
pub use io::{io_runtime, start_background_runtime};
pub use panic_guard::{catch_panic, disable_ops_after, run_async_op, run_op, set_panic_handler};
pub use process_info::platform;
pub use sandbox::{Embedder, Quotas, Sandbox};

/// Name prefixes of deno_web's ops that allocate outside the memory budget. They are removed, and
/// `js/bootstrap/web-ops.js` replaces those that a module imports.
const UNMETERED_OP_PREFIXES: [&str; 6] = [
    "op_blob_",
    "op_broadcast_",
    "op_compression_",
    "op_message_port_",
    "op_readable_stream_resource_",
    "op_urlpattern_",
];

deno_core::extension!(
    isoplug_transforms,
    ops = [
        transforms::op_transform_open,
        transforms::op_transform_copy,
        transforms::op_transform_step,
        transforms::op_transform_close,
        crypto::op_crypto_random,
        crypto::op_crypto_equal,
    ],
);

deno_core::extension!(
    isoplug_ops,
    ops = [fetch::op_fetch_start, fetch::op_fetch_head, fs::op_fs, fs::op_fs_async, secret::op_secret],
    middleware = |op| match op.name {
        // These write to the host's stdio or abort its process.
        "op_print" | "op_panic" => op.disable(),
        _ => op,
    },
);

/// Creates all extensions of an isolate, in the order that the snapshot records.
pub fn create_extensions() -> Vec<Extension> {
    // The channel's ops are removed, so all isolates can share one.
    static UNUSED_CHANNEL: LazyLock<deno_web::InMemoryBroadcastChannel> = LazyLock::new(Default::default);
    let mut web = deno_web::deno_web::init(Arc::default(), None, UNUSED_CHANNEL.clone());
    web.ops.to_mut().retain(|op| !UNMETERED_OP_PREFIXES.iter().any(|prefix| op.name.starts_with(prefix)));
    vec![
        deno_webidl::deno_webidl::init(),
        web,
        isoplug_transforms::init(),
        process_info::isoplug_process::init(),
        child_process::ops::isoplug_programs::init(),
        isoplug_ops::init(),
    ]
}
