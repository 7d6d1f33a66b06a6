//! A structured result has the same value in each of its representations.

use fastrand::Rng;
use isoplug::ErrorKind;
use isoplug::tools::Data;
use serde_json::{Value, json};

use super::start_engine;
use crate::support::{TestEnv, in_both_modes};

in_both_modes!(all_representations_are_equal, unrepresentable_number_fails_the_call);

fn generate_value(rng: &mut Rng, depth: u32) -> Value {
    let generate_text = |rng: &mut Rng| {
        let pieces = ["k", "\"", "\\", "\n", "\u{0}", "é", "🙂", "$serde_json::"];
        (0..rng.usize(1..4)).map(|_| rng.choice(pieces).unwrap()).collect::<String>()
    };
    match rng.u32(if depth == 0 { 0..5 } else { 0..8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i32(..).into(),
        3 => (f64::from(rng.i16(..)) + 0.25).into(),
        4 => generate_text(rng).into(),
        5 => (0..rng.u32(0..4)).map(|_| generate_value(rng, depth - 1)).collect(),
        _ => (0..rng.u32(0..4)).map(|_| (generate_text(rng), generate_value(rng, depth - 1))).collect(),
    }
}

async fn all_representations_are_equal(env: TestEnv) {
    let engine = start_engine(&env, "tool('mirror', ({ value }) => ({ resultObject: value }));").await;
    let mut rng = Rng::with_seed(5);
    for _ in 0..300 {
        let value = generate_value(&mut rng, 3);
        let returned = engine.call_tool("mirror", json!({"value": value})).await.unwrap().data.unwrap();
        for data in [returned, Data::from(value.clone())] {
            assert_eq!(data.parse::<Value>().unwrap(), value);
            assert_eq!(data.to_string(), value.to_string());
            assert_eq!(serde_json::to_string_pretty(&data).unwrap(), format!("{value:#}"));
            assert_eq!(postcard::to_vec(&data).unwrap(), postcard::to_vec(&value).unwrap());
            assert_eq!(Value::from(data.clone()), value);
            assert_eq!(*data, value);
        }
    }
}

async fn unrepresentable_number_fails_the_call(env: TestEnv) {
    let engine = start_engine(&env, "tool('huge', () => ({ resultObject: [JSON.rawJSON('1e999')] }));").await;
    assert_eq!(engine.call_tool("huge", json!({})).await.unwrap_err().kind(), ErrorKind::InvalidOutput);
}
