//! The files of a new Echo plugin.

use crate::formats::scaffold::{Kind, Scaffold};
use crate::formats::templates::{Template, base_templates, template};

/// Returns `None` if the format does not support `scaffold.kind`.
pub fn list_templates(scaffold: &Scaffold) -> Option<Vec<Template>> {
    macro_rules! backend_templates {
        ($kind:literal) => {
            if scaffold.typescript {
                vec![("backend/index.ts", template!("echo", $kind, "backend/index.ts"))]
            } else {
                vec![("backend/index.mjs", template!("echo", $kind, "backend/index.mjs"))]
            }
        };
    }
    Some(match scaffold.kind {
        Kind::Tool => {
            [base_templates!("echo", "tool", "echo-plugin.json"), backend_templates!("tool")].concat()
        }
        Kind::View => {
            let view = list_view_templates(scaffold, template!("echo/view/app.js"));
            [base_templates!("echo", "view", "echo-plugin.json"), view].concat()
        }
        Kind::Hybrid => {
            let view = list_view_templates(scaffold, template!("echo/hybrid/app.js"));
            [base_templates!("echo", "hybrid", "echo-plugin.json"), backend_templates!("hybrid"), view]
                .concat()
        }
        Kind::Hook => return None,
    })
}

fn list_view_templates(scaffold: &Scaffold, script: &'static str) -> Vec<Template> {
    let mut templates = vec![
        ("ui/main/app.js", script),
        ("ui/main/bridge.js", template!("echo/ui/bridge.js")),
        ("ui/main/index.html", template!("echo/ui/index.html")),
        ("ui/main/style.css", template!("echo/ui/style.css")),
    ];
    if scaffold.typescript {
        templates.extend([
            ("ui/main/app.ts", script),
            ("ui/main/bridge.d.ts", template!("echo/ui/bridge.d.ts")),
            ("ui/main/tsconfig.json", template!("echo/ui/tsconfig.build.json")),
        ]);
    }
    templates
}
