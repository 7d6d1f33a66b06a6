//! The table of results, in Markdown.

use crate::Metrics;

/// How many times better than the peers isoplug aims to be.
#[derive(Clone, Copy)]
enum Target {
    None,
    Best(f64),
    Node(f64),
    Both { best: f64, node: f64 },
}

const ROWS: [(&str, Target); 27] = [
    ("activate_ms", Target::Best(5.0)),
    ("activate_no_spare_ms", Target::Best(2.0)),
    ("activate_zod_ms", Target::Best(2.0)),
    ("activate_100_ms", Target::Best(3.0)),
    ("idle_plugin_mib", Target::Best(1.5)),
    ("hook_burst_us", Target::Best(5.0)),
    ("hook_after_idle_us", Target::Best(2.0)),
    ("hook_chain_10_us", Target::Best(2.0)),
    ("tool_burst_us", Target::Best(4.0)),
    ("tool_64_in_flight_us", Target::Both { best: 1.0, node: 2.0 }),
    ("tool_1mib_us", Target::Node(1.0)),
    ("activate_bundle_ms", Target::None),
    ("activate_typescript_ms", Target::None),
    ("tool_10000_rows_ms", Target::None),
    ("tool_10000_rows_as_value_ms", Target::None),
    ("read_file_us", Target::None),
    ("fetch_us", Target::None),
    ("activate_zod_cold_ms", Target::None),
    ("respawn_zod_ms", Target::None),
    ("hook_burst_in_task_us", Target::None),
    ("hook_no_listener_us", Target::None),
    ("process_activate_ms", Target::None),
    ("process_hook_burst_us", Target::None),
    ("cli_call_ms", Target::None),
    ("activate_1000_ms", Target::None),
    ("tool_among_1000_us", Target::None),
    ("hook_chain_1000_ms", Target::None),
];

/// Returns the peers' key for `key`. Where isoplug has two variants of an operation, both are compared with
/// the peers' one.
fn to_peer_key(key: &str) -> &str {
    match key {
        "activate_no_spare_ms" => "activate_ms",
        "tool_10000_rows_as_value_ms" => "tool_10000_rows_ms",
        _ => key,
    }
}

/// How many times better isoplug is than the best of `peers`.
pub fn compute_ratio(isoplug: &Metrics, peers: &[Metrics], key: &str) -> Option<f64> {
    let best = peers.iter().filter_map(|peer| peer.get(to_peer_key(key))).copied().reduce(f64::min)?;
    Some(best / isoplug.get(key)?)
}

/// Formats `value` with three significant digits, or as an integer if it has more.
pub fn format_number(value: f64) -> String {
    let decimals = (2.0 - value.max(0.1).log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}

pub fn format_table([isoplug, peers @ ..]: &[Metrics; 4]) -> String {
    let mut table = String::from(
        "Each cell is the median / the 99th percentile / the CPU time.\n\n\
         | Figure | isoplug | Node | Deno | Bun | Against the best | Against Node | Target |\n\
         |---|---|---|---|---|---|---|---|\n",
    );
    for (key, target) in ROWS {
        let (best, node) = (compute_ratio(isoplug, peers, key), compute_ratio(isoplug, &peers[..1], key));
        let format_verdict = |ratio: Option<f64>, goal: f64, suffix: &str| {
            format!("{goal}x{suffix}: {}", if ratio >= Some(goal) { "met" } else { "MISSED" })
        };
        let verdict = match target {
            Target::None => String::new(),
            Target::Best(goal) => format_verdict(best, goal, ""),
            Target::Node(goal) => format_verdict(node, goal, " Node"),
            Target::Both { best: a, node: b } => {
                format!("{}; {}", format_verdict(best, a, ""), format_verdict(node, b, " Node"))
            }
        };
        let mut cells = vec![format!("`{key}`"), format_cell(isoplug, key)];
        cells.extend(peers.iter().map(|peer| format_cell(peer, to_peer_key(key))));
        cells.extend([best, node].map(format_ratio));
        table += &format!("| {} | {verdict} |\n", cells.join(" | "));
    }
    table
}

/// Formats the times of bare V8 for the same work.
pub fn format_baseline(baseline: &Metrics, [_, peers @ ..]: &[Metrics; 4]) -> String {
    let mut table = String::from("| Figure | Bare V8 | Against the best |\n|---|---|---|\n");
    for key in ["activate_no_spare_ms", "hook_after_idle_us", "wake_us"] {
        table += &format!(
            "| `{key}` | {} | {} |\n",
            format_cell(baseline, key),
            format_ratio(compute_ratio(baseline, peers, key))
        );
    }
    table
}

fn format_cell(metrics: &Metrics, key: &str) -> String {
    let values = ["", "_p99", "_cpu"].iter().filter_map(|suffix| metrics.get(&format!("{key}{suffix}")));
    values.copied().map(format_number).collect::<Vec<_>>().join(" / ")
}

fn format_ratio(ratio: Option<f64>) -> String {
    ratio.map(|ratio| format!("{ratio:.1}x")).unwrap_or_default()
}
