//! The promises that span clients and servers. [`ledger`](super::ledger) has those of one server.

use super::client::{Caller, Lease};
use super::server::Grant;
use super::world::{JUST_LOST, LOST, RESTARTED, STRAY_RAN, State, World};

/// The error says which promise is broken, and how.
pub(super) type Checked<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($holds:expr, $($otherwise:tt)+) => {
        if !$holds {
            return Err(format!($($otherwise)+));
        }
    };
}
pub(super) use ensure;

/// In every state.
pub(super) fn check_leases(world: &World, state: &State) -> Checked {
    let mut holder = None;
    for client in 0..world.bounds.clients {
        let Some(lease) = world.held(state, client) else {
            let has_lost = matches!(world.client(state, client).caller, Caller::Guarding(_));
            let may_lose = state.slow == Some(client) || state.has(RESTARTED);
            ensure!(
                may_lose || !has_lost,
                "P1: client {client} has lost its lease"
            );
            continue;
        };
        if let Some(other) = holder.replace(client) {
            return Err(format!(
                "P2: clients {other} and {client} both hold the lock"
            ));
        }
        let servers = world.bounds.servers;
        let covering = (0..servers).filter(|&it| covers(world, state, it, (client, lease)));
        let count = covering.count();
        ensure!(
            2 * count > servers.into(),
            "P2: the lease of client {client} has its key on {count} of {servers} servers"
        );
    }
    Ok(())
}

/// Whether the server has the holder's key for as long as the holder counts on it. A key that a
/// restart took still counts, since the server must not vote while it would have lasted.
pub(super) fn covers(
    world: &World,
    state: &State,
    server: u8,
    (client, lease): (u8, Lease),
) -> bool {
    let (contents, ledger) = world.servers.view(state.servers[server as usize]);
    let is_enough =
        |it: Grant| (it.client, it.token) == (client, lease.token) && it.expiry() >= lease.expiry;
    contents.grant.is_some_and(is_enough) || ledger.forgotten.is_some_and(is_enough)
}

/// After a turn of a client whose caller was waiting.
pub(super) fn check_answer(world: &World, state: &State, client: u8) -> Checked {
    match world.client(state, client).caller {
        Caller::Guarding(token) => {
            ensure!(
                token > state.token,
                "P3: token {token} follows {}",
                state.token
            );
        }
        Caller::Failed => {
            ensure!(
                state.slow == Some(client),
                "P4: client {client} was never served"
            );
        }
        _ => {}
    }
    Ok(())
}

/// Before time passes, when every client but a slow one has done all that it is going to.
pub(super) fn check_rest(world: &World, state: &State) -> Checked {
    let bounds = &world.bounds;
    ensure!(
        state.now < bounds.last_instant(),
        "P4: the run does not end"
    );
    if state.has(JUST_LOST) {
        return Ok(());
    }
    for client in (0..bounds.clients).filter(|&client| !world.is_busy(state, client)) {
        for server in 0..bounds.servers {
            let (contents, ledger) = world.servers.view(state.servers[server as usize]);
            let holder = contents.grant.map(|grant| grant.client);
            // A release is tried for one TTL, by when the entry is dead and in nobody's way.
            let has_given_up =
                state.slow == Some(client) && state.has(LOST) && !ledger.is_in_line(client);
            let is_queued = contents.queued[client as usize] && !has_given_up;
            match world.client(state, client).caller {
                // Nobody knows that a stray has run, so what it leaves has to expire.
                Caller::Gone | Caller::Failed if !state.has(STRAY_RAN) => ensure!(
                    holder != Some(client) && !is_queued,
                    "P4: client {client} has left something on server {server}"
                ),
                Caller::Waiting if bounds.is_quorum() => ensure!(
                    holder != Some(client) || state.has(STRAY_RAN),
                    "P4: a failed attempt of client {client} has left its key on server {server}"
                ),
                Caller::Waiting => ensure!(
                    holder.is_some_and(|holder| holder != client),
                    "P6: client {client} sleeps although its turn has come"
                ),
                _ => {}
            }
        }
    }
    Ok(())
}

/// After time has passed.
pub(super) fn check_places(world: &World, before: &State, after: &State) -> Checked {
    for client in 0..world.bounds.clients {
        let is_in_line = |state: &State| world.servers.view(state.servers[0]).1.is_in_line(client);
        let must_keep_place =
            after.slow != Some(client) && world.client(after, client).caller == Caller::Waiting;
        let has_lapsed = is_in_line(before) && !is_in_line(after);
        ensure!(
            !(must_keep_place && has_lapsed),
            "P6: client {client} has lost its place"
        );
    }
    Ok(())
}
