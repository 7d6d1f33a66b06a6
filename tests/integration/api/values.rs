//! Arguments, schemas and results are passed without loss, or rejected.

use isoplug::tools::Risk;
use isoplug::{ErrorKind, Trust};
use serde_json::{Value, json};

use super::{call_for_data, start_engine};
use crate::support::{TestEnv, in_both_modes, run_and_capture};

in_both_modes!(
    result_of_another_shape_is_refused,
    integer_is_exact_or_refused,
    request_with_an_integer_past_64_bits_is_refused,
    validator_inside_json_schema_is_refused,
    reserved_key_is_ordinary_data,
    long_command_help_and_input_are_bounded,
    registration_size_is_measured_after_parsing,
);

async fn result_of_another_shape_is_refused(env: TestEnv) {
    let setup = "tool('eval', ({ code }, _, result) => eval(code), { risk: 'read' });
        ctx.commands.register({ name: 'eval', description: 'd', execute: (code) => eval(code) });";
    let engine = start_engine(&env, setup).await;
    assert_eq!(engine.tools()[0].risk, Some(Risk::Read));
    for code in [
        "({ celsius: 4 })",
        "({ content: [{ type: 'text' }] })",
        "new Error('no')",
        "new Map([[1, 2]])",
        "({ output: null, error: 'no' })",
    ] {
        let error = engine.call_tool("eval", json!({"code": code})).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidOutput && error.message().contains("resultObject"),
            "{code}"
        );
        assert_eq!(
            engine.run_command("eval", code).await.unwrap_err().kind(),
            ErrorKind::InvalidOutput,
            "{code}"
        );
    }
    for code in [
        "result.attachResult({})",
        "({ resultObject: Promise.resolve(1) })",
        "({ resultObject: new Set([1]) })",
    ] {
        let error = engine.call_tool("eval", json!({"code": code})).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidOutput, "{code}");
    }
    for code in ["({})", "({ output: null })", "({ output: '', title: 1 })", "({ resultObject: 0 })"] {
        assert_eq!(engine.call_tool("eval", json!({"code": code})).await.unwrap().text, "", "{code}");
    }

    let manifest =
        json!({"id": "nexa", "version": "1.0.0", "entry": "index.mjs", "contributes": {"tools": ["wrong"]}});
    env.write_file("nexa/nexa.plugin.json", manifest.to_string());
    let source = "export default { id: 'nexa', activate: (api) => void api.registerTool(
        { name: 'wrong', description: 'd', risk: 'read', execute: () => ({ status: 'ok', text: 'lost' }) }) };";
    engine.load(env.write_file("nexa/index.mjs", source).parent().unwrap(), Trust::Declared).await.unwrap();
    assert_eq!(engine.call_tool("wrong", json!({})).await.unwrap_err().kind(), ErrorKind::InvalidOutput);
}

async fn integer_is_exact_or_refused(env: TestEnv) {
    let setup = "const integer = { type: 'integer' };
        const properties = { id: integer, real: { type: 'number' }, default: { type: 'array', items: integer } };
        tool('echo', (args) => JSON.stringify(args), { parameters: { type: 'object', properties } });
        ctx.commands.register({ name: 'echo', description: 'd', execute: ({ id }) => String(id),
          args: (builder) => builder.argument('<id>', '', { type: 'number' }) });";
    let engine = start_engine(&env, setup).await;
    for arguments in [
        r#"{"id": 1234567890123456789}"#,
        r#"{"id": "1234567890123456789"}"#,
        r#"{"real": "-1234567890123456789"}"#,
        r#"{"untyped": [{"id": 9007199254740993}]}"#,
        r#"{"default": [123456789012345678901234567890]}"#,
        r#"{"id": "0x10"}"#,
        r#"{"real": "0b11"}"#,
    ] {
        let error = engine.call_tool("echo", arguments.parse().unwrap()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && !error.may_have_run(), "{arguments}: {error}");
    }
    let output =
        engine.call_tool("echo", json!({"id": " 9007199254740991", "real": "-1.5e300"})).await.unwrap();
    assert_eq!(output.text, r#"{"id":9007199254740991,"real":-1.5e+300}"#);
    assert_eq!(engine.run_command("echo", "42").await.unwrap().text, "42");
    assert_eq!(
        engine.run_command("echo", "1234567890123456789").await.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

async fn request_with_an_integer_past_64_bits_is_refused(env: TestEnv) {
    let plugin = env.write_plugin("demo", "tool('echo', (args) => JSON.stringify(args));");
    let call_with =
        |input: &str| run_and_capture(env.create_command("call").arg(&plugin).args(["echo", input]), "");
    let (code, _, errors) = call_with(r#"{"id": -123456789012345678901234}"#);
    assert!(code != 0 && errors.contains("send it as a string"), "{errors}");
    let (_, output, _) =
        call_with(r#"{"text": "\"123456789012345678901234", "real": 100000000000000000000}"#);
    assert_eq!(output.trim(), r#"{"text":"\"123456789012345678901234","real":100000000000000000000}"#);
}

async fn validator_inside_json_schema_is_refused(env: TestEnv) {
    let setup = "const query = { _def: { typeName: 'ZodString' }, '~standard': { validate() {} } };
        tool('search', () => {}, { parameters: { type: 'object', properties: { query } } });";
    let error = env.build_engine().load(env.write_plugin("mixed", setup), Trust::Declared).await.unwrap_err();
    assert!(error.message().contains("properties.query") && error.message().contains("z.object"), "{error}");
}

async fn reserved_key_is_ordinary_data(env: TestEnv) {
    let object = json!({"$serde_json::private::RawValue": "[1]"});
    let setup = format!(
        "tool('get', () => ({{ resultObject: [{object}] }}), {{ parameters: {{ type: 'object', examples: [{object}] }} }});
         ctx.commands.register({{ name: 'hook', description: 'd', execute: () => void ctx.hooks.on(
           'tool.execute.after', (_, output) => {{ output.result = 'edited'; }}) }});"
    );
    let engine = start_engine(&env, &setup).await;
    assert_eq!(engine.tools()[0].input_schema["examples"][0], object);
    assert_eq!(call_for_data(&engine, "get").await[0], object);
    engine.run_command("hook", "").await.unwrap();
    let output = engine.call_tool("get", json!({})).await.unwrap();
    assert_eq!((output.text.as_str(), &Value::from(output.data.unwrap())[0]), ("edited", &object));

    let tool = format!(
        r#"{{"name": "echo_get", "description": "d", "method": "tools.get", "readOnly": true,
            "inputSchema": {{"type": "object", "enum": [{object}]}}}}"#
    );
    let manifest = format!(
        r#"{{"manifestVersion": 1, "id": "echo", "name": "Echo", "version": "1.0.0", "echo": {{"api": "^1"}},
            "runtime": {{"module": "index.mjs"}}, "contributes": {{"tools": [{tool}]}}}}"#
    );
    env.write_file("echo/echo-plugin.json", manifest);
    let entry = env.write_file("echo/index.mjs", "export default { 'tools.get': () => 1 };");
    engine.load(entry.parent().unwrap(), Trust::Declared).await.unwrap();
    assert_eq!(engine.tools()[1].input_schema["enum"][0], object);
}

async fn long_command_help_and_input_are_bounded(env: TestEnv) {
    let setup = "ctx.commands.register({ name: 'go', description: 'd', execute: () => 'ran',
        args: (builder) => builder.option(`--city <${'x'.repeat(70000)}>`).option('-q', 'Quiet').argument('[rest...]') });";
    let engine = start_engine(&env, setup).await;
    let help = engine.run_command("go", "--help").await.unwrap().text;
    assert!(help.ends_with("\n  -q         Quiet") && help.len() < 71_000, "{}", &help[help.len() - 100..]);
    let error = engine.run_command("go", &"a ".repeat(1 << 20)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LimitExceeded);
}

async fn registration_size_is_measured_after_parsing(env: TestEnv) {
    let setup = "const frontmatter = { table: Array(100000).fill(0) };
        tool('fill', () => {
          let count = 0;
          try {
            for (; count < 100; count++) ctx.skills.register({ name: `s${count}`, description: 'd', body: 'b', frontmatter });
          } catch (error) { return { output: error.message, resultObject: count }; }
        });";
    let output = start_engine(&env, setup).await.call_tool("fill", json!({})).await.unwrap();
    assert!(output.text.contains("once parsed"), "{}", output.text);
    assert!((1..10).contains(&output.data.unwrap().as_u64().unwrap()));
}
