//! The scripts with quick paths do what those without them do.

use redis::{Arg, Cmd, Value};

use super::rig::{Claim, NAME, Rig};
use crate::memory::store::Store;
use crate::protocol::tests::seeds::{RngExt, for_each_seed};
use crate::protocol::tests::wire;
use crate::protocol::{Batch, ClaimKind, ClaimOp, Op, Request, Response};

const FAMILIES: [&[ClaimKind]; 4] = [
    &[ClaimKind::Mutex],
    &[
        ClaimKind::Mutex,
        ClaimKind::LocalTurns { turns: 4 },
        ClaimKind::Candidate,
    ],
    &[ClaimKind::Read, ClaimKind::Write],
    &[ClaimKind::Permits { count: 2, limit: 5 }],
];

/// The same command for the script that serves every kind.
fn without_quick_paths(command: &Cmd, op: ClaimOp) -> Cmd {
    let general = ClaimKind::Redisson.properties();
    let script = match op {
        ClaimOp::Acquire { .. } => general.acquire,
        _ => general.release,
    };
    let mut plain = redis::cmd("EVAL");
    plain.arg(script.source());
    for argument in command.args_iter().skip(2) {
        if let Arg::Simple(bytes) = argument {
            plain.arg(bytes);
        }
    }
    plain
}

/// The reply, the messages and the keys. A quick path may draw a number more, so tokens and tickets
/// lose their microseconds.
fn effects(store: &mut Store, reply: &Value, queue: &str) -> String {
    let mut text = format!("{reply:?} {:?}", wire::take_messages(store));
    for key in [NAME, queue] {
        for read in [
            &["GET", key][..],
            &["PTTL", key],
            &["ZRANGE", key, "0", "-1", "WITHSCORES"],
        ] {
            text += &String::from_utf8_lossy(&wire::execute(store, 0, read).encode());
        }
    }
    let mut digits = 0;
    text.retain(|it| {
        digits = if it.is_ascii_digit() { digits + 1 } else { 0 };
        digits <= 13
    });
    text
}

#[test]
fn they_give_the_same_replies_messages_and_keys() {
    for_each_seed(20, |mut rng| {
        let family = rng.pick(&FAMILIES);
        let (mut rig, mut claims) = (Rig::new(family[0]), Vec::<(Claim, Option<u64>)>::new());
        let most = rng.pick(&[2, 5, 20]);
        for _ in 0..150 {
            rig.pass(rng.pick(&[1, 1, 1, 1, 40, 400, 2500]));
            match rng.u8(..60) {
                0 => rig.disconnect(rng.usize(..3)),
                1..4 => rig.connect(rng.usize(..3)),
                4 => rig.step_back(rng.pick(&[100, 20_000])),
                _ => {}
            }
            rig.kind = rng.pick(family);
            let is_new = claims.len() < most && (claims.is_empty() || rng.bool());
            if is_new {
                claims.push((
                    rig.claim(rng.usize(..3), rng.pick(&[900, 9000, 9000, 30_000])),
                    None,
                ));
            }
            let holder = claims
                .iter()
                .position(|it| it.1.is_some())
                .filter(|_| rng.bool());
            let at = if is_new {
                claims.len() - 1
            } else {
                holder.unwrap_or(rng.usize(..claims.len()))
            };
            let (claim, token) = claims[at].clone();
            let op = match !is_new && (holder.is_some() || rng.one_in(5)) {
                true => ClaimOp::Release {
                    token: claims.remove(at).1,
                },
                false => ClaimOp::Acquire {
                    wait: !rng.one_in(8),
                },
            };
            let mut request = Request::unowned(Op::Claim(claim.lock, op), Default::default());
            request.tag.id = claim.id;
            let batch = Batch([&request].into_iter());
            let command = batch.encode(&rig.clients[claim.client], false, |_| false);

            let (mut general, queue) = (rig.store.clone(), rig.queue_key());
            let expected = wire::send(&mut general, &without_quick_paths(&command, op));
            let reply = wire::send(&mut rig.store, &command);

            for (_, message) in wire::take_messages(&mut rig.store.clone()) {
                let told = claims.iter_mut().find(|it| it.0.id == message.id);
                told.zip(message.handoff)
                    .into_iter()
                    .for_each(|(it, handoff)| it.1 = Some(handoff.token));
            }
            let found = effects(&mut rig.store, &reply, &queue);
            assert_eq!(
                found,
                effects(&mut general, &expected, &queue),
                "{op:?}, {token:?}"
            );
            if let Ok(Response::Granted { token } | Response::GrantedTurns { token }) =
                batch.decode(reply).unwrap()[0]
            {
                claims[at].1 = Some(token);
            }
        }
    });
}
