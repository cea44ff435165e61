"""Breaks the engine or the Lua scripts in one small way at a time, and sees whether a test notices.

It fails if a mutant survives that scripts/mutants/SUBJECT-survivors.txt does not explain, or if that
file explains one that is killed or gone.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Protocol, TypeVar

import engine
import lua
from mutant import Mutant, named
from survivors import explained
from tree import WORK, Suite, Tree

SURVIVED, UNVIABLE = "survived", "does not compile"
# A suite has hung if it takes this many times as long as without a mutant, and a few seconds more.
PATIENCE, SPARE_SECONDS = 3, 5
# A mutant can make a loop allocate without end.
MAX_BYTES = 6 << 30


class Subject(Protocol):
    SOURCES: Path

    def mutants(self) -> Iterator[Mutant]: ...
    def suites(self, mutant: Mutant) -> list[Suite]: ...
    def trees(self, count: int) -> list[Tree]: ...
    def build(self, tree: Tree) -> None: ...


T = TypeVar("T")
R = TypeVar("R")
SUBJECTS: dict[str, Subject] = {"engine": engine, "lua": lua}


def on_trees(trees: list[Tree], work: Callable[[Tree, T], R], items: list[T]) -> Iterator[R]:
    """Works on as many items at a time as there are trees."""
    free: SimpleQueue[Tree] = SimpleQueue()
    for tree in trees:
        free.put(tree)

    def on_a_free_tree(item: T) -> R:
        tree = free.get()
        try:
            return work(tree, item)
        finally:
            free.put(tree)

    with ThreadPoolExecutor(len(trees)) as pool:
        yield from pool.map(on_a_free_tree, items)


def time_limit(tree: Tree, suite: Suite) -> float:
    started = time.monotonic()
    if failure := tree.first_failure(suite, 600):
        raise SystemExit(f"mutate: this fails with no mutant: {failure}")
    seconds = time.monotonic() - started
    print(f"{seconds:.1f} s with no mutant: {suite}", flush=True)
    return seconds * PATIENCE + SPARE_SECONDS


def try_each(subject: Subject, mutants: list[Mutant], jobs: int) -> Iterator[str]:
    """Gives each mutant's verdict."""
    trees = subject.trees(jobs)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    suites = list(dict.fromkeys(suite for mutant in mutants for suite in subject.suites(mutant)))
    limits = dict(zip(suites, on_trees(trees, time_limit, suites), strict=True))

    def verdict(tree: Tree, mutant: Mutant) -> str:
        tree.write(subject.SOURCES / mutant.file, mutant.text().encode())
        try:
            subject.build(tree)
            failures = (tree.first_failure(suite, limits[suite]) for suite in subject.suites(mutant))
            return next((f"killed by {failure}" for failure in failures if failure), SURVIVED)
        except subprocess.CalledProcessError as failed:
            if "could not compile" not in failed.stderr or "signal:" in failed.stderr:
                raise
            return UNVIABLE
        finally:
            tree.write(subject.SOURCES / mutant.file, mutant.source.encode())

    return on_trees(trees, verdict, mutants)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/mutate", description=__doc__)
    parser.add_argument("subject", choices=SUBJECTS)
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="try the mutants with such names")
    parser.add_argument(
        "--resume", action="store_true", help="take the verdicts of earlier runs, except on unexplained survivors"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), metavar="N", help="default: one for each core")
    options = parser.parse_args()

    subject, known = SUBJECTS[options.subject], explained(options.subject)
    known = set(filter(options.only.search, known))
    mutants = {name: mutant for name, mutant in named(subject.mutants()) if options.only.search(name)}
    if not mutants:
        parser.error("no mutant has such a name")
    record = WORK / f"{options.subject}.json"
    verdicts: dict[str, str] = json.loads(record.read_text()) if record.exists() else {}
    settled = {name for name, it in verdicts.items() if options.resume and (it != SURVIVED or name in known)}
    names = [name for name in mutants if name not in settled]
    found = try_each(subject, [mutants[name] for name in names], options.jobs)
    for count, (name, verdict) in enumerate(zip(names, found, strict=True), 1):
        print(f"[{count}/{len(names)}] {name}\n    {verdict}", flush=True)
        verdicts[name] = verdict
        record.write_text(json.dumps(verdicts, indent=0, ensure_ascii=False))

    survivors = {name for name in mutants if verdicts[name] == SURVIVED}
    for name in sorted(survivors - known):
        print(f"It survives with no explanation: {name}")
    for name in sorted(known - survivors):
        print(f"It is explained, but is no survivor: {name}")
    counts = Counter(verdicts[name].partition(" by ")[0] for name in mutants)
    print(f"{len(mutants)} mutants:", ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return int(survivors != known)


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except subprocess.CalledProcessError as failed:
        raise SystemExit(f"{failed.stderr or ''}mutate: {failed}") from None
