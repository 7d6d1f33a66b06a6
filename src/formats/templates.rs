//! Macros that embed the files of the crate's `templates` directory.

/// The path of a file in the generated plugin, and the text of its template.
pub type Template = (&'static str, &'static str);

/// The text of the template whose path has these components.
macro_rules! template {
    ($($component:literal),+) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/templates" $(, "/", $component)+))
    };
}

/// The manifest, the test scenario and the type declarations for one format and kind.
macro_rules! base_templates {
    ($format:literal, $kind:literal, $manifest:literal) => {
        vec![
            ($manifest, template!($format, $kind, $manifest)),
            ("scenario.json", template!($format, $kind, "scenario.json")),
            (
                concat!("types/", $format, ".d.ts"),
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/templates/types/", $format, ".d.ts")),
            ),
        ]
    };
}

/// `base_templates!` and an entry module named `$entry_name`. Its types are all inferred from the
/// SDK's, so the same text is valid JavaScript and TypeScript.
macro_rules! module_templates {
    ($format:literal, $kind:literal, $manifest:literal, $entry_name:expr) => {{
        let mut templates = base_templates!($format, $kind, $manifest);
        templates.push(($entry_name, template!($format, $kind, "index.mjs")));
        templates.push(("types/isoplug.d.ts", template!("types/isoplug.d.ts")));
        templates
    }};
}

pub(super) use {base_templates, module_templates, template};
