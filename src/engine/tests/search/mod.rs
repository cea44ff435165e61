//! Tries every order of events, within [`Bounds`](bounds::Bounds), on real engines and the real
//! scripts. [`cases`] has the searches, and [`promises`] and [`ledger`] what they check.
//!
//! # What a run is
//!
//! Each client calls `lock` once and drops its guard at any point. A step of a run is one turn of
//! one client, one request run by one server, a fault, or the passing of time. A request leaves as
//! soon as it is made, alone in its batch, and packets arrive in any order. Inboxes stay subscribed,
//! and no server is listed twice.
//!
//! - **Time** moves in steps of a second, on all clocks together, and everything else takes none.
//!   It moves only when nothing is on its way and no timer is due, apart from a slow client's. A
//!   timer is served at the first instant at or after its time, in any order with the rest.
//! - **Random numbers** are not searched. They only set pauses, which end at the next instant
//!   unless the attempt before them took time.
//! - **Retries** have no bound of their own. Within an instant only a fault causes one. After the
//!   instants that are searched, one fair order with no new fault takes each run to its end, and is
//!   checked in the same way. A run that does not end, with nothing left anywhere, is a violation.
//!
//! # Why skipping is sound
//!
//! 1. Clients and servers affect each other only through packets, and each is a function of its own
//!    state, the time and its input. So a step out of one's state is worked out once and reused.
//! 2. Two states are merged only if they are equal, never by a hash. Stores are compared whole, and
//!    engines by their derived `Debug`, which has every field. Of an error it has the kind and the
//!    text, and those decide the rest for the errors that occur here. What the checks remember of
//!    the past is part of the state.
//! 3. A server's step commutes with every later one except a step of that server, the arrival or
//!    loss of a packet that it sent, and the passing of time. So in any run it can be put off until
//!    directly before the first of those, and only such runs are tried. Each client and each server
//!    goes through the same states in them, and time passes from the same states.
//! 4. Two servers' steps cannot both come directly before time passes. Only a restart, a stray and
//!    a slow client's request can be unheard of by then, so on a quorum the last two are not put off.
//! 5. One check looks at clients and servers together while time stands still: that a held lease has
//!    its keys. A step that takes such a key away is not put off. A run that breaks this check still
//!    does so without the other steps that nothing has depended on yet.
//!
//! The clients are alike, so they call in the order of their numbers. So are the servers unless
//! their clocks differ, and only the first restarts. A test compares searches with and without 3.

mod bounds;
mod cases;
mod choices;
mod client;
mod clients;
mod coverage;
mod explore;
mod ledger;
mod network;
mod promises;
mod server;
mod servers;
mod world;
