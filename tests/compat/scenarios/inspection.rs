//! One build's `status`, `list` and `break_grant`, on the other's locks.

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::process::Peer;
use crate::request::{Kind, PERMITS, Request, sibling};

/// The status of a lock with these holders and their tokens, and these waiters.
fn status(name: &str, kind: Kind, holders: &[(&Peer, u64)], waiters: &[&Peer]) -> Value {
    let (lock, access) = match kind {
        Kind::Mutex | Kind::Multi | Kind::Owned => ("Mutex".into(), "Exclusive".into()),
        Kind::Redisson => ("Redisson".into(), "Exclusive".into()),
        Kind::Write => ("RwLock".into(), "Exclusive".into()),
        Kind::Read => ("RwLock".into(), "Shared".into()),
        Kind::Permits(count) => (
            format!("Semaphore {{ permits: {PERMITS} }}"),
            format!("Permits({count})"),
        ),
    };
    let holder = |(peer, token): &(&Peer, u64)| {
        // Redisson's format has no room for the process.
        let process = (kind != Kind::Redisson).then(|| peer.identity());
        json!({ "process": process, "access": access, "token": token, "expires": true })
    };
    let waiter = |peer: &&Peer| json!({ "process": peer.identity(), "access": access });
    json!({
        "name": name,
        "kind": lock,
        "holder_count": holders.len(),
        "holders": holders.iter().map(holder).collect::<Value>(),
        "waiter_count": waiters.len(),
        "waiters": waiters.iter().map(waiter).collect::<Value>(),
    })
}

pub async fn status_names_the_others_holder_and_waiters(fixture: Fixture<'_>, kind: Kind) {
    let (lock, name) = (fixture.lock(kind), &fixture.name);
    let ((holder, inspector), (a, b)) = (fixture.peers().await, fixture.peers().await);
    let mut guard = holder.hold(&lock).await;
    let waiting: &[&Peer] = if fixture.site.has_queues {
        &[&a, &b]
    } else {
        &[]
    };
    let mut waiters = Vec::new();
    for peer in waiting {
        waiters.push(fixture.enqueue(peer, &lock).await);
    }

    let expected = status(name, kind, &[(&holder, guard.tokens[0])], waiting);
    assert_eq!(inspector.ask(Request::Status(name.clone())).await, expected);
    for waiter in waiters {
        guard = guard.hand_to(waiter).await;
    }
    guard.release().await;
}

pub async fn list_finds_the_others_lock(fixture: Fixture<'_>, kind: Kind) {
    let (holder, inspector) = fixture.peers().await;
    let guard = holder.hold(&fixture.lock(kind)).await;

    let names = [fixture.name.clone(), sibling(&fixture.name)];
    let held = names.iter().zip(&guard.tokens);
    let expected = held.map(|(name, &token)| status(name, kind, &[(&holder, token)], &[]));
    let listed = inspector
        .ask(Request::List(format!("{}*", fixture.name)))
        .await;
    assert_eq!(listed, expected.collect::<Value>());
    guard.release().await;
}

/// Where there are messages, the holder's next renewal is too far off to be what tells it.
pub async fn break_tells_the_others_holder_and_serves_its_waiter(fixture: Fixture<'_>, kind: Kind) {
    let (lock, name) = (fixture.lock(kind), &fixture.name);
    let ((holder, inspector), (next, _)) = (fixture.peers().await, fixture.peers().await);
    let guard = holder.hold(&lock).await;
    let waiter = fixture.enqueue(&next, &lock).await;
    let token = guard.tokens[0];

    assert_eq!(
        inspector.ask(Request::Break(name.clone(), token - 1)).await,
        false
    );
    assert_eq!(
        inspector.ask(Request::Break(name.clone(), token)).await,
        true
    );
    assert_eq!(holder.ask(Request::Lost(guard.id)).await, "Vanished");
    // This frees a multi-lock's other name.
    let released = holder.ask(Request::Release(guard.id)).await;
    assert_eq!(released, json!({ "error": "Lost" }));
    let successor = waiter.granted().await;
    successor.assert_follows(&guard.tokens);
    successor.release().await;
}

pub async fn one_of_several_holders_is_seen_and_broken_alone(fixture: Fixture<'_>) {
    let (name, (first, second)) = (&fixture.name, fixture.peers().await);
    for kind in [Kind::Read, Kind::Permits(1)] {
        let lock = fixture.lock(kind);
        let (broken, spared) = (first.hold(&lock).await, second.hold(&lock).await);
        let holders = [(&first, broken.tokens[0]), (&second, spared.tokens[0])];
        let listed = second.ask(Request::List(name.clone())).await;
        assert_eq!(listed, json!([status(name, kind, &holders, &[])]));

        assert_eq!(
            second
                .ask(Request::Break(name.clone(), broken.tokens[0]))
                .await,
            true
        );
        assert_eq!(first.ask(Request::Lost(broken.id)).await, "Vanished");
        let seen = first.ask(Request::Status(name.clone())).await;
        assert_eq!(seen, status(name, kind, &holders[1..], &[]));
        spared.release().await;
    }
}
