//! A small, complete agent for any OpenAI-compatible endpoint.
//!
//! ```console
//! $ export OPENAI_BASE_URL=http://localhost:11434/v1 OPENAI_MODEL=qwen3   # and OPENAI_API_KEY
//! $ cargo run --example agent -- examples/plugins/text-stats
//! ```
//!
//! Type a message, `/command arguments` or `/skill task`. `--allow-exec` lets plugins start
//! programs, such as MCP servers.

use std::io::{self, BufRead, BufReader, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use isoplug::hooks::{ChatHeaders, ChatParams, ChatRequest, Headers, Params, ReasoningEffort, TurnEvent};
use isoplug::tools::ApprovalRequest;
use isoplug::{Builder, CallContext, Engine, EventKind, Events, Grants, Load, Scope, Trust};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// The maximum number of model requests for one user message.
const MAX_STEP_COUNT: u32 = 20;
const LOAD_SKILL: &str = "load_skill";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let read_variable = |name| std::env::var(name).with_context(|| format!("set {name}"));
    let endpoint = Endpoint {
        url: read_variable("OPENAI_BASE_URL")?,
        model: read_variable("OPENAI_MODEL")?,
        key: read_variable("OPENAI_API_KEY").ok(),
        http: create_http_client_builder().build()?,
    };
    let (flags, paths): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word == "--allow-exec");
    let grants = if flags.is_empty() { Grants::none() } else { Grants::none().exec_any() };
    let plugins = paths.iter().map(|path| Load::new(path, Trust::DeclaredAnd(grants.clone())));
    run(Engine::builder(), plugins.collect(), endpoint, Terminal::new(io::stdin(), io::stdout())).await
}

/// Runs the conversation until the terminal's input ends.
pub(crate) async fn run(
    builder: Builder,
    plugins: Vec<Load>,
    endpoint: Endpoint,
    terminal: Terminal,
) -> Result<()> {
    let prompt_terminal = terminal.clone();
    let engine = builder.approval_prompt(move |request| prompt_terminal.clone().approve(request)).build()?;
    tokio::spawn(terminal.clone().show_events(engine.events()));
    for error in engine.load_all(plugins).await.into_iter().filter_map(Result::err) {
        terminal.print_line(format!("! {error}"));
    }

    let mut agent = Agent {
        engine: engine.clone(),
        context: CallContext::new().task(format!("chat-{}", std::process::id())),
        endpoint,
        terminal: terminal.clone(),
        messages: Vec::new(),
    };
    while let Some(line) = terminal.read_line("> ").await {
        if let Err(error) = agent.handle_line(&line).await {
            terminal.print_line(format!("! {error:#}"));
        }
    }
    engine.shutdown().await;
    Ok(())
}

pub(crate) struct Endpoint {
    pub url: String,
    pub model: String,
    pub key: Option<String>,
    pub http: reqwest::Client,
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
pub(crate) fn create_http_client_builder() -> reqwest::ClientBuilder {
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}

struct Agent {
    engine: Engine,
    /// The conversation's id, and the skills that it has loaded.
    context: CallContext,
    endpoint: Endpoint,
    terminal: Terminal,
    messages: Vec<Value>,
}

impl Agent {
    /// Returns the engine's scope with this conversation's call context.
    fn scope(&self) -> Scope {
        self.engine.with(self.context.clone())
    }

    async fn handle_line(&mut self, line: &str) -> Result<()> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        match word.strip_prefix('/') {
            None if line.is_empty() => {}
            None => self.run_turn(line).await?,
            Some(name) if self.engine.skill(name).is_ok_and(|skill| skill.user_invocable) => {
                let instructions = self.load_skill(name).await?;
                self.run_turn(&format!("{instructions}\n\n{rest}")).await?;
            }
            Some(name) => self.terminal.print_line(self.scope().run_command(name, rest).await?.text),
        }
        Ok(())
    }

    async fn run_turn(&mut self, text: &str) -> Result<()> {
        self.messages.push(json!({"role": "user", "content": text}));
        self.observe(TurnEvent::TurnStart);
        let result = self.run_model_loop().await;
        if let Err(error) = &result {
            self.observe(TurnEvent::Error { message: error.to_string() });
        }
        self.observe(TurnEvent::TurnFinish);
        result
    }

    /// Sends `event` to the plugins that observe turns. An oversized event is dropped, and the turn
    /// continues.
    fn observe(&self, event: TurnEvent) {
        let _ = self.scope().observe(&event);
    }

    /// Lets the model call tools until it has an answer.
    async fn run_model_loop(&mut self) -> Result<()> {
        for iteration in 1..=MAX_STEP_COUNT {
            self.observe(TurnEvent::IterationStart { iteration });
            let message = self.request_completion().await?;
            self.messages.push(message.clone());
            if let Some(text) = message["content"].as_str() {
                self.terminal.print_line(text);
                self.observe(TurnEvent::Text { text: text.into() });
            }
            let Some(calls) = message["tool_calls"].as_array().filter(|calls| !calls.is_empty()) else {
                return Ok(self.engine.emit("agent", "answered", vec![message])?);
            };
            for call in calls {
                let content = self.handle_tool_call(call).await;
                self.messages.push(json!({"role": "tool", "tool_call_id": call["id"], "content": content}));
            }
        }
        bail!("the model has no answer after {MAX_STEP_COUNT} steps")
    }

    /// Makes one request to the model, which plugins' chat hooks may adjust.
    async fn request_completion(&self) -> Result<Value> {
        let Endpoint { url, model, key, http } = &self.endpoint;
        let (scope, chat) = (self.scope(), ChatRequest::to_model(model));
        let Headers { headers } = scope.run_hook::<ChatHeaders>(&chat, Headers::default()).await?;
        let params = scope.run_hook::<ChatParams>(&chat, Params::default()).await?;

        let mut body = json!({"model": model, "messages": self.messages});
        if let Some(tools) = Some(self.list_tools().await?).filter(|tools| !tools.is_empty()) {
            body["tools"] = tools.into();
        }
        if let Some(effort) = params.reasoning_effort.filter(|effort| *effort != ReasoningEffort::Unset) {
            body["reasoning_effort"] = json!(effort);
        }
        if let Some(tokens) = params.max_completion_tokens {
            body["max_completion_tokens"] = json!(tokens);
        }

        let request = http.post(format!("{}/chat/completions", url.trim_end_matches('/')));
        let request = key.iter().fold(request, |request, key| request.bearer_auth(key));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let response =
            request.header("content-type", "application/json").body(body.to_string()).send().await?;
        let (status, text) = (response.status(), response.text().await?);
        let reply: Value = serde_json::from_str(&text).unwrap_or_default();
        let message = reply.pointer("/choices/0/message").cloned();
        message.with_context(|| format!("the endpoint answered {status}: {text}"))
    }

    /// Lists the tools again for each request, because plugins and their MCP servers can start and stop.
    async fn list_tools(&self) -> Result<Vec<Value>> {
        fn define_function(name: &str, description: &str, parameters: &Value) -> Value {
            json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
        }
        let listed = self.scope().tools_for_model().await?;
        let mut tools: Vec<_> = listed
            .iter()
            .map(|tool| define_function(&tool.name, &tool.description, &tool.input_schema))
            .collect();

        let skills = self.engine.skills().into_iter().filter(|skill| skill.model_invocable);
        let skill_list: String =
            skills.map(|skill| format!("\n- {}: {}", skill.name, skill.description)).collect();
        if !skill_list.is_empty() {
            let parameters = json!({"type": "object", "properties": {"name": {"type": "string"}}});
            tools.push(define_function(
                LOAD_SKILL,
                &format!("Loads the instructions of a skill:{skill_list}"),
                &parameters,
            ));
        }
        Ok(tools)
    }

    /// Runs `call`, and returns the text for the model. An error is returned as text, so the model can
    /// correct its call.
    async fn handle_tool_call(&mut self, call: &Value) -> String {
        let get_field = |pointer| call.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let tool = get_field("/function/name");
        self.terminal.print_line(format!("* {tool}"));
        let result = self.run_tool(get_field("/id"), tool, &call["function"]["arguments"]).await;
        let is_error = result.is_err();
        let text = result.unwrap_or_else(|error| format!("Error: {error:#}"));
        self.observe(TurnEvent::ToolFinish { tool: tool.into(), is_error, text: text.clone() });
        text
    }

    async fn run_tool(&mut self, id: &str, tool: &str, arguments: &Value) -> Result<String> {
        // Some endpoints send the arguments as an object, and some omit them for a tool without parameters.
        let input = match arguments.as_str().unwrap_or_default() {
            _ if arguments.is_object() => arguments.clone(),
            "" => json!({}),
            text => serde_json::from_str(text).context("the arguments are not valid JSON")?,
        };
        self.observe(TurnEvent::ToolStart { tool: tool.into(), input: input.clone() });
        if tool == LOAD_SKILL {
            let skill = self.engine.skill(input["name"].as_str().unwrap_or_default())?;
            anyhow::ensure!(skill.model_invocable, "only the user may load {}", skill.name);
            return self.load_skill(&skill.name).await;
        }
        let scope = self.engine.with(self.context.clone().call(id));
        Ok(scope.call_tool(tool, input).await?.into_text())
    }

    /// Loads the skill `name`, and returns its instructions. Later requests also list its private tools.
    async fn load_skill(&mut self, name: &str) -> Result<String> {
        let skill = self.scope().load_skill(name).await?;
        self.context.skills.push(skill.name);
        Ok(skill.body)
    }
}

/// The user's terminal, which the conversation and the approval prompt share.
#[derive(Clone)]
pub(crate) struct Terminal {
    input: Arc<Mutex<dyn BufRead + Send>>,
    output: Arc<Mutex<dyn Write + Send>>,
}

impl Terminal {
    pub(crate) fn new(input: impl io::Read + Send + 'static, output: impl Write + Send + 'static) -> Self {
        Self { input: Arc::new(Mutex::new(BufReader::new(input))), output: Arc::new(Mutex::new(output)) }
    }

    fn print_line(&self, text: impl AsRef<str>) {
        self.write(&format!("{}\n", text.as_ref()));
    }

    /// Writes `text` with control characters escaped, so neither a plugin nor the model can control the
    /// terminal.
    fn write(&self, text: &str) {
        let mut output = self.output.lock();
        let _ = output.write_all(isoplug::printable(text).as_bytes()).and_then(|()| output.flush());
    }

    async fn read_line(&self, prompt: &str) -> Option<String> {
        self.write(prompt);
        let input = self.input.clone();
        let line = tokio::task::spawn_blocking(move || (&mut *input.lock()).lines().next()).await;
        Some(line.ok()??.ok()?.trim().to_owned())
    }

    async fn approve(self, request: ApprovalRequest) -> bool {
        self.read_line(&format!("{request}\nAllow it? [y/N] ")).await.is_some_and(|answer| answer == "y")
    }

    async fn show_events(self, mut events: Events) {
        while let Some(event) = events.next().await {
            let plugin = event.plugin.as_deref().unwrap_or_default();
            match event.kind {
                EventKind::Crashed(error) | EventKind::Failure(error) => {
                    self.print_line(format!("! {plugin}: {error}"))
                }
                EventKind::Denied(denial) => self.print_line(format!("! {denial}")),
                EventKind::Progress { tool, progress, .. } => {
                    self.print_line(format!("  {tool}: {}", json!(progress)))
                }
                _ => {}
            }
        }
    }
}
