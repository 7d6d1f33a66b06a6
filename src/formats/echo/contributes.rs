//! The manifest's `contributes`: views, tools, settings and the methods that views may call.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::dialect::SchemaCompiler;
use super::rules::{
    FieldResult, FileIndex, check_kebab_case, check_max_count, check_rule, check_text, check_unique,
};
use crate::packages::{DeclaredTool, Interface, Method, View, ViewKind, ViewSize};
use crate::types::settings::{Definition, Kind};
use crate::types::tools::{Risk, ToolSpec};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Contributes {
    views: Vec<ViewFields>,
    tools: Vec<ToolFields>,
    settings: Vec<Definition>,
    rpc: Vec<RpcFields>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ViewFields {
    id: String,
    kind: ViewKind,
    title: String,
    entry: String,
    icon: Option<String>,
    singleton: Option<bool>,
    #[serde(default)]
    default_size: ViewSize,
    #[serde(default)]
    minimum_size: ViewSize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ToolFields {
    name: String,
    description: String,
    input_schema: Value,
    output_schema: Option<Value>,
    method: String,
    #[serde(default)]
    timeout_seconds: u64,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    mutating: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RpcFields {
    method: String,
    #[serde(default)]
    timeout_seconds: u64,
}

impl Contributes {
    pub fn check_counts(&self, has_runtime: bool) -> FieldResult {
        check_max_count("contributes.views", self.views.len(), 128)?;
        check_max_count("contributes.tools", self.tools.len(), 128)?;
        check_max_count("contributes.settings", self.settings.len(), 256)?;
        check_max_count("contributes.rpc", self.rpc.len(), 256)?;
        let has_no_methods = self.tools.is_empty() && self.rpc.is_empty();
        check_rule(
            has_runtime || has_no_methods,
            "runtime",
            "the field is missing, and tools and rpc methods require it",
        )
    }

    pub fn read(mut self, plugin_id: &str, files: &FileIndex) -> FieldResult<Interface> {
        let mut compiler = SchemaCompiler::default();
        let views = read_list("views", "id", &self.views, |view| &view.id, |view| view.read(files))?;
        let read_tool = |tool: &ToolFields| tool.read(plugin_id, &mut compiler).map(Into::into);
        let tools = read_list("tools", "name", &self.tools, |tool| &tool.name, read_tool)?;
        for (index, setting) in self.settings.iter_mut().enumerate() {
            let pattern = setting
                .pattern
                .as_deref()
                .map(|pattern| compiler.pattern_budget.add_pattern(pattern))
                .transpose();
            setting.pattern =
                pattern.map_err(|error| format!("contributes.settings[{index}].pattern: {error}"))?;
        }
        read_list("settings", "key", &self.settings, |setting| &setting.key, check_setting)?;
        let read_rpc = |rpc: &RpcFields| read_method(&rpc.method, rpc.timeout_seconds);
        let rpc = read_list("rpc", "method", &self.rpc, |rpc| &rpc.method, read_rpc)?;
        Ok(Interface { views, rpc, settings: self.settings, tools })
    }
}

/// Reads the `entries` of `contributes.<list>`, whose field `key` must be unique.
fn read_list<T, U>(
    list: &str,
    key: &str,
    entries: &[T],
    get_key: impl Fn(&T) -> &String,
    mut read: impl FnMut(&T) -> FieldResult<U>,
) -> FieldResult<Vec<U>> {
    let list = format!("contributes.{list}");
    check_unique(&list, key, entries.iter().map(get_key))?;
    let read_at_index = |(index, entry)| read(entry).map_err(|error| format!("{list}[{index}].{error}"));
    entries.iter().enumerate().map(read_at_index).collect()
}

impl ViewFields {
    fn read(&self, files: &FileIndex) -> FieldResult<View> {
        check_kebab_case("id", &self.id)?;
        check_text("title", &self.title, 100)?;
        check_rule(
            self.singleton != Some(false),
            "singleton",
            "every view is a singleton; remove this field",
        )?;
        let icon = self.icon.as_ref().filter(|icon| !icon.is_empty());
        let icon = icon.map(|icon| files.find_with_extension("icon", icon, &["svg", "png", "webp"]));
        Ok(View {
            id: self.id.clone(),
            kind: self.kind,
            title: self.title.trim().to_owned(),
            entry: files.find_with_extension("entry", &self.entry, &["html"])?.name.clone(),
            icon: icon.transpose()?.map(|file| file.name.clone()),
            default_size: read_size("defaultSize", self.default_size)?,
            minimum_size: read_size("minimumSize", self.minimum_size)?,
        })
    }
}

fn read_size(field: &str, ViewSize { width, height }: ViewSize) -> FieldResult<ViewSize> {
    check_rule(width.max(height) <= Some(4096), field, "width and height may be at most 4096")?;
    let [width, height] = [width, height].map(|pixels| pixels.filter(|&pixels| pixels > 0));
    Ok(ViewSize { width, height })
}

impl ToolFields {
    fn read(&self, plugin_id: &str, compiler: &mut SchemaCompiler) -> FieldResult<DeclaredTool> {
        let Self { name, description, input_schema, output_schema, .. } = self;
        let rule = "the name may hold at most 64 ASCII letters, digits, underscores and hyphens";
        check_rule(name.len() <= 64 && name.chars().all(is_name_character), "name", rule)?;
        let namespace = format!("{}_", plugin_id.replace('-', "_"));
        let rule = format!("\"{name}\" must start with the plugin's namespace, \"{namespace}\"");
        check_rule(name.starts_with(&namespace), "name", rule)?;
        check_text("description", description, usize::MAX)?;
        check_rule(
            input_schema["type"] == "object",
            "inputSchema",
            "the schema must have \"type\": \"object\"",
        )?;
        let (input_schema, input) = compiler.compile("inputSchema", input_schema)?;
        let output = output_schema.as_ref().filter(|schema| **schema != json!({}));
        let output = output.map(|schema| compiler.compile("outputSchema", schema)).transpose()?;
        let method = read_method(&self.method, self.timeout_seconds)?;
        check_rule(
            self.read_only != self.mutating,
            "readOnly",
            "set exactly one of readOnly and mutating to true",
        )?;
        let spec = ToolSpec {
            name: name.clone(),
            plugin: Some(plugin_id.to_owned()),
            description: description.clone(),
            input_schema,
            risk: Some(if self.read_only { Risk::Read } else { Risk::Write }),
            is_assessed_per_call: false,
        };
        let (output_schema, output) = output.unzip();
        Ok(DeclaredTool { spec, method, input, output, output_schema })
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

fn read_method(name: &str, seconds: u64) -> FieldResult<Method> {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic()) && word.chars().all(is_name_character)
    };
    check_rule(
        name.split('.').all(is_word),
        "method",
        "the name must be words between dots, such as tools.lookup",
    )?;
    check_rule(
        !name.starts_with("echo."),
        "method",
        "names that start with \"echo.\" are reserved; rename the method",
    )?;
    check_rule(seconds <= 600, "timeoutSeconds", "the timeout may be at most 600")?;
    Ok(Method { name: name.to_owned(), timeout: (seconds > 0).then(|| Duration::from_secs(seconds)) })
}

fn check_setting(setting: &Definition) -> FieldResult {
    let Definition { key, kind, label, default, options, environment, .. } = setting;
    check_kebab_case("key", key)?;
    check_text("label", label, usize::MAX)?;
    check_rule(
        *kind != Kind::Select || !options.is_empty(),
        "options",
        "a select needs at least one option",
    )?;
    check_unique("options", "value", options.iter().map(|option| &option.value))?;
    let is_complete = options.iter().all(|option| !option.value.is_empty() && !option.label.is_empty());
    check_rule(is_complete, "options", "each option needs a value and a label")?;
    if let Some(variable) = environment {
        check_rule(
            setting.is_secret(),
            "environment",
            "only a secret can come from an environment variable; remove this field",
        )?;
        crate::types::settings::check_variable_name(variable)
            .map_err(|rule| format!("environment: {rule}"))?;
    }
    setting.schema().map_err(|error| format!("pattern: {error}"))?;
    let Some(default) = default else { return Ok(()) };
    check_rule(!setting.is_secret(), "default", "a secret may not have a default; remove this field")?;
    setting.check(default).map_err(|error| format!("default: {error}"))
}
