//! Loading and unloading: order, approved capabilities, and scopes.

use isoplug::hooks::{ChatHeaders, ChatRequest, Headers};
use isoplug::package::Capability;
use isoplug::{ErrorKind, EventKind, Load, State, Trust};
use serde_json::json;

use super::{call_for_data, load_plugin_with_intercept, start_engine};
use crate::support::{TestEnv, in_both_modes, wait_for_event};

in_both_modes!(
    load_order_determines_hook_and_name_priority,
    plugins_load_in_parallel,
    the_host_approves_capabilities,
    scopes_are_isolated,
    each_isolate_has_its_own_random_numbers,
    cleanup_runs_in_reverse_order,
    unload_releases_contribution_names,
    not_found_error_lists_failed_plugins,
);

async fn each_isolate_has_its_own_random_numbers(env: TestEnv) {
    let engine = start_engine(&env, "tool('draw', () => ({ resultObject: Math.random() }))").await;
    let first = call_for_data(&engine, "draw").await;
    engine.reload("demo").await.unwrap();
    assert_ne!(call_for_data(&engine, "draw").await, first);
}

async fn load_order_determines_hook_and_name_priority(env: TestEnv) {
    // The delays make the plugins register in the reverse of their load order.
    let loads = [("c", 60), ("a", 30), ("b", 0)].map(|(id, delay)| {
        let setup = format!(
            "await new Promise((resolve) => setTimeout(resolve, {delay}));
             ctx.hooks.on('chat.headers', (_, {{ headers }}) => (headers.trail = (headers.trail ?? '') + '{id}'));
             try {{ ctx.skills.register({{ name: 'contested', description: 'x', body: '' }}); }} catch {{}}"
        );
        Load::new(env.write_plugin(id, &setup), Trust::Declared)
    });
    let engine = env.build_engine();
    assert!(engine.load_all(loads).await.iter().all(Result::is_ok));
    let output = engine.run_hook::<ChatHeaders>(&ChatRequest::default(), Headers::default()).await.unwrap();
    assert_eq!((&*output.headers["trail"], &*engine.skills()[0].plugin), ("cab", "c"));
}

async fn plugins_load_in_parallel(env: TestEnv) {
    let plugins = [
        env.write_plugin("stuck", "await new Promise(() => setInterval(() => {}, 1000));"),
        env.write_plugin("quick", ""),
    ];
    let engine = env.build_engine();
    let mut events = engine.events();
    let is_active = |kind| matches!(kind, EventKind::StateChanged { state: State::Active, .. });
    tokio::select! {
        _ = engine.load_all(plugins.map(|path| Load::new(path, Trust::Declared))) => panic!("the plugin `stuck` must not finish loading"),
        () = wait_for_event(&mut events, |event| is_active(event.kind).then_some(())) => {}
    }
    let states: Vec<_> = engine.plugins().iter().map(|plugin| plugin.state).collect();
    assert_eq!(states, [State::Starting, State::Active]);
}

async fn the_host_approves_capabilities(env: TestEnv) {
    env.write_file("wide/opendesk.plugin.json", r#"{"id": "wide", "capabilities": ["tool"]}"#);
    env.write_file(
        "wide/index.mjs",
        "export default { id: 'wide', capabilities: ['tool', 'hook'], setup() {} };",
    );
    let (engine, load) = (env.build_engine(), Load::new(env.path("wide"), Trust::Declared));
    let error = engine.load_with(load.clone().capabilities([Capability::Tool])).await.unwrap_err();
    assert!(error.message().contains(r#"plugin.capability_not_granted: the plugin asks for "hook""#));
    assert_eq!(engine.plugin("wide").unwrap().state, State::Disabled);
    let approved = engine.load_with(load.capabilities([Capability::Hook, Capability::Tool])).await.unwrap();
    assert_eq!((approved.state, engine.plugins().len()), (State::Active, 1));
}

async fn scopes_are_isolated(env: TestEnv) {
    let setup = "let calls = 0;
                 tool('show', (_, { workspace }) => ({ resultObject: [++calls, workspace, ctx.dataDir] }));";
    let engine = start_engine(&env, setup).await;
    env.write_file("elsewhere/file", "");
    let other = engine.create_scope("other", env.path("elsewhere")).unwrap();
    assert!(other.tools().is_empty());
    load_plugin_with_intercept(&env, &other, "demo", setup).await;
    let (default_data, other_data) =
        (call_for_data(&engine, "show").await, call_for_data(&other, "show").await);
    assert_eq!(
        [&default_data[0], &other_data[0], &other_data[1]],
        [&json!(1), &json!(1), &json!(env.path("elsewhere"))]
    );
    assert_ne!(default_data[2], other_data[2]);
    engine.close_scope("other").await;
    assert!(other.tools().is_empty());
    assert_eq!(call_for_data(&engine, "show").await[0], 2);
}

async fn cleanup_runs_in_reverse_order(env: TestEnv) {
    let engine = env.build_engine();
    for id in ["a", "b", "c"] {
        load_plugin_with_intercept(&env, &engine, id, "return () => { throw new Error('ran'); };").await;
    }
    let mut events = engine.events();
    engine.shutdown().await;
    let mut order = String::new();
    for _ in 0..3 {
        order += &wait_for_event(&mut events, |event| match event.kind {
            EventKind::Failure(_) => event.plugin,
            _ => None,
        })
        .await;
    }
    assert_eq!(order, "cba");
}

async fn unload_releases_contribution_names(env: TestEnv) {
    let setup = "ctx.skills.register({ name: 'plan', description: 'x', body: '' });";
    let engine = start_engine(&env, setup).await;
    let conflicting_plugin = env.write_plugin("conflicting", setup);
    assert!(
        engine
            .load(&conflicting_plugin, Trust::Declared)
            .await
            .unwrap_err()
            .message()
            .contains("skill_name_conflict")
    );
    engine.unload("demo").await.unwrap();
    assert_eq!(engine.unload("demo").await.unwrap_err().kind(), ErrorKind::NotFound);
    engine.reload("conflicting").await.unwrap();
    assert_eq!(engine.skills()[0].plugin, "conflicting");
}

async fn not_found_error_lists_failed_plugins(env: TestEnv) {
    let engine = env.build_engine();
    engine.load(env.write_plugin("valid", ""), Trust::Declared).await.unwrap();
    let write_broken_plugin =
        |id| env.write_plugin(id, "throw new Error('no key' + '!'.repeat(1000) + '\\nsecond line');");
    engine.load(write_broken_plugin("a"), Trust::Declared).await.unwrap_err();

    let tool = engine.call_tool("lookup", json!({})).await.unwrap_err();
    let command = engine.run_command("lookup", "").await.unwrap_err();
    for error in [tool, command] {
        assert_eq!(error.kind(), ErrorKind::NotFound);
        let [_, detail] = error.message().lines().collect::<Vec<_>>()[..] else { panic!("{error}") };
        assert!(
            detail.starts_with("plugin \"a\" ") && detail.contains("no key") && detail.len() < 400,
            "{detail}"
        );
    }

    engine.load_all(["b", "c", "d", "e"].map(|id| Load::new(write_broken_plugin(id), Trust::Declared))).await;
    let error = engine.call_tool("lookup", json!({})).await.unwrap_err();
    assert_eq!(error.message().lines().skip(4).collect::<Vec<_>>(), ["and 2 more"]);

    for id in ["a", "b", "c", "d", "e"] {
        env.write_plugin(id, "");
        engine.reload(id).await.unwrap();
    }
    let error = engine.call_tool("lookup", json!({})).await.unwrap_err();
    assert_eq!(error.message(), "there is no tool named \"lookup\"; the plugins have none");
}
