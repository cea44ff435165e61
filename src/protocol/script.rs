//! Assembles the Lua files into scripts.

use std::sync::LazyLock;

use super::{Kind, Step};

/// Redis has no `require`. This one runs a module on first use, so that a script's quick path does
/// not pay for the modules that it never reaches.
const LOADER: &str = "local modules, loaded = {}, {}
local function require(name)
  loaded[name] = loaded[name] or modules[name]()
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

impl Script {
    pub(super) fn of(kind: Kind, step: Step) -> &'static Self {
        match (kind, step) {
            (Kind::Mutex, Step::Acquire { .. }) => {
                script!(
                    "mutex_acquire",
                    "call",
                    "claim",
                    "owner",
                    "queue",
                    "mutex",
                    "foreign"
                )
            }
            (Kind::Mutex, Step::Renew { .. }) => script!("mutex_renew"),
            (Kind::Mutex, Step::Release { .. }) => {
                script!(
                    "mutex_release",
                    "call",
                    "claim",
                    "owner",
                    "queue",
                    "mutex",
                    "foreign"
                )
            }
        }
    }

    fn assemble(modules: &[(&str, &str)], main: &str) -> Self {
        let mut whole = String::from(if modules.is_empty() { "" } else { LOADER });
        for (name, body) in modules {
            whole += &format!("modules.{name} = function()\n{body}\nend\n");
        }
        whole += main;
        let lines = whole.lines().map(str::trim);
        let code = lines.filter(|line| !line.is_empty() && !line.starts_with("--"));
        let source = code.collect::<Vec<_>>().join("\n");
        let hash = redis::Script::new(&source).get_hash().to_owned();
        Self { source, hash }
    }
}
