//! Assembles the Lua files into scripts.

use std::sync::LazyLock;

use super::{ClaimKind, ClaimOp, QuorumOp};

/// Redis has no `require`. This one runs a module on first use, so that a script's quick path does
/// not pay for the modules that it never reaches. They are the branches of `run`.
const LOADER: &str = "local loaded, run = {}
local function require(name)
  loaded[name] = loaded[name] or run(name)
  return loaded[name]
end
";

#[derive(Debug)]
pub(crate) struct Script {
    pub(super) source: String,
    pub(super) hash: String,
}

/// A script made of `lua/$main.lua` and the modules that it requires.
macro_rules! script {
    ($main:literal $(, $module:literal)*) => {{
        static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
            Script::assemble(
                &[$(($module, include_str!(concat!("lua/", $module, ".lua")))),*],
                include_str!(concat!("lua/", $main, ".lua")),
            )
        });
        &*SCRIPT
    }};
}

/// A script that acquires or releases, with the modules of the kinds that it serves.
macro_rules! claim_script {
    ($main:literal, $($module:literal),*) => {
        script!($main, "call", "claim", "owner", "queue", "foreign", $($module),*)
    };
}

impl Script {
    pub(super) fn of(kind: ClaimKind, step: ClaimOp) -> &'static Self {
        use {ClaimKind::*, ClaimOp::*};

        match (kind, step) {
            (Mutex, Acquire { .. }) => claim_script!("mutex_acquire", "mutex"),
            (Load, Acquire { .. }) => claim_script!("cache_acquire", "mutex", "entry"),
            (_, Linger { .. }) => claim_script!("linger", "mutex", "shared", "redisson"),
            (Mutex | Load, Renew { .. }) => script!("mutex_renew"),
            (Mutex | Load, Release { .. }) => claim_script!("mutex_release", "mutex"),
            (_, Acquire { .. }) => claim_script!("acquire", "shared", "redisson"),
            (_, Renew { .. }) => {
                script!("renew", "call", "owner", "shared", "redisson")
            }
            (_, Release { .. }) => claim_script!("release", "shared", "redisson"),
        }
    }

    pub(super) fn of_motion(motion: QuorumOp) -> &'static Self {
        match motion {
            QuorumOp::Vote { .. } => script!("quorum_vote", "attempt", "call", "foreign", "mutex"),
            QuorumOp::Release => script!("quorum_release", "attempt"),
            _ => script!("quorum_keep", "attempt"),
        }
    }

    pub(super) fn cache_read() -> &'static Self {
        script!("cache_read", "call", "entry")
    }

    pub(super) fn cache_store() -> &'static Self {
        claim_script!("cache_store", "mutex", "entry")
    }

    pub(super) fn cache_put() -> &'static Self {
        script!("cache_put", "call", "owner", "entry")
    }

    pub(super) fn cache_evict() -> &'static Self {
        script!("cache_evict")
    }

    pub(super) fn of_inspection(what: super::Inspect) -> &'static Self {
        match what {
            super::Inspect::Status => script!("inspect_status", "call", "owner", "foreign", "look"),
            super::Inspect::Break { .. } => {
                claim_script!("inspect_break", "look", "mutex", "shared", "redisson")
            }
        }
    }

    pub(super) fn probe() -> &'static Self {
        script!("inspect_probe")
    }

    fn assemble(modules: &[(&str, &str)], main: &str) -> Self {
        let branch = |(name, body): &(_, _)| format!("if name == '{name}' then\n{body}\nend\n");
        let mut whole: String = modules.iter().map(branch).collect();
        if !modules.is_empty() {
            whole = format!("{LOADER}function run(name)\n{whole}end\n");
        }
        whole += main;
        let lines = whole.lines().map(str::trim);
        let code = lines.filter(|line| !line.is_empty() && !line.starts_with("--"));
        let source = code.collect::<Vec<_>>().join("\n");
        let hash = redis::Script::new(&source).get_hash().to_owned();
        Self { source, hash }
    }
}
