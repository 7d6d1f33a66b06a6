//! Static analysis of a plugin's sources, which runs no plugin code. It runs in an isolate because parsers
//! recurse, and a stack overflow is contained there.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::IsolateState;
use super::modules::compile::Compiler;
use super::v8_util::{self, Arguments, CallbackResult, Throw};
use crate::analysis::collect::CollectTask;
use crate::analysis::{self, Scan};
use crate::util::schema::Schema;

#[derive(Serialize, Deserialize)]
pub enum AnalysisTask {
    /// Returns a list of findings.
    Scan(Box<Scan>),
    /// Returns the registrations that are statically visible in the plugin's sources.
    Registrations(Box<Scan>),
    /// Writes its result to a file, and returns a list of findings.
    Collect(Box<CollectTask>),
    /// Returns the plugin declaration in the entry module at this path.
    Declaration(PathBuf),
    /// Returns the error from compiling this JSON Schema, if any.
    Schema(serde_json::Value),
    /// Returns the errors from validating the object properties `fields` against `schema`, if any.
    Fields { schema: serde_json::Value, fields: serde_json::Value },
}

pub fn run_analysis<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    // An analysis bypasses the file grants, so only an isolate without a plugin may run one.
    if !state.sandbox.policy().package.as_os_str().is_empty() {
        return Err(Throw::new("ERR_ACCESS_DENIED", "a plugin cannot start a static analysis"));
    }
    let convert_error = |error| Throw::new("", error);
    let result_json = match serde_json::from_str(&v8_util::read_string_argument(scope, arguments, 0)?)
        .map_err(convert_error)?
    {
        AnalysisTask::Scan(scan) => serde_json::to_string(&scan.run()),
        AnalysisTask::Registrations(scan) => serde_json::to_string(&scan.find_registrations()),
        AnalysisTask::Collect(task) => {
            serde_json::to_string(&task.run(&mut |source| Compiler::compile_bytecode(scope, source)))
        }
        AnalysisTask::Declaration(entry) => serde_json::to_string(&analysis::read_declaration(&entry)),
        AnalysisTask::Schema(schema) => serde_json::to_string(&Schema::compile(&schema).err()),
        AnalysisTask::Fields { schema, fields } => serde_json::to_string(
            &Schema::compile(&schema).ok().and_then(|schema| schema.check_fields(&fields).err()),
        ),
    };
    Ok(Some(v8_util::create_string(scope, &result_json.map_err(convert_error)?)))
}
