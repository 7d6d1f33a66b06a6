//! Skills: instructions for a model, which may have private tools.
//!
//! [`Scope::skills`](crate::Scope::skills) lists them, and [`Scope::load_skill`](crate::Scope::load_skill)
//! loads one.

pub use crate::types::skills::Skill;
