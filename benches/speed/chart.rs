//! The README's chart: a group of bars for each headline metric.

use crate::report::format_number;
use crate::{Metrics, RUNTIMES};

const PANELS: [(&str, &str); 6] = [
    ("hook_burst_us", "A hook (µs)"),
    ("tool_burst_us", "A tool call (µs)"),
    ("hook_chain_10_us", "A chain of 10 hooks (µs)"),
    ("activate_ms", "Starting a plugin (ms)"),
    ("activate_zod_ms", "Starting one with Zod (ms)"),
    ("idle_plugin_mib", "An idle plugin (MiB)"),
];

pub fn draw_chart(runtimes: &[Metrics; 4]) -> String {
    // The grey is legible on both light and dark backgrounds.
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 780 250' font-family='sans-serif' \
         font-size='13' fill='#7d8590'>\n<title>isoplug beside Node, Deno and Bun workers; shorter is better</title>\n",
    );
    for (panel, (key, title)) in PANELS.iter().enumerate() {
        let (left, top) = (panel % 3 * 260 + 4, panel / 3 * 125 + 18);
        let maximum = runtimes.iter().map(|metrics| metrics[*key]).fold(0.0, f64::max);
        svg += &format!("<text x='{left}' y='{top}' font-weight='bold'>{title}</text>\n");
        for (row, (name, metrics)) in RUNTIMES.iter().zip(runtimes).enumerate() {
            let (x, y) = (left + 56, top + 22 + row * 21);
            let width = (140.0 * metrics[*key] / maximum).ceil() as usize;
            let colour = if row == 0 { "#2f81f7" } else { "#9ea7b1" };
            svg += &format!(
                "<text x='{left}' y='{y}'>{name}</text>\
                 <rect x='{x}' y='{}' width='{width}' height='14' rx='2' fill='{colour}'/>\
                 <text x='{}' y='{y}'>{}</text>\n",
                y - 12,
                x + width + 6,
                format_number(metrics[*key])
            );
        }
    }
    svg + "</svg>\n"
}
