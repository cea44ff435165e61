//! Inspection on a quorum: every server is asked, and a majority decides.

use std::cmp::Reverse;
use std::iter::once;
use std::time::Duration;

use futures_util::future::join_all;

use super::status::{Holder, LockStatus};
use crate::client::Client;
use crate::error::Error;
use crate::net::Node;
use crate::protocol::{Batch, Key, Keyspace, Op, Request, Response};

/// The most requests in one write.
const MAX_PER_WRITE: usize = 16;

type ServerAnswer = Result<Response, Error>;

/// One result for each key.
pub(super) async fn statuses(client: &Client, keys: Vec<Key>) -> Vec<Result<LockStatus, Error>> {
    let ops = keys.iter().cloned().map(Op::Status).collect();
    let answers = keys.iter().zip(ask_all(client, ops).await);
    let statuses = answers.map(|(key, answers)| {
        let read = |it: ServerAnswer| LockStatus::read(it?, key, &client.keyspace);
        agree(answers.into_iter().map(read).collect())
    });
    statuses.collect()
}

pub(super) async fn break_grant(client: &Client, op: Op) -> Result<bool, Error> {
    let replies = majority_of(ask_all(client, vec![op]).await.remove(0))?;
    Ok(replies.contains(&Response::Found(true)))
}

/// The answers, if a majority gave one.
pub(super) fn majority_of<T>(answers: Vec<Result<T, Error>>) -> Result<Vec<T>, Error> {
    let failed = answers.iter().filter(|answer| answer.is_err()).count();
    match (answers.len() - failed) * 2 > answers.len() {
        true => Ok(answers.into_iter().flatten().collect()),
        false => (answers.into_iter().collect::<Result<_, _>>())
            .map_err(|error| error.leading_to("too few servers of the quorum answered")),
    }
}

/// The holder that a majority has, with the time for which it keeps one, or else a free lock.
fn agree(views: Vec<Result<LockStatus, Error>>) -> Result<LockStatus, Error> {
    let (size, error) = (views.len(), views.iter().find_map(|it| it.clone().err()));
    let mut views = majority_of(views)?;
    let (majority, silent) = (size / 2 + 1, size - views.len());

    let holder = |it: &LockStatus| it.holders.first().map(|it| (it.token, it.process.clone()));
    let votes = |view: &LockStatus| views.iter().filter(|it| holder(it) == holder(view)).count();
    let held = views.iter().filter(|view| view.holder_count > 0);
    let leader = held.max_by_key(|view| votes(view));
    match (leader.map_or(0, votes), leader.map(holder), error) {
        (votes, Some(leader), _) if votes >= majority => {
            views.retain(|view| holder(view) == leader);
            let ttl = |holder: &Holder| holder.ttl_left;
            views.sort_by_key(|view| Reverse(view.holders.first().and_then(ttl)));
            Ok(views.swap_remove(majority - 1))
        }
        (votes, _, Some(error)) if votes + silent >= majority => {
            Err(error.leading_to("the servers that answered do not agree"))
        }
        _ => Ok(LockStatus {
            kind: None,
            holders: Vec::new(),
            holder_count: 0,
            ..views.swap_remove(0)
        }),
    }
}

/// For each request, every server's answer.
async fn ask_all(client: &Client, ops: Vec<Op>) -> Vec<Vec<ServerAnswer>> {
    let (servers, keyspace) = (client.topology.listed.clone(), client.keyspace.clone());
    let count = ops.len();
    let asking = async move { join_all(servers.iter().map(|it| ask(it, &keyspace, &ops))).await };
    let by_server = client.watchdog.spawn(asking).await;
    let by_server = by_server.unwrap_or_else(|closed| vec![Err(closed)]);
    let answer = |answers: &Result<Vec<ServerAnswer>, Error>, index: usize| match answers {
        Ok(answers) => (answers.get(index).cloned()).unwrap_or(Err(Error::malformed_reply())),
        Err(error) => Err(error.clone()),
    };
    let to_one = |index| by_server.iter().map(|it| answer(it, index)).collect();
    (0..count).map(to_one).collect()
}

async fn ask(server: &Node, keyspace: &Keyspace, ops: &[Op]) -> Result<Vec<ServerAnswer>, Error> {
    let (mut admin, mut answers) = (server.connect().await?, Vec::new());
    for ops in ops.chunks(MAX_PER_WRITE) {
        let request = |op: &Op| Request::unowned(op.clone(), Duration::ZERO);
        let requests: Vec<_> = ops.iter().map(request).collect();
        let encode = |request| Batch(once(request)).encode(keyspace, false, |_| false);
        let commands: Vec<_> = requests.iter().map(encode).collect();
        for (request, value) in requests.iter().zip(admin.send(commands).await?) {
            let reply = Batch(once(request)).decode(value);
            let reply = reply.and_then(|mut replies| replies.remove(0));
            answers.push(reply.map_err(|failed| failed.error));
        }
    }
    Ok(answers)
}
