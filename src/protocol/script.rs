//! Assembles the Lua files into scripts.

use std::sync::LazyLock;

/// Redis has no `require`. This one runs a module on first use, so that a script's quick path does
/// not pay for the modules that it never reaches. They are the branches of `run`.
const LOADER: &str = "local loaded, run = {}
local function require(name)
  loaded[name] = loaded[name] or run(name)
  return loaded[name]
end
";

/// A script's source and its hash, which are made on first use.
pub(crate) struct Script(pub(super) LazyLock<(String, String)>);

/// The script made of `lua/$main.lua` and the modules that it requires.
macro_rules! script {
    ($main:literal $(, $module:literal)*) => {{
        use $crate::protocol::script::{Script, assemble};
        static SCRIPT: Script = Script(std::sync::LazyLock::new(|| {
            assemble(
                &[$(($module, include_str!(concat!("lua/", $module, ".lua")))),*],
                include_str!(concat!("lua/", $main, ".lua")),
            )
        }));
        &SCRIPT
    }};
}

/// A script that acquires or releases, with the modules of the kinds that it serves.
macro_rules! claim_script {
    ($main:literal, $($module:literal),*) => {
        script!(
            $main, "call", "time", "claim", "owner", "queue", "budget", $($module,)* "turn", "wait",
            "rights", "foreign", "sweep", "aside", "resume", "clock", "tokens", "join"
        )
    };
}

pub(super) use {claim_script, script};

impl Script {
    pub(super) fn source(&self) -> &str {
        &self.0.0
    }

    pub(super) fn hash(&self) -> &str {
        &self.0.1
    }
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

pub(super) fn assemble(modules: &[(&str, &str)], main: &str) -> (String, String) {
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
    (source, hash)
}
