//! A load that exceeds a limit of the process or the engine is refused, and the host keeps running.

use isoplug::ErrorKind;

use super::*;
use crate::support::in_both_modes;

in_both_modes!(max_isolates_refuses_further_loads);
#[cfg(target_os = "linux")]
in_both_modes!(a_load_past_a_process_limit_is_refused);

async fn max_isolates_refuses_further_loads(env: TestEnv) {
    let fixture = FaultFixture::with(env.builder().max_isolates(2), env).await;
    let loads = [
        fixture.create_load("broken", "throw 1"),
        fixture.create_load("first", ""),
        fixture.create_load("second", ""),
    ];
    fixture.engine.load_all(loads).await;
    assert_eq!(fixture.get_status("first").0, State::Active, "a failed plugin frees its slot");
    assert_eq!(fixture.engine.plugin("second").unwrap().error.unwrap().kind(), ErrorKind::LimitExceeded);
    let error = fixture.engine.scope("other").load_with(fixture.create_load("third", "")).await.unwrap_err();
    assert!(error.message().contains("maximum of 2 isolates"), "{error}");

    fixture.engine.reload("first").await.unwrap();
    fixture.eval("first", CRASH).await.unwrap_err();
    assert_eq!(fixture.eval("first", "1").await.unwrap(), "1");

    fixture.engine.unload("first").await.unwrap();
    assert_eq!(fixture.engine.reload("second").await.unwrap().state, State::Active);
    fixture.assert_neighbour_survived().await;
}

#[cfg(target_os = "linux")]
async fn a_load_past_a_process_limit_is_refused(env: TestEnv) {
    use std::os::unix::process::CommandExt;

    use crate::support::Mode;

    let cases = match env.mode {
        Mode::Thread => {
            vec![(libc::RLIMIT_AS, 4 << 30, "address space"), (libc::RLIMIT_DATA, 2 << 30, "data segment")]
        }
        Mode::Process => vec![(libc::RLIMIT_NOFILE, 56, "file descriptors")],
    };
    let plugins: Vec<_> = (0..12).map(|index| env.write_plugin(&format!("p{index}"), "")).collect();
    for (resource, limit, description) in cases {
        let mut command = env.create_command("run");
        let limits = libc::rlimit { rlim_cur: limit, rlim_max: limit };
        // SAFETY: `setrlimit` may be called between `fork` and `exec`.
        unsafe {
            command.pre_exec(move || match libc::setrlimit(resource, &limits) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            })
        };
        let (replies, log) = send_requests(command.args(&plugins), &[json!({"list": "plugins"})]);
        let items = replies[0]["items"].as_array().unwrap();
        let (active, rejected): (Vec<_>, Vec<_>) = items.iter().partition(|item| item["state"] == "active");
        assert!(!active.is_empty() && !rejected.is_empty(), "{description}: {log}");
        assert!(rejected.iter().all(|item| item["error"]["code"] == "limit_exceeded"), "{rejected:?}");
        assert!(log.contains(description), "{log}");
    }
}
