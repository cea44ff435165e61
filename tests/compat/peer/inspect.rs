//! A lock's status, without the times that differ from one look to the next.

use leasehold::inspect::{Holder, LockStatus, Process, Waiter};
use serde_json::{Value, json};

pub fn describe(status: &LockStatus) -> Value {
    json!({
        "name": status.name,
        "kind": status.kind.map(|kind| format!("{kind:?}")),
        "holder_count": status.holder_count,
        "holders": status.holders.iter().map(holder).collect::<Value>(),
        "waiter_count": status.waiter_count,
        "waiters": status.waiters.iter().map(waiter).collect::<Value>(),
    })
}

fn holder(holder: &Holder) -> Value {
    json!({
        "process": holder.process.as_ref().map(process),
        "access": format!("{:?}", holder.access),
        "token": holder.token,
        "expires": holder.ttl_left.is_some(),
    })
}

fn waiter(waiter: &Waiter) -> Value {
    json!({ "process": process(&waiter.process), "access": format!("{:?}", waiter.access) })
}

fn process(process: &Process) -> Value {
    json!({ "host": process.host, "pid": process.pid, "label": process.label })
}
