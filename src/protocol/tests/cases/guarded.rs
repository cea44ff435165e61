//! Commands under a grant, and their receipts.

use std::sync::Arc;

use super::rig::{Claim, Rig, ms};
use crate::protocol::ClaimKind::{self, Mutex, Redisson, Write};
use crate::protocol::{GuardedCommands, GuardedTry, HeldGrant, Op, Receipt, Response};
use crate::reply::Reply;

const MIB: usize = 1 << 20;

/// One try at some commands, under a grant that stands at first.
struct Call {
    rig: Rig,
    holder: Claim,
    token: u64,
    current: GuardedTry,
}

impl Call {
    fn new(kind: ClaimKind, lines: &[&[&str]]) -> Self {
        let (mut rig, mut commands) = (Rig::new(kind), GuardedCommands::default());
        for line in lines {
            commands.push(line[0].as_bytes(), line[1].as_bytes(), &line[2..]);
        }
        let holder = rig.claim(0, 1000);
        Self {
            token: rig.take(&holder),
            rig,
            holder,
            current: GuardedTry {
                commands: Arc::new(commands),
                number: 1,
                keep: ms(5000),
            },
        }
    }

    fn send(&mut self, op: Op) -> Option<Receipt> {
        match self.rig.send(&self.holder, op) {
            Ok(Response::Guarded(receipt)) => Some(*receipt),
            _ => None,
        }
    }

    fn run(&mut self) -> Option<Receipt> {
        let (lock, claim, token) = (self.holder.lock.clone(), self.holder.id, self.token);
        let grant = Box::new(HeldGrant { lock, claim, token });
        self.send(Op::GuardedRun(grant, self.current.clone()))
    }

    fn resolve(&mut self) -> Option<Receipt> {
        self.send(Op::GuardedResolve(
            self.rig.key.clone(),
            self.current.clone(),
        ))
    }
}

fn ran(numbers: &[i64]) -> Option<Receipt> {
    let replies = numbers.iter().copied().map(Reply::Integer);
    Some(Receipt::Ran(replies.collect(), None))
}

#[test]
fn a_try_runs_once_and_only_under_its_own_grant() {
    for kind in [Mutex, Write, Redisson] {
        let mut call = Call::new(kind, &[&["INCR", "count"]]);
        call.token += 1;
        assert_eq!(call.run(), Some(Receipt::Refused));
        call.token -= 1;

        assert_eq!([call.run(), call.run()], [ran(&[1]), None]);
        assert_eq!(call.resolve(), ran(&[1]));

        call.current.number += 1;
        let void = Some(Receipt::Void);
        assert_eq!([call.resolve(), call.resolve()], [void.clone(), void]);
        assert_eq!(call.run(), None);

        call.current.number += 1;
        call.rig.pass(1001);
        assert_eq!(call.run(), Some(Receipt::Refused));
    }
}

#[test]
fn the_commands_after_one_that_fails_do_not_run() {
    let lines: [&[&str]; 3] = [&["INCR", "count"], &["LPOP", "count"], &["INCR", "count"]];
    let mut call = Call::new(Mutex, &lines);

    let Some(Receipt::Ran(replies, Some(complaint))) = call.run() else {
        panic!("it has not failed");
    };

    assert_eq!(replies, [Reply::Integer(1)]);
    assert!(complaint.starts_with("WRONGTYPE"));
    assert_eq!(call.rig.number(&["INCRBY", "count", "0"]), 1);
}

#[test]
fn counters_are_exact_beyond_what_lua_can_count() {
    let large = (1 << 53) + 1;
    let text = &large.to_string();
    let lines: [&[&str]; 6] = [
        &["incrby", "up", text],
        &["DECRBY", "down", text],
        &["HINCRBY", "hash", "field", text],
        &["APPEND", "up", "0"],
        &["PEXPIRE", "up", "9100000000000000"],
        &["PTTL", "up"],
    ];

    let receipt = Call::new(Mutex, &lines).run();

    assert_eq!(
        receipt,
        ran(&[large, -large, large, 17, 1, 9_100_000_000_000_000])
    );
}

#[test]
fn replies_are_kept_up_to_one_mib_and_end_the_call_beyond_four() {
    // Each reply, and each item of one, counts for 8 bytes more than it has.
    for (bytes, is_kept, goes_on) in [
        (MIB - 32, true, true),
        (MIB - 31, false, true),
        (4 * MIB - 24, false, true),
        (4 * MIB - 23, false, false),
    ] {
        let mut call = Call::new(Mutex, &[&["MGET", "none", "large"], &["INCR", "count"]]);
        call.rig.redis(&["SET", "large", &"x".repeat(bytes)]);

        let Some(Receipt::Ran(replies, complaint)) = call.run() else {
            panic!("it has not run");
        };

        assert_eq!(
            (replies.len() == 2, complaint.is_none()),
            (goes_on, goes_on)
        );
        assert_eq!(call.resolve() != Some(Receipt::RanUnrecorded), is_kept);
    }
}
