//! Sends requests through the real encoding and the real scripts to a store in memory.

use std::cell::RefCell;

use crate::memory::store::{Frame, Interpreter, SessionId, Store};
use crate::protocol::{Batch, Keyspace, Message, Request, RequestError, Response};

thread_local! {
    /// Shared by all stores, so that each script is compiled once.
    static INTERPRETER: RefCell<Interpreter> = RefCell::default();
}

pub(crate) fn execute(store: &mut Store, session: SessionId, words: &[&str]) -> Frame {
    let command = Vec::from_iter(words.iter().map(|word| word.as_bytes().to_vec()));
    INTERPRETER.with_borrow_mut(|it| it.execute(store, session, &command))
}

pub(crate) fn send(store: &mut Store, command: &redis::Cmd) -> redis::Value {
    let words = Vec::from_iter(command.args_iter().map(|word| match word {
        redis::Arg::Simple(bytes) => bytes.to_vec(),
        _ => unreachable!("no command has a cursor"),
    }));
    let reply = INTERPRETER.with_borrow_mut(|it| it.execute(store, 0, &words));
    redis::parse_redis_value(&reply.encode()).unwrap()
}

/// Runs requests that batch with each other as one command, and gives a result for each.
pub(crate) fn run_batch(
    store: &mut Store,
    keyspace: &Keyspace,
    requests: &[Request],
) -> Vec<Result<Response, RequestError>> {
    let batch = Batch(requests.iter());
    let mut call = |by_hash| send(store, &batch.encode(keyspace, false, |_| by_hash));
    let decoded = batch.decode(match call(true) {
        redis::Value::ServerError(error) if error.code() == "NOSCRIPT" => call(false),
        reply => reply,
    });
    decoded.unwrap_or_else(|failed| vec![Err(failed); requests.len()])
}

/// The messages that have been published to inboxes since the last call, with their subscribers.
pub(crate) fn take_messages(store: &mut Store) -> Vec<(SessionId, Message)> {
    let read = |(to, frame)| match frame {
        Frame::Array(parts) => match &parts[..] {
            [.., Frame::Bulk(text)] => Some((to, Message::decode(text)?)),
            _ => None,
        },
        _ => None,
    };
    store.take_messages().into_iter().filter_map(read).collect()
}
