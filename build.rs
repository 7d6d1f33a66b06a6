//! Creates the start-up snapshot, and the table of lazily loaded modules.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, mem};

use deno_core::{Extension, ExtensionFileSource, JsRuntimeForSnapshot, RuntimeOptions};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Only modules that every plugin needs belong in the snapshot, as each isolate deserializes all of it.
const SNAPSHOT_PREFIXES: [&str; 5] = [
    "ext:isoplug/bootstrap/",
    "ext:isoplug/core/",
    "ext:isoplug/formats/adapters.js",
    "ext:isoplug/formats/opendesk/",
    "ext:isoplug/formats/runtime.js",
];
/// These run in a browser, not in an isolate.
const BROWSER_PREFIX: &str = "ext:isoplug/views";
/// `js/bootstrap/main.js` replaces this module.
const REPLACED_MODULE: &str = "ext:deno_web/02_structured_clone.js";
const ENTRY_POINT: &str = "ext:isoplug/bootstrap/main.js";

fn main() -> Result<()> {
    let output_directory = PathBuf::from(env::var("OUT_DIR")?);
    // On docs.rs the v8 crate has no library. The constant condition keeps the code below from being
    // linked.
    if const { option_env!("DOCS_RS").is_some() } {
        fs::write(output_directory.join("lazy_modules.rs"), format_module_table(Vec::new())?)?;
        return Ok(fs::write(output_directory.join("snapshot.bin"), [])?);
    }
    let mut modules = Vec::new();
    collect_modules(Path::new("js"), "ext:isoplug", &mut modules)?;
    println!("cargo::rerun-if-changed=js");
    let (resident, mut lazy): (Vec<_>, Vec<_>) = modules
        .into_iter()
        .partition(|(name, _)| SNAPSHOT_PREFIXES.iter().any(|directory| name.starts_with(directory)));

    let mut extensions = isoplug_ops::create_extensions();
    for extension in &mut extensions {
        extension.lazy_loaded_esm_files = Default::default();
        for file in
            mem::take(&mut extension.esm_files).iter().filter(|file| file.specifier != REPLACED_MODULE)
        {
            lazy.push((file.specifier.to_owned(), file.load()?.as_str().to_owned()));
        }
    }
    fs::write(output_directory.join("lazy_modules.rs"), format_module_table(lazy)?)?;
    fs::write(output_directory.join("snapshot.bin"), create_snapshot(extensions, resident)?)?;
    Ok(())
}

/// Appends to `modules` the specifier and source of each module below `directory`, whose own specifier is
/// `prefix`.
fn collect_modules(directory: &Path, prefix: &str, modules: &mut Vec<(String, String)>) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = format!("{prefix}/{}", entry.file_name().display());
        if entry.file_type()?.is_dir() && name != BROWSER_PREFIX {
            collect_modules(&entry.path(), &name, modules)?;
        } else if name.ends_with(".js") {
            modules.push((name, fs::read_to_string(entry.path())?));
        }
    }
    Ok(())
}

/// Formats `modules` as a Rust slice of `(name, source)`, sorted by name.
fn format_module_table(mut modules: Vec<(String, String)>) -> Result<String> {
    modules.sort();
    let mut table = String::from("&[\n");
    for module in modules {
        writeln!(table, "{module:?},")?;
    }
    Ok(table + "]")
}

fn create_snapshot(mut extensions: Vec<Extension>, mut modules: Vec<(String, String)>) -> Result<Box<[u8]>> {
    modules.sort();
    let file =
        |(name, source): (String, String)| ExtensionFileSource::new_computed(name.leak(), source.into());
    extensions.push(Extension {
        name: "isoplug",
        esm_files: modules.into_iter().map(file).collect(),
        esm_entry_point: Some(ENTRY_POINT),
        ..Default::default()
    });
    let mut runtime = JsRuntimeForSnapshot::new(RuntimeOptions { extensions, ..Default::default() });
    // The entry point defines `engine` once its warm-up, which is made of promise jobs, has passed.
    runtime.v8_isolate().perform_microtask_checkpoint();
    runtime.execute_script("check", "engine")?;
    Ok(runtime.snapshot())
}
