//! Creates and replaces a plugin's instances: reads a version, activates it, and restarts or reloads it.

mod activation;
pub mod load_order;
pub mod slots;
mod storage;
pub mod task;
mod version;
