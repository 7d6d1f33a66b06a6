//! `isoplug serve`

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use isoplug::mcp::{Approval, Http, Server};
use isoplug::{CancellationToken, Engine, ErrorKind, Worker};
use serde_json::json;

use crate::errors::UsageError;
use crate::flags::LoadArgs;
use crate::output;
use crate::session::Session;

/// Not a flag, as other users can read a command line.
const TOKEN_VARIABLE: &str = "ISOPLUG_TOKEN";

#[derive(Args)]
pub struct ServeArgs {
    #[command(flatten)]
    options: ServerOptions,
    #[command(flatten)]
    load_args: LoadArgs,
}

#[derive(Args)]
struct ServerOptions {
    /// Plugins, in hook order [default: the enabled installed ones, and those in the home's `plugins`
    /// directory]
    #[arg(value_name = "PLUGIN")]
    plugins: Vec<PathBuf>,
    /// How to handle a call that needs approval
    #[arg(long, value_enum, default_value_t = ApprovalPolicy::Ask)]
    approve: ApprovalPolicy,
    /// Serve over HTTP, on a loopback PORT or at IP:PORT. The token is ISOPLUG_TOKEN, or a random one
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    http: Option<SocketAddr>,
    /// Keep no sessions, so that any replica can answer any request
    #[arg(long, requires = "http")]
    stateless: bool,
    /// Accept requests for this host name
    #[arg(long, value_name = "HOST", requires = "http")]
    http_host: Vec<String>,
    /// Accept requests from web pages of this origin
    #[arg(long, value_name = "ORIGIN", requires = "http")]
    http_origin: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ApprovalPolicy {
    /// Ask the client's user, and deny the call if the client does not support elicitation
    Ask,
    /// Allow the call
    All,
    /// Deny the call
    None,
}

pub async fn run_command(args: ServeArgs, worker: Worker, json: bool) -> anyhow::Result<bool> {
    Session::run(args.load_args, worker, async |session| serve_plugins(session, args.options, json).await)
        .await
}

async fn serve_plugins(session: &Session, options: ServerOptions, json: bool) -> anyhow::Result<bool> {
    session.load_or_follow_store(&options.plugins).await?;
    let server = Server::new(&session.engine).approval(match options.approve {
        ApprovalPolicy::Ask => Approval::AskClient,
        // The session's approval prompt applies `--approval-mode`, as it does for `run`.
        ApprovalPolicy::All => Approval::AskHost,
        ApprovalPolicy::None => Approval::Deny,
    });
    let serving = async {
        match options.http {
            Some(address) => serve_http(server, address, options, json, session.enable_graceful_stop()).await,
            None => Ok(server.serve(tokio::io::stdin(), tokio::io::stdout()).await?),
        }
    };
    tokio::select! {
        biased;
        Err(error) = reload_on_hangup(&session.engine) => Err(error.into()),
        result = serving => result.map(|()| true),
    }
}

async fn serve_http(
    server: Server,
    address: SocketAddr,
    options: ServerOptions,
    json: bool,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let configured_token = std::env::var_os(TOKEN_VARIABLE).map(|token| token.to_string_lossy().into_owned());
    let http = configured_token
        .iter()
        .fold(Http::default().address(address).stateless(options.stateless), Http::token);
    let http = options.http_host.into_iter().fold(http, Http::allow_host);
    let http = options.http_origin.into_iter().fold(http, Http::allow_origin);
    let listener = server.listen(http).await.map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => anyhow::Error::from(UsageError(error.to_string())),
        _ => error.into(),
    })?;
    let url = listener.url();
    let token = configured_token.is_none().then(|| listener.token());
    match token {
        _ if json => output::print_json(&json!({"url": url, "token": token}))?,
        Some(token) => output::print_text(&format!("Serving MCP at {url}\nAuthorization: Bearer {token}"))?,
        None => output::print_text(&format!("Serving MCP at {url}, with the token in {TOKEN_VARIABLE}"))?,
    }
    Ok(listener.run_until(stop).await?)
}

#[cfg(unix)]
async fn reload_on_hangup(engine: &Engine) -> std::io::Result<()> {
    let mut hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    while hangups.recv().await.is_some() {
        for plugin in engine.plugins() {
            if let Err(error) = engine.reload(&plugin.id).await {
                output::log_engine_error(&error);
            }
        }
    }
    Ok(())
}

#[cfg(not(unix))]
async fn reload_on_hangup(_: &Engine) -> std::io::Result<()> {
    Ok(())
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
    let address = port.map(|port: u16| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
    address.map_err(|_| "expected a port such as 8080, or an address such as 0.0.0.0:8080")
}
