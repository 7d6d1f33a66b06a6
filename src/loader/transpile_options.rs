//! The settings of a `tsconfig.json` that change what TypeScript compiles to.

use oxc_resolver::CompilerOptions;

#[derive(Debug, Default)]
#[cfg_attr(not(feature = "typescript"), expect(dead_code, reason = "only the compiler reads it"))]
pub struct TranspileOptions {
    pub decorators: bool,
    pub decorator_metadata: bool,
    /// Whether the constructor assigns class fields, as opposed to defining them.
    pub assigns_fields: bool,
    pub classic_jsx: bool,
    pub jsx_factory: Option<String>,
    pub jsx_fragment: Option<String>,
    pub jsx_import_source: Option<String>,
}

impl From<&CompilerOptions> for TranspileOptions {
    fn from(options: &CompilerOptions) -> Self {
        // `ES5` and `ES2021` alike are below the first edition that has class fields.
        let edition = options.target.as_ref().and_then(|target| target.get(2..)?.parse::<u32>().ok());
        Self {
            decorators: options.experimental_decorators == Some(true),
            decorator_metadata: options.emit_decorator_metadata == Some(true),
            assigns_fields: !options.use_define_for_class_fields.unwrap_or(edition.is_none_or(|n| n >= 2022)),
            classic_jsx: options.jsx.as_deref() == Some("react"),
            jsx_factory: options.jsx_factory.clone(),
            jsx_fragment: options.jsx_fragment_factory.clone(),
            jsx_import_source: options.jsx_import_source.clone(),
        }
    }
}
