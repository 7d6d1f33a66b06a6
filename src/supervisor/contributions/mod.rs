//! What plugins register: a descriptor of plain data, and its binding to one instance.

mod bindings;
pub mod descriptors;
mod parser;
pub mod registrar;

pub use bindings::{Command, Contribution, EventListener, HookListener, Service, SkillWithTools, Tool};
pub use descriptors::{Descriptor, Name};
