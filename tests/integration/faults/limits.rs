//! The host memory that a plugin can consume is bounded.

use futures_util::FutureExt;
use isoplug::ErrorKind;

use super::*;
use crate::support::in_both_modes;

in_both_modes!(the_queue_is_bounded, registrations_are_bounded, values_are_bounded_in_size_and_depth);

async fn the_queue_is_bounded(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |limits| limits.pending_calls = 3).await;
    let mut waiting: Vec<_> = (0..3).map(|_| Box::pin(fixture.eval("faulty", NEVER))).collect();
    assert!(waiting.iter_mut().all(|call| call.now_or_never().is_none()));
    let error = fixture.eval("faulty", "1").await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::LimitExceeded, false));
    drop(waiting);
    assert_eq!(fixture.eval("faulty", "1").await.unwrap(), "1", "a dropped call leaves the queue");
    fixture.assert_neighbour_survived().await;
}

async fn registrations_are_bounded(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |limits| limits.registrations = 5).await;
    let error =
        fixture.eval("faulty", "for (let n = 0; ; n++) globalThis.last = tool('t' + n, String)").await;
    assert!(error.unwrap_err().message().contains("may hold 5 registrations"));
    assert_eq!(fixture.engine.tools().len(), 5 + 1);
    fixture.eval("faulty", "last.dispose(); tool('again', String)").await.unwrap();
    let huge = fixture.eval("faulty", "tool('huge', String, { description: 'x'.repeat(5e6) })").await;
    assert!(huge.unwrap_err().message().contains("a registration may hold at most"));
    fixture.assert_neighbour_survived().await;
}

async fn values_are_bounded_in_size_and_depth(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |limits| (limits.arguments, limits.result) = (10_000, 10_000)).await;
    let deep = (0..200).fold(json!(0), |inner, _| json!([inner]));
    for arguments in [json!({"code": "x".repeat(10_000)}), json!({"code": "1", "deep": deep})] {
        let error = fixture.engine.call_tool("faulty-eval", arguments).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::LimitExceeded, false));
    }
    let nest = "let deep = []; for (let n = 0; n < 200; n++) deep = [deep]; result.updateResultObject(deep)";
    for code in ["'x'.repeat(10001)", "'\u{20ac}'.repeat(5000)", "'x'.repeat(2 ** 28)", nest] {
        assert_eq!(
            fixture.eval("faulty", code).await.unwrap_err().kind(),
            ErrorKind::LimitExceeded,
            "{code}"
        );
    }
    let long = fixture.eval("faulty", "throw new Error('x'.repeat(1e6))").await.unwrap_err();
    assert!(long.message().len() < 20_000);
    assert_eq!(fixture.eval("faulty", "'x'.repeat(10000)").await.unwrap().len(), 10_000);
    assert_eq!(fixture.get_status("faulty"), (State::Active, 0));
    fixture.assert_neighbour_survived().await;
}
