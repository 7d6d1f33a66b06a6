//! The contributions that a manifest declares completely, so that they can be reviewed without running code.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::settings::Definition;
use crate::types::tools::ToolSpec;
use crate::util::schema::BoundedSchema;

/// The views, methods, settings and tools that a plugin's manifest describes in full.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Interface {
    /// The plugin's pages and windows.
    pub views: Vec<View>,
    /// The backend methods that the plugin's views may call.
    pub rpc: Vec<Method>,
    /// The definitions of the settings that the user can change.
    pub settings: Vec<Definition>,
    #[serde(skip)]
    pub(crate) tools: Vec<Arc<DeclaredTool>>,
}

/// A page or a window that a plugin draws in a sandboxed frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct View {
    /// The id of the view, which is unique within the plugin.
    pub id: String,
    /// Where the view is shown.
    pub kind: ViewKind,
    /// The title that is shown to the user.
    pub title: String,
    /// The normalized path of the HTML file, relative to the plugin's directory, with `/` as the separator.
    pub entry: String,
    /// The path of the icon, in the same form as `entry`.
    pub icon: Option<String>,
    /// The initial size of the view.
    pub default_size: ViewSize,
    /// The minimum size of the view.
    pub minimum_size: ViewSize,
}

impl View {
    /// Splits `path` into its first directory and the rest, if views are served from that directory.
    pub(crate) fn split_public_path(path: &str) -> Option<(&str, &str)> {
        path.split_once('/').filter(|(directory, _)| matches!(*directory, "ui" | "assets"))
    }
}

/// Where a [`View`] is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ViewKind {
    /// In the agent's content area.
    Page,
    /// In a window above the content area.
    Floating,
}

/// A size in CSS pixels. A dimension is `None` if the plugin does not specify it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "the names are the dimensions")]
pub struct ViewSize {
    pub width: Option<u16>,
    pub height: Option<u16>,
}

/// A method of a plugin's backend.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Method {
    /// The name of the method in the backend.
    pub name: String,
    /// The timeout that the manifest requests for a call. If it is `None`, the timeout is
    /// [`Limits::call`](crate::Limits::call).
    #[serde(skip)]
    pub timeout: Option<Duration>,
}

/// A tool that is a backend's method. The engine checks both of its schemas.
#[derive(Debug)]
pub struct DeclaredTool {
    pub spec: ToolSpec,
    pub method: Method,
    pub input: BoundedSchema,
    pub output: Option<BoundedSchema>,
    /// The JSON from which `output` was compiled.
    #[cfg_attr(not(feature = "store"), allow(dead_code, reason = "only a review reads it"))]
    pub output_schema: Option<serde_json::Value>,
}

/// A plugin's native backend for this platform.
#[derive(Clone, Debug)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    /// The package's digest when it was read. The program starts only if the digest is unchanged.
    pub digest: String,
    /// Whether the package contains a `.py` file.
    pub holds_python: bool,
}
