//! Bounds the requests that are in flight, separately for each plugin, so that one that hangs
//! neither exhausts the host's memory nor delays another.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use crate::util::error::{Result, bail};

/// Bytes of parsed arguments in one group's requests.
const MAX_GROUP_BYTES: usize = 256 << 20;

/// The requests that share one limit.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum RequestGroup {
    /// Calls of this plugin's tools, commands and skills.
    Plugin(String),
    /// Calls of the agent's own tools, and of unknown names.
    Other,
    Lists,
    Subscriptions,
}

impl RequestGroup {
    pub fn from_plugin_id(plugin_id: Option<String>) -> Self {
        plugin_id.map_or(Self::Other, Self::Plugin)
    }
}

#[derive(Default)]
struct Usage {
    request_count: usize,
    bytes: usize,
}

pub struct Admission {
    max_request_count: usize,
    usage: Mutex<HashMap<RequestGroup, Usage>>,
    is_idle: watch::Sender<bool>,
}

/// Counts one request until it is dropped.
pub struct Permit<'a> {
    admission: &'a Admission,
    group: RequestGroup,
    bytes: usize,
}

impl Admission {
    pub fn new(max_request_count: usize) -> Self {
        Self { max_request_count, usage: Mutex::default(), is_idle: watch::Sender::new(true) }
    }

    /// Admits a request whose arguments take `bytes`, or fails at once with `LimitExceeded`.
    pub fn acquire_permit(&self, group: RequestGroup, bytes: usize) -> Result<Permit<'_>> {
        let mut groups = self.usage.lock();
        if let Some(usage) = groups.get(&group)
            && (usage.request_count >= self.max_request_count || usage.bytes + bytes > MAX_GROUP_BYTES)
        {
            bail!(
                LimitExceeded,
                "{} such requests with {} bytes of arguments are already running; wait for some, or cancel them",
                usage.request_count,
                usage.bytes
            );
        }
        let usage = groups.entry(group.clone()).or_default();
        usage.request_count += 1;
        usage.bytes += bytes;
        self.is_idle.send_replace(false);
        Ok(Permit { admission: self, group, bytes })
    }

    pub fn is_idle(&self) -> bool {
        *self.is_idle.borrow()
    }

    pub async fn wait_until_idle(&self) {
        let _ = self.is_idle.subscribe().wait_for(|is_idle| *is_idle).await;
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut groups = self.admission.usage.lock();
        if let Some(usage) = groups.get_mut(&self.group).filter(|usage| usage.request_count > 1) {
            usage.request_count -= 1;
            usage.bytes -= self.bytes;
        } else {
            groups.remove(&self.group);
            self.admission.is_idle.send_replace(groups.is_empty());
        }
    }
}

/// Estimates the bytes of memory that `value` takes. The parser has bounded its depth.
pub fn measure_value(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(measure_value).sum(),
            Value::Object(fields) => measure_fields(fields),
            _ => 0,
        }
}

pub fn measure_fields(fields: &serde_json::Map<String, Value>) -> usize {
    fields.iter().map(|(key, value)| size_of::<String>() + key.len() + measure_value(value)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_group_has_its_own_limit_until_its_permits_are_dropped() {
        let admission = Admission::new(1);
        let list_permit = admission.acquire_permit(RequestGroup::Lists, 0).unwrap();
        assert!(admission.acquire_permit(RequestGroup::Lists, 0).is_err());
        let other_permit = admission.acquire_permit(RequestGroup::Other, 0).unwrap();
        drop(list_permit);
        assert!(!admission.is_idle());
        drop(other_permit);
        assert!(admission.is_idle());
    }

    #[test]
    fn only_the_first_request_of_a_group_may_exceed_the_byte_limit() {
        let admission = Admission::new(10);
        let _permit = admission.acquire_permit(RequestGroup::Other, MAX_GROUP_BYTES + 1).unwrap();
        assert!(admission.acquire_permit(RequestGroup::Other, 0).is_err());
    }
}
