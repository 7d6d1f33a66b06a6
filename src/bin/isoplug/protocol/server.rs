//! Serves a stream of requests. Requests with an `id` run concurrently, and the others one at a time.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, Stream, StreamExt};
use isoplug::tools::Progress;
use isoplug::{CancellationToken, Engine, Error, ErrorKind};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::handles::Handles;
use super::input::{Line, spawn_stdin_reader};
use super::queues::{RequestQueues, Reservation, Slot};
use super::reply::Reply;
use crate::output;

/// Receives a progress update, with the index and the id of its request.
type OnProgress = Arc<dyn Fn(usize, &Option<Value>, Progress) + Send + Sync>;

/// Serves the requests on stdin until it ends, and prints progress and replies to stdout.
pub async fn serve_stdin(engine: &Engine, handles: &Handles) -> anyhow::Result<()> {
    let mut lines = spawn_stdin_reader()?;
    // A write error is ignored here, as printing the reply reports it.
    let on_progress =
        |_, id: &_, progress| drop(output::print_json(&json!({"id": id, "progress": progress})));
    let lines = stream::poll_fn(|cx| lines.poll_recv(cx));
    Ok(serve_requests(engine, handles, lines, Arc::new(on_progress), |_, reply| output::print_json(reply))
        .await?)
}

/// Serves all `lines`. `on_reply` receives each reply with the index of its request.
pub async fn serve_requests(
    engine: &Engine,
    handles: &Handles,
    lines: impl Stream<Item = Line> + Unpin,
    on_progress: OnProgress,
    mut on_reply: impl FnMut(usize, &Reply) -> io::Result<()>,
) -> io::Result<()> {
    let mut server = Server { engine, handles, cancellations: HashMap::new(), on_progress };
    let queues = RequestQueues::default();
    let mut lines = lines.enumerate();
    let mut running = FuturesUnordered::new();
    let mut is_input_open = true;
    // Nothing more is read while a request without an id runs.
    let mut is_sequential = false;
    // The line that was read last, until its queue has capacity for it.
    let mut unstarted: Option<(usize, Line)> = None;
    while is_input_open || !running.is_empty() {
        let mut retry_time = None;
        if let Some((index, (id, request))) = unstarted.take() {
            // Requests without an id run one at a time, so they need no queue.
            let reservation =
                request.as_ref().ok().filter(|_| id.is_some()).and_then(|request| {
                    Some(queues.reserve(request.find_target(engine)?, request.parsed_size))
                });
            let (request, slot) = match reservation {
                None => (request, None),
                Some(Reservation::Granted(slot)) => (request, Some(slot)),
                Some(Reservation::Rejected(error)) => (Err(error), None),
                Some(Reservation::RetryAt(time)) => {
                    retry_time = Some(time);
                    (request, None)
                }
            };
            if retry_time.is_some() {
                unstarted = Some((index, (id, request)));
            } else {
                is_sequential = id.is_none();
                running
                    .push(server.start_request(index, (id, request), slot).map(move |reply| (index, reply)));
            }
        }
        tokio::select! {
            biased;
            Some((index, reply)) = running.next() => {
                let reply: Reply = reply;
                is_sequential &= reply.id.is_some();
                server.finish_request(&reply);
                on_reply(index, &reply)?;
            }
            line = lines.next(), if is_input_open && !is_sequential && unstarted.is_none() => {
                is_input_open = line.is_some();
                unstarted = line;
            }
            () = async { sleep_until(retry_time.unwrap_or_else(Instant::now)).await }, if retry_time.is_some() => {}
        }
    }
    Ok(())
}

struct Server<'a> {
    engine: &'a Engine,
    handles: &'a Handles,
    /// Maps the JSON of an id to its token, and to the number of running requests with that id.
    cancellations: HashMap<String, (CancellationToken, usize)>,
    on_progress: OnProgress,
}

impl<'a> Server<'a> {
    fn start_request<'q>(
        &mut self,
        index: usize,
        (id, request): Line,
        slot: Option<Slot<'q>>,
    ) -> impl Future<Output = Reply> + use<'a, 'q> {
        let cancellation = id.as_ref().map(|id| {
            let (token, request_count) = self.cancellations.entry(id.to_string()).or_default();
            *request_count += 1;
            token.clone()
        });
        let prepared = request.and_then(|request| {
            request.cancel.as_ref().map_or(Ok(()), |target| self.cancel_request(target))?;
            let mut context = request.create_call_context();
            context.cancellation = cancellation;
            if request.progress {
                let id = id.clone();
                let on_progress = self.on_progress.clone();
                context = context.on_progress(move |progress| on_progress(index, &id, progress));
            }
            Ok((self.engine.with(context), request))
        });
        let handles = self.handles;
        let outcome = async move {
            let (scope, request) = prepared?;
            let _permit = match (&slot, &scope.context().cancellation) {
                (Some(slot), Some(cancellation)) => {
                    let permit = cancellation.run_until_cancelled(slot.acquire_permit()).await;
                    Some(permit.ok_or_else(|| Error::new(ErrorKind::Aborted, "the call was cancelled"))?)
                }
                _ => None,
            };
            request.execute(&scope, handles).await
        };
        outcome.map(|outcome| Reply::new(id, outcome))
    }

    fn cancel_request(&self, id: &Value) -> isoplug::Result<()> {
        let Some((token, _)) = self.cancellations.get(&id.to_string()) else {
            return Err(Error::new(ErrorKind::NotFound, format!("no running request has the id {id}")));
        };
        token.cancel();
        Ok(())
    }

    fn finish_request(&mut self, reply: &Reply) {
        if let Some(id) = reply.id.as_ref().map(Value::to_string)
            && let Some((token, request_count @ 2..)) = self.cancellations.remove(&id)
        {
            self.cancellations.insert(id, (token, request_count - 1));
        }
    }
}
