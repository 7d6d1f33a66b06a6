//! Runs a plugin's schema outside its isolate, where no limit of the plugin's applies.
//!
//! The plugin may choose both the schema and the value, and a check costs their product.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::Mutex;

use super::{Schema, describe_error};
use crate::util::executor;

/// The most steps that a check may take on the caller's thread, and the most errors that it may collect.
const MAX_INLINE_STEP_COUNT: usize = 1 << 19;

/// The steps that a large pattern may take for each byte of text.
const PATTERN_STEPS_PER_BYTE: usize = 1 << 10;

/// A schema whose checks neither block their caller's thread nor exhaust the host's memory.
#[derive(Clone, Debug)]
pub struct BoundedSchema {
    schema: Arc<Schema>,
    complexity: Complexity,
    /// Held by a long check. A plugin's schemas share it, so that they take one thread at most.
    lock: Arc<Mutex<()>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Complexity {
    node_count: usize,
    text_bytes: usize,
    pattern_count: usize,
    has_one_of: bool,
}

impl Complexity {
    fn measure(value: &Value) -> Self {
        let mut complexity = Self::default();
        complexity.add(value);
        complexity
    }

    fn add(&mut self, value: &Value) {
        self.node_count += 1;
        match value {
            Value::String(text) => self.text_bytes += text.len(),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => fields.iter().for_each(|(key, field)| {
                self.pattern_count += usize::from(key == "pattern");
                self.has_one_of |= key == "oneOf";
                self.add(field);
            }),
            _ => {}
        }
    }
}

impl BoundedSchema {
    pub fn compile(schema: &Value, lock: Arc<Mutex<()>>) -> Result<Self, String> {
        Ok(Self {
            schema: Schema::compile_linear(schema)?.into(),
            complexity: Complexity::measure(schema),
            lock,
        })
    }

    /// As [`Schema::check`]. A caller that stops waiting does not cancel a long check.
    pub async fn check(&self, value: &Value) -> Result<(), String> {
        let Complexity { node_count, text_bytes, .. } = Complexity::measure(value);
        let max_error_count = self.complexity.node_count.saturating_mul(node_count);
        let steps_per_byte =
            self.complexity.pattern_count * PATTERN_STEPS_PER_BYTE + self.complexity.node_count.div_ceil(16);
        if max_error_count.saturating_add(steps_per_byte.saturating_mul(text_bytes)) <= MAX_INLINE_STEP_COUNT
        {
            return self.schema.check(value);
        }
        let guard = self.lock.clone().lock_owned().await;
        let Self { schema, complexity, .. } = self.clone();
        let value = value.clone();
        let task = executor::run_blocking_as("the check", move || {
            let _guard = guard;
            Ok(match (max_error_count <= MAX_INLINE_STEP_COUNT, complexity.has_one_of) {
                (true, _) => schema.check(&value),
                (false, false) => schema.0.validate(&value).map_err(|first| describe_error(&first)),
                // Even the first error of a `oneOf` holds all errors of all its branches.
                (false, true) if schema.0.is_valid(&value) => Ok(()),
                (false, true) => Err("the value does not fit, and is too large to say where".into()),
            })
        });
        task.await.unwrap_or_else(|error| Err(error.to_string()))
    }
}
