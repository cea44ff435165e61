//! Rewrites the scripts' fixed times to hours, so that a slow machine cannot outlast them.

use std::collections::HashMap;

use redis::{Arg, Cmd};

use super::model::{KEPT_TURN, LONGEST_LEASE, Stretch};

pub(super) const MINUTE_MS: u64 = 60 * 1000;
pub(super) const HOUR_MS: u64 = 60 * MINUTE_MS;
pub(super) const STRETCH: Stretch = Stretch {
    longest_lease: 6 * HOUR_MS,
    kept_turn: 40 * MINUTE_MS,
};

/// The same `EVAL` with the times of [`STRETCH`], by its hash if it has been sent before.
pub(super) fn stretched(command: &Cmd, cached: &mut HashMap<Vec<u8>, String>) -> Cmd {
    let mut args = command.args_iter().skip(1).map(|arg| match arg {
        Arg::Simple(bytes) => bytes,
        _ => unreachable!("a script has no cursor"),
    });
    let (original, mut stretched) = (args.next().unwrap(), Cmd::new());
    match cached.get(original) {
        Some(hash) => _ = stretched.arg(("EVALSHA", hash)),
        None => {
            let source = stretch(str::from_utf8(original).unwrap().to_owned());
            let hash = redis::Script::new(&source).get_hash().to_owned();
            cached.insert(original.to_vec(), hash);
            stretched.arg(("EVAL", source));
        }
    }
    args.fold(&mut stretched, Cmd::arg);
    stretched
}

fn stretch(mut source: String) -> String {
    for (name, own, longer) in [
        ("MAX_LEASE_MS", LONGEST_LEASE, STRETCH.longest_lease),
        ("KEEP_TURN_MS", KEPT_TURN, STRETCH.kept_turn),
    ] {
        let own = format!("{name} = {own}");
        assert_eq!(source.contains(name), source.contains(&own));
        source = source.replace(&own, &format!("{name} = {longer}"));
    }
    source
}
