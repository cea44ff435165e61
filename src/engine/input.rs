//! What can happen to a claim or a query, other than time passing.

use super::command::Release;
use super::quorum::Outvoted;
use crate::protocol::{Handoff, Outcome};

pub(super) enum Input {
    Outcome(Outcome),
    /// On a quorum, in place of an outcome: others had the servers.
    Outvoted(Outvoted),
    /// A message for it: a hand-off, or with `None` only a reason to ask the server again.
    Hint(Option<Handoff>),
    /// The inbox has come or gone, or another subscription has gone.
    InboxChanged,
    /// Its client's line lets it ask the server.
    Admitted,
    /// Another lease of its group has ended.
    GroupLost,
    End(Option<Release>),
    Shutdown,
}
