//! `isoplug ui`

use std::path::PathBuf;

use isoplug::Worker;
use isoplug::store::Following;
use isoplug::views::Page;
use serde_json::json;

use crate::flags::LoadArgs;
use crate::output;
use crate::session::Session;

#[derive(clap::Args)]
pub struct UiArgs {
    /// Plugins to load in addition to the installed ones
    #[arg(value_name = "PLUGIN")]
    plugins: Vec<PathBuf>,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    #[command(flatten)]
    load_args: LoadArgs,
}

pub async fn run_command(args: UiArgs, worker: Worker, json: bool) -> anyhow::Result<bool> {
    Session::run(args.load_args, worker, async |session| {
        serve_page(session, &args.plugins, args.port, json).await
    })
    .await
}

async fn serve_page(session: &Session, paths: &[PathBuf], port: u16, json: bool) -> anyhow::Result<bool> {
    let page = Page::listen(&session.engine, port).await?;
    let _following = match paths {
        [] => session.load_or_follow_store(paths).await.map(|()| None)?,
        _ => Some(load_with_installed(session, paths).await?),
    };
    let stop = session.enable_graceful_stop();
    if json {
        output::print_json(&json!({"url": page.url()}))?;
    } else {
        output::print_text(&format!(
            "Open {}\nWhoever has this address can approve plugins. Ctrl-C stops.",
            page.url()
        ))?;
    }
    stop.run_until_cancelled(page.run()).await.transpose()?;
    Ok(true)
}

/// Loads `paths` and then the installed plugins. The `--allow` flags apply only to `paths`. A plugin that is
/// loaded by its path replaces the installed plugin with the same id.
async fn load_with_installed(session: &Session, paths: &[PathBuf]) -> isoplug::Result<Following> {
    session.load_paths(paths).await?;
    let mut unmanaged_plugins = session.engine.plugins();
    unmanaged_plugins.retain(|plugin| !plugin.managed);
    let select_load =
        move |id: &str, load| unmanaged_plugins.iter().all(|plugin| plugin.id != id).then_some(load);
    let following = session.engine.store().follow(select_load).await?;
    session.warn_about_unused_flags();
    session.warn_about_missing_required_ids();
    Ok(following)
}
