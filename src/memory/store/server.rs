//! The commands about the server, its connections and its channels.

use std::collections::BTreeSet;

use super::args::SYNTAX;
use super::frame::{Answered, Bytes, Frame};
use super::glob::matches;
use super::state::{SessionId, Store};

/// The oldest version that the scripts support.
const VERSION: &str = "6.2.0";

pub(super) fn info(store: &Store) -> Frame {
    let uptime = store.now.as_secs() - store.started.unwrap_or(store.now).as_secs();
    Frame::bulk(format!(
        "redis_version:{VERSION}\r\nrun_id:{:040x}\r\nuptime_in_seconds:{uptime}\r\n\
         maxmemory_policy:noeviction\r\n",
        store.run_id
    ))
}

pub(super) fn hello(store: &mut Store, session: SessionId, args: &[Bytes]) -> Frame {
    if args.first().is_some_and(|version| version == b"3") {
        store.resp3.insert(session);
    }
    Frame::strings(["server", "memory", "version", VERSION, "role", "master"])
}

pub(super) fn subscribe(store: &mut Store, session: SessionId, channel: &[u8], on: bool) -> Frame {
    let subscription = (channel.to_vec(), session);
    let verb = match on {
        true => (store.subscriptions.insert(subscription), "subscribe").1,
        false => (store.subscriptions.remove(&subscription), "unsubscribe").1,
    };
    let count = store.subscriptions.iter().filter(|it| it.1 == session);
    notice(store, session, verb, channel, Frame::count(count.count()))
}

pub(super) fn publish(store: &mut Store, channel: &[u8], text: &[u8]) -> Frame {
    let message = |to| (to, notice(store, to, "message", channel, Frame::bulk(text)));
    let messages = Vec::from_iter(listeners(store, channel).map(message));
    let count = Frame::count(messages.len());
    store.messages.extend(messages);
    count
}

pub(super) fn about_channels(store: &Store, question: &str, about: &[u8]) -> Answered {
    let channels = store.subscriptions.iter().map(|it| &it.0);
    let count = || Frame::count(listeners(store, about).count());
    match question {
        "NUMSUB" => Ok(Frame::Array(vec![Frame::bulk(about), count()])),
        "CHANNELS" => Ok(Frame::strings(BTreeSet::from_iter(
            channels.filter(|it| matches(about, it)),
        ))),
        _ => Err(SYNTAX.into()),
    }
}

fn listeners(store: &Store, channel: &[u8]) -> impl Iterator<Item = SessionId> {
    let all = (channel.to_vec(), 0)..=(channel.to_vec(), SessionId::MAX);
    store.subscriptions.range(all).map(|it| it.1)
}

fn notice(store: &Store, to: SessionId, verb: &str, channel: &[u8], detail: Frame) -> Frame {
    let parts = vec![Frame::bulk(verb), Frame::bulk(channel), detail];
    match store.resp3.contains(&to) {
        true => Frame::Push(parts),
        false => Frame::Array(parts),
    }
}
