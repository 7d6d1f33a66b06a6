//! Set operations on [`Grants`].
//!
//! [`Grant::list`] destructures every field, and all other code matches on [`Grant`] exhaustively,
//! so a new field does not compile until each operation handles it.

use std::path::{Path, PathBuf};

use super::{Grants, HostPattern, Programs, UiPermission};

/// One element of a [`Grants`] set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    /// An entry of [`Grants::network`].
    Network(String),
    /// An entry of [`Grants::read`].
    Read(PathBuf),
    /// An entry of [`Grants::write`].
    Write(PathBuf),
    /// An entry of [`Grants::env`].
    Env(String),
    /// An entry of [`Grants::secrets`].
    Secret(String),
    /// An entry of [`Grants::ui`].
    Ui(UiPermission),
    /// [`Grants::bytecode`] is set.
    Bytecode,
    /// [`Grants::intercept`](field@Grants::intercept) is set.
    Intercept,
    /// An entry of [`Programs::Only`].
    Program(String),
    /// [`Programs::Any`].
    AnyProgram,
}

impl Grant {
    /// The elements of `grants`, grouped by kind.
    pub fn list(grants: &Grants) -> Vec<Self> {
        let Grants { network, read, write, env, secrets, exec, ui, bytecode, intercept } = grants.clone();
        let programs = match exec {
            Programs::Only(programs) => programs.into_iter().map(Self::Program).collect(),
            Programs::Any => vec![Self::AnyProgram],
        };
        (network.into_iter().map(Self::Network))
            .chain(read.into_iter().map(Self::Read))
            .chain(write.into_iter().map(Self::Write))
            .chain(env.into_iter().map(Self::Env))
            .chain(secrets.into_iter().map(Self::Secret))
            .chain(ui.into_iter().map(Self::Ui))
            .chain(bytecode.then_some(Self::Bytecode))
            .chain(intercept.then_some(Self::Intercept))
            .chain(programs)
            .collect()
    }

    /// The widest grant that both `self` and `other` cover, if they overlap.
    fn intersect(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Network(left), Self::Network(right)) => {
                let overlap = left.parse::<HostPattern>().ok()?.intersection(&right.parse().ok()?)?;
                Some(Self::Network(overlap.to_string()))
            }
            (Self::Write(left), Self::Write(right)) => find_inner_path(left, right).map(Self::Write),
            // A write grant includes reading.
            (Self::Read(left) | Self::Write(left), Self::Read(right) | Self::Write(right)) => {
                find_inner_path(left, right).map(Self::Read)
            }
            (Self::AnyProgram, program @ Self::Program(_))
            | (program @ Self::Program(_), Self::AnyProgram) => Some(program.clone()),
            _ => (self == other).then(|| self.clone()),
        }
    }
}

/// Whichever of the two paths is inside the other.
fn find_inner_path(left: &Path, right: &Path) -> Option<PathBuf> {
    if left.starts_with(right) {
        Some(left.to_owned())
    } else {
        right.starts_with(left).then(|| right.to_owned())
    }
}

/// Duplicates are dropped.
impl FromIterator<Grant> for Grants {
    fn from_iter<I: IntoIterator<Item = Grant>>(elements: I) -> Self {
        fn insert<T: PartialEq>(list: &mut Vec<T>, item: T) {
            if !list.contains(&item) {
                list.push(item);
            }
        }
        let mut grants = Self::none();
        for element in elements {
            match element {
                Grant::Network(host) => insert(&mut grants.network, host),
                Grant::Read(path) => insert(&mut grants.read, path),
                Grant::Write(path) => insert(&mut grants.write, path),
                Grant::Env(name) => insert(&mut grants.env, name),
                Grant::Secret(id) => insert(&mut grants.secrets, id),
                Grant::Ui(permission) => insert(&mut grants.ui, permission),
                Grant::Bytecode => grants.bytecode = true,
                Grant::Intercept => grants.intercept = true,
                Grant::Program(program) => {
                    if let Programs::Only(programs) = &mut grants.exec {
                        insert(programs, program);
                    }
                }
                Grant::AnyProgram => grants.exec = Programs::Any,
            }
        }
        grants
    }
}

impl Grants {
    /// What `self` or `other` allows.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Grant::list(self).into_iter().chain(Grant::list(other)).collect()
    }

    /// What both `self` and `other` allow. A host pattern or a directory that `other` covers in part
    /// is narrowed to that part. Paths are compared as they are written.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        let (left, right) = (Grant::list(self), Grant::list(other));
        let overlaps = left.iter().flat_map(|left| right.iter().filter_map(|right| left.intersect(right)));
        let mut grants: Self = overlaps.collect();
        grants.read.retain(|path| !grants.write.contains(path));
        grants
    }

    /// The entries of `self` that `other` does not list. An entry is removed whole or not at all,
    /// so a directory is not removed by one that contains it. [`Programs::Any`] removes every program.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        let removed = Grant::list(other);
        let is_removed = |grant: &Grant| {
            removed.contains(grant) || matches!(grant, Grant::Program(_)) && other.exec == Programs::Any
        };
        Grant::list(self).into_iter().filter(|grant| !is_removed(grant)).collect()
    }

    /// Whether nothing is granted.
    pub fn is_empty(&self) -> bool {
        *self == Self::none()
    }
}
