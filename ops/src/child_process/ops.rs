//! The ops behind `node:child_process`. Pipes are read, written and closed with deno_core's resource ops.

use std::cell::RefCell;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::sync::Arc;

use deno_core::{OpState, ResourceId, op2};
use serde::Serialize;

use super::ProcessTree;
use super::running::{Output, Pipe, RunningProgram, SignalTarget};
use super::synchronous::{self, RunLimits, RunResult};
use super::system::{self, Reaper};
use crate::descriptor_quota::DescriptorPermit;
use crate::grants::Invocation;
use crate::{OpError, OpResult, Sandbox, run_async_op, run_op};

deno_core::extension!(
    isoplug_programs,
    ops =
        [op_program_start, op_program_wait, op_program_signal, op_program_signal_descendant, op_program_run]
);

/// Twice what Linux takes by default for a program's arguments and environment together.
const MAX_INVOCATION_BYTES: usize = 4 << 20;

/// Which of stdin, stdout and stderr are pipes.
type PipedStreams = [bool; 3];

#[derive(Serialize)]
pub struct Exit {
    code: Option<i32>,
    signal: Option<i32>,
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        Self { code: status.code(), signal: system::get_exit_signal(status) }
    }
}

#[derive(Serialize)]
struct SpawnResult {
    pid: Option<u32>,
    program: ResourceId,
    pipes: [Option<ResourceId>; 3],
}

/// The permits for a program's process descriptor, and for each of its pipes.
struct Permits {
    process: DescriptorPermit,
    pipes: [Option<DescriptorPermit>; 3],
}

/// Checks and spawns `invocation`. A stream that is not `piped` is the null device, never the host's stdio.
fn spawn_program(
    state: &mut OpState,
    invocation: Invocation,
    piped: PipedStreams,
) -> OpResult<(ProcessTree, Permits)> {
    let sandbox = Sandbox::from_op_state(state);
    let program =
        sandbox.policy().check_program(invocation).map_err(|denial| sandbox.report_denial(denial))?;
    let [stdin, stdout, stderr] = piped.map(|piped| piped.then(|| sandbox.reserve_descriptor()).transpose());
    let permits = Permits { pipes: [stdin?, stdout?, stderr?], process: sandbox.reserve_descriptor()? };
    if !state.try_borrow::<Arc<Reaper>>().is_some_and(|reaper| reaper.is_alive()) {
        state.put(Reaper::start(sandbox.termination().clone())?);
    }
    let stdio = piped.map(|piped| if piped { Stdio::piped() } else { Stdio::null() });
    Ok((ProcessTree::spawn_with_reaper(state.borrow(), program, stdio)?, permits))
}

/// An invocation arrives as JSON, whose size the plugin's heap bounds. An array could refer to one
/// large string any number of times, and each would be copied.
fn parse_invocation(json: &str) -> OpResult<Invocation> {
    if json.len() > MAX_INVOCATION_BYTES {
        return Err(OpError::from_code("E2BIG"));
    }
    serde_json::from_str(json).map_err(|error| OpError::new("ERR_INVALID_ARG_VALUE", error))
}

fn get_program(state: &OpState, program: ResourceId) -> OpResult<Rc<RunningProgram>> {
    state.resource_table.get(program).map_err(|_| OpError::from_code("ESRCH"))
}

#[op2]
#[serde]
fn op_program_start(
    state: &mut OpState,
    #[string] invocation: &str,
    #[serde] piped: PipedStreams,
) -> Result<SpawnResult, OpError> {
    run_op(|| {
        let (mut tree, permits) = spawn_program(state, parse_invocation(invocation)?, piped)?;
        let Permits { process, pipes: [stdin, stdout, stderr] } = permits;
        let termination = Sandbox::from_op_state(state).termination().clone();
        let table = &mut state.resource_table;
        let pipes = [
            tree.stdin.take().zip(stdin).map(|(pipe, permit)| table.add(Pipe::new(pipe, permit))),
            tree.stdout
                .take()
                .zip(stdout)
                .map(|(pipe, permit)| table.add(Pipe::<Output>::new(Box::new(pipe), permit))),
            tree.stderr
                .take()
                .zip(stderr)
                .map(|(pipe, permit)| table.add(Pipe::<Output>::new(Box::new(pipe), permit))),
        ];
        Ok(SpawnResult {
            pid: tree.id(),
            program: table.add(RunningProgram::new(tree, process, termination)),
            pipes,
        })
    })
}

#[op2]
#[serde]
async fn op_program_wait(state: Rc<RefCell<OpState>>, #[smi] program: ResourceId) -> Result<Exit, OpError> {
    run_async_op(async {
        let running = get_program(&state.borrow(), program)?;
        let status = (&mut *running.exit.lock().await).await;
        Ok(status.map_err(|_| OpError::from_code("ESRCH"))??.into())
    })
    .await
}

#[op2]
fn op_program_signal(
    state: &OpState,
    #[smi] program: ResourceId,
    signal: i32,
    #[serde] target: SignalTarget,
) -> Result<bool, OpError> {
    run_op(|| Ok(get_program(state, program)?.signals.try_send((signal, target)).is_ok()))
}

#[op2(fast)]
fn op_program_signal_descendant(
    state: &OpState,
    #[smi] program: ResourceId,
    signal: i32,
    pid: i32,
) -> Result<bool, OpError> {
    run_op(|| {
        Ok(get_program(state, program)?
            .pid
            .is_some_and(|program| system::signal_descendant(program, pid, signal)))
    })
}

#[op2]
#[serde]
fn op_program_run(
    state: &mut OpState,
    #[string] invocation: &str,
    #[serde] piped: PipedStreams,
    #[buffer] input: &[u8],
    #[serde] limits: RunLimits,
) -> Result<RunResult, OpError> {
    run_op(|| {
        let (tree, _permits) = spawn_program(state, parse_invocation(invocation)?, piped)?;
        synchronous::run_to_exit(&Sandbox::from_op_state(state), tree, input, &limits)
    })
}
