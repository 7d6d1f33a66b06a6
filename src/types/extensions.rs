//! Typed storage for the state of higher layers, whose types lower layers cannot name.

#![cfg_attr(not(feature = "store"), allow(dead_code, reason = "only the store attaches extensions"))]

use std::any::Any;
use std::sync::OnceLock;

/// State that a higher layer attaches to an engine or to a scope.
pub trait Extension: Any + Send + Sync {
    /// Runs on the engine thread each time the scope that holds this extension shuts down, before its
    /// plugins are unloaded. It must not block.
    fn handle_shutdown(&self) {}
}

/// Holds at most one value of each type. It is an append-only linked list, so a lookup takes no lock.
#[derive(Default)]
pub struct Extensions(OnceLock<Box<Node>>);

struct Node {
    value: Box<dyn Extension>,
    next: Extensions,
}

impl Node {
    fn downcast_value<T: Extension>(&self) -> Option<&T> {
        (&*self.value as &dyn Any).downcast_ref()
    }
}

impl Extensions {
    pub fn get<T: Extension>(&self) -> Option<&T> {
        self.iter_nodes().find_map(Node::downcast_value)
    }

    /// Returns the value of type `T`. If there is none, inserts the result of `create_value`.
    pub fn get_or_insert_with<T: Extension>(&self, create_value: impl FnOnce() -> T) -> &T {
        let mut create_value = Some(create_value);
        let mut list = self;
        loop {
            let node = list.0.get_or_init(|| {
                let create_value = create_value.take().expect("the loop ends at the inserted node");
                Box::new(Node { value: Box::new(create_value()), next: Self::default() })
            });
            if let Some(value) = node.downcast_value() {
                return value;
            }
            list = &node.next;
        }
    }

    /// Calls [`Extension::handle_shutdown`] on each value, in insertion order.
    pub fn notify_shutdown(&self) {
        for node in self.iter_nodes() {
            node.value.handle_shutdown();
        }
    }

    fn iter_nodes(&self) -> impl Iterator<Item = &Node> {
        std::iter::successors(self.0.get(), |node| node.next.0.get()).map(|node| &**node)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    struct Label(&'static str);
    impl Extension for Label {}

    #[derive(Default)]
    struct ShutdownCount(AtomicU32);
    impl Extension for ShutdownCount {
        fn handle_shutdown(&self) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn keeps_the_first_value_of_each_type_and_notifies_it_of_shutdown() {
        let extensions = Extensions::default();
        assert!(extensions.get::<Label>().is_none());
        extensions.get_or_insert_with(|| Label("first"));
        let shutdown_count = extensions.get_or_insert_with(ShutdownCount::default);
        assert_eq!(extensions.get_or_insert_with(|| Label("second")).0, "first");
        extensions.notify_shutdown();
        assert_eq!(shutdown_count.0.load(Relaxed), 1);
    }
}
