//! What a sentinel is asked, and how its replies are read.

use std::collections::HashMap;

use redis::{Cmd, ConnectionAddr, Value};

use crate::error::{Error, ErrorKind};
use crate::net::known_primary::SentinelView;
use crate::protocol::RequestError;

/// The flags of a primary that a sentinel may soon replace.
const DOUBTS: [&str; 3] = ["s_down", "o_down", "failover_in_progress"];

pub(super) type Fields = HashMap<String, String>;

pub(super) fn command(what: &str, service: &str) -> Cmd {
    redis::cmd("SENTINEL").arg(what).arg(service).clone()
}

pub(super) fn address_in(server: &Fields) -> Option<ConnectionAddr> {
    let port = server.get("port")?.parse().ok()?;
    Some(ConnectionAddr::Tcp(server.get("ip")?.clone(), port))
}

pub(super) fn read(replies: &[Value], sentinel: &ConnectionAddr) -> Result<SentinelView, Error> {
    for reply in replies {
        if let Value::ServerError(error) = reply {
            let error = RequestError::from_server(error).error;
            return Err(match error.kind() {
                ErrorKind::Unsupported => {
                    let cause = format!("{sentinel} is not a sentinel");
                    Error::invalid(cause, "list the sentinels in the URL, not the primary")
                }
                _ => error,
            });
        }
    }
    let view = || {
        let state: Fields = redis::from_redis_value_ref(replies.first()?).ok()?;
        let (host, port): (String, u16) = redis::from_redis_value_ref(replies.get(1)?).ok()?;
        let primary = ConnectionAddr::Tcp(host, port);
        let replaced = address_in(&state).filter(|it| *it != primary);
        // During a failover, the state is that of the old primary.
        let field = |name| state.get(name).filter(|_| replaced.is_none());
        Some(SentinelView {
            epoch: state.get("config-epoch")?.parse().ok()?,
            run_id: field("runid").cloned(),
            has_doubts: field("flags")
                .is_some_and(|it| DOUBTS.iter().any(|flag| it.contains(flag))),
            primary,
            replaced,
        })
    };
    view().ok_or_else(Error::malformed_reply)
}
