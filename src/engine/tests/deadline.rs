//! The arithmetic of one lease.

use std::time::Duration;

use fastrand::Rng;

use super::up_to;
use crate::LossReason::{self, Expired, Idle, MaxHold, Released, Shutdown, Vanished};
use crate::engine::LockOptions;
use crate::engine::deadline::{self, Deadline};
use crate::protocol::tests::keyspace;
use crate::protocol::tests::seeds::{RngExt, for_each_seed};
use crate::protocol::{ClaimKind, Keyspace, Lock};
use crate::time::Time;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A TTL from anywhere in the allowed range, most often a short one, and not in whole ms.
fn any_ttl(rng: &mut Rng) -> Duration {
    let scale = DAY / (1 << rng.u32(..26));
    (Duration::from_millis(100) + up_to(rng, scale)).min(DAY)
}

fn any_spec(rng: &mut Rng, keyspace: &Keyspace) -> LockOptions {
    let (key, kind, ttl) = (keyspace.key("a"), ClaimKind::Mutex, any_ttl(rng));
    let mut limit = |usual| match rng.u8(..4) {
        0 => Some(up_to(rng, usual) + Duration::from_nanos(1)),
        1 => Some(Duration::MAX),
        _ => None,
    };
    let mut options = LockOptions::new(Lock { key, kind, ttl });
    let limits = options.limits_mut();
    (limits.max_hold, limits.idle_timeout) = (limit(ttl * 5), limit(ttl * 2));
    options.limits_mut().grace = rng.bool().then(|| up_to(rng, ttl / 3));
    options.check(Duration::MAX).unwrap();
    options
}

#[test]
fn a_key_outlives_its_expiry_on_a_server_that_is_fast_and_rounds_down() {
    for_each_seed(10_000, |mut rng| {
        let (ttl, sent) = (any_ttl(&mut rng), Time::ZERO + up_to(&mut rng, DAY));
        let server_ms = |at: Time| at.since(Time::ZERO).as_nanos() * 101 / 100 / 1_000_000;

        let expiry = deadline::expiry(sent, ttl);

        assert!(server_ms(expiry) < server_ms(sent) + ttl.as_millis());
        assert!(expiry.since(sent) >= ttl * 96 / 100, "too much is given up");
    });
}

#[test]
fn a_renewal_is_due_a_little_before_a_third_of_the_lease_has_gone() {
    for_each_seed(10_000, |mut rng| {
        let (ttl, sent) = (any_ttl(&mut rng), Time::ZERO + up_to(&mut rng, DAY));

        let gap = deadline::renewal_due(sent + ttl, ttl).since(sent);

        let third = ttl / 3 + Duration::from_nanos(1);
        assert!(
            (ttl * 29 / 100..=third).contains(&gap),
            "{gap:?} of {ttl:?}"
        );
    });
}

#[test]
fn a_lease_ends_for_good_at_its_earliest_limit_whether_or_not_anyone_looks() {
    let keyspace = keyspace("");
    for_each_seed(3_000, |mut rng| {
        let options = any_spec(&mut rng, &keyspace);
        let (ttl, grace) = (options.lock.ttl, options.grace());
        let granted = Time::ZERO + DAY + up_to(&mut rng, DAY);
        let (mut now, mut touched, mut expiry) = (granted, granted, granted + ttl);
        let mut deadline = Deadline::new(&options, now, expiry);
        let mut lost: Option<LossReason> = None;

        for _ in 0..40 {
            let limits = [
                (expiry - grace, Expired),
                (
                    granted + options.limits().max_hold.unwrap_or(Duration::MAX),
                    MaxHold,
                ),
                (
                    touched + options.limits().idle_timeout.unwrap_or(Duration::MAX),
                    Idle,
                ),
            ];
            let (ends, reason) = limits.into_iter().min_by_key(|limit| limit.0).unwrap();
            now = now.max(match rng.u8(..30) {
                0 => ends,
                1 => ends - Duration::from_nanos(1),
                _ => now + up_to(&mut rng, ttl / 5),
            });
            lost = lost.or((now >= ends).then_some(reason));

            match rng.u8(..60) {
                0 => {
                    let reason = rng.pick(&[Released, Shutdown]);
                    deadline.lose(now, reason);
                    lost = lost.or(Some(reason));
                }
                1 => {
                    deadline.lose_at_once(now, Vanished);
                    lost = lost.or(Some(Vanished));
                    expiry = expiry.min(now);
                }
                2..25 => {
                    // Confirmations come in any order.
                    let confirmed = now + up_to(&mut rng, ttl);
                    deadline.extend(now, confirmed);
                    if lost.is_none() {
                        expiry = expiry.max(confirmed);
                    }
                }
                25..40 => {
                    deadline.touch(now);
                    touched = now;
                }
                _ => {
                    let left = lost.map_or(ends.since(now), |_| Duration::ZERO);
                    assert_eq!(deadline.remaining(now), left);
                }
            }

            // Asking a copy leaves the lease itself unaware of the time.
            let loss = deadline.clone().loss(now);
            assert_eq!(loss.map(|loss| loss.reason), lost);
            if let Some(loss) = loss {
                assert!(loss.stop_by <= expiry, "the work may outlast the key");
                assert!(loss.stop_by <= now + grace / 2);
            }
            if deadline.known_loss().is_some() {
                let stale_clock = deadline.clone().loss(granted);
                assert_eq!(stale_clock, loss, "a thread that read the clock earlier");
            }
        }
    });
}
