"""The mutants that cargo-mutants makes of the engine, and the tests that should kill them."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mutant import ROOT, Mutant
from tree import Suite, Tree

SOURCES = Path("src/engine")

# Each mutant needs a build, so the crate is cut down to what the suites use.
ENGINE_ALONE = """#![allow(warnings)]
mod engine; mod error; mod protocol; mod reply; mod time; mod memory { pub mod store; }
use {error::*, reply::*};
"""
OTHER_TESTS = (
    "src/engine/tests/search/mod.rs",
    "src/memory/store/tests/mod.rs",
    "src/protocol/tests/quorum_scripts.rs",
    "src/protocol/tests/scripts.rs",
)

CASES = Suite("lib", "engine::tests::cases engine::tests::deadline")
SINGLE = Suite("lib", "engine::tests::single", seeds=20)
QUORUM = Suite("lib", "engine::tests::quorum", seeds=10)


def mutants() -> Iterator[Mutant]:
    listing = ["cargo", "mutants", "--list", "--json", f"--file={SOURCES}/**/*.rs"]
    for found in json.loads(subprocess.check_output(listing, cwd=ROOT)):
        source = (ROOT / found["file"]).read_text()
        start, end = (offset(source, found["span"][side]) for side in ("start", "end"))
        function = found["function"]["function_name"] if found["function"] else "const"
        file = str(Path(found["file"]).relative_to(SOURCES))
        yield Mutant(file, function.rpartition("::")[2], source, start, end, found["replacement"])


def offset(source: str, place: dict[str, Any]) -> int:
    return sum(map(len, source.splitlines(keepends=True)[: place["line"] - 1])) + int(place["column"]) - 1


def suites(mutant: Mutant) -> list[Suite]:
    return [CASES, QUORUM] if mutant.file.startswith("quorum/") else [CASES, SINGLE, QUORUM]


def trees(count: int) -> list[Tree]:
    # One of these is the crate itself, which would have cargo build the whole library too.
    manifest = re.sub(r"\[dev-dependencies\](\n.+)+", "", (ROOT / "Cargo.toml").read_text())
    edits = {"Cargo.toml": manifest, "src/lib.rs": ENGINE_ALONE} | dict.fromkeys(OTHER_TESTS, "")
    made = [Tree(f"engine-{index}", edits) for index in range(count)]
    for tree in made:
        build(tree)
    return made


def build(tree: Tree) -> None:
    tree.build(["--lib", "--features=cache,memory", "--config=profile.dev.package.redis.opt-level=1"])
