//! Runs the scenarios in `fixtures` with `isoplug test`.

use crate::support::{TestEnv, in_both_modes, install_npm_packages, locate_fixture};

in_both_modes!(opendesk_scenarios_pass, nexa_scenarios_pass, echo_scenarios_pass, module_scenarios_pass);

fn run_scenarios(env: &TestEnv, group: &str) {
    install_npm_packages();
    let output = env.create_command("test").arg("--trust-flags").arg(locate_fixture(group)).output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{report}{errors}");
}

async fn opendesk_scenarios_pass(env: TestEnv) {
    run_scenarios(&env, "opendesk");
}

async fn nexa_scenarios_pass(env: TestEnv) {
    run_scenarios(&env, "nexa");
}

async fn echo_scenarios_pass(env: TestEnv) {
    run_scenarios(&env, "echo");
}

async fn module_scenarios_pass(env: TestEnv) {
    run_scenarios(&env, "modules");
}
