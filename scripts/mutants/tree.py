"""Builds and runs tests in a copy of the working tree."""

import json
import math
import os
import re
import resource
import signal
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from mutant import ROOT

WORK = ROOT / "target/mutants"
# A suite that only waits gets this much longer, so that a busy machine does not pass for a hang.
WAITING = 20


@dataclass(frozen=True)
class Suite:
    """The tests of one cargo target that these arguments pick, on the first few seeds or their own."""

    target: str
    arguments: str = ""
    seeds: int | None = None
    threads: int = 1

    def __str__(self) -> str:
        return f"{self.target} {self.arguments}".strip()


class Tree:
    """A copy that keeps its build for the next run."""

    def __init__(self, name: str, edits: dict[str, str]) -> None:
        """Copies the working tree, with the text that `edits` has for some files."""
        self.path = WORK / name
        self.executables: dict[str, str] = {}
        self.settings = {
            "CARGO_TARGET_DIR": str(self.path / "target"),
            "CARGO_PROFILE_DEV_DEBUG": "false",
            "RUST_BACKTRACE": "0",
        }
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for file in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
            if (ROOT / file).is_file():
                self.write(file, edits[file].encode() if file in edits else (ROOT / file).read_bytes())

    def write(self, name: str | Path, content: bytes) -> None:
        """Leaves an unchanged file alone, so that cargo does too."""
        file = self.path / name
        if not file.exists() or file.read_bytes() != content:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)

    def build(self, arguments: list[str]) -> None:
        """Raises `CalledProcessError` if it does not compile."""
        built = subprocess.run(
            ["cargo", "test", "--no-run", "--message-format=json-render-diagnostics", *arguments],
            cwd=self.path,
            env=os.environ | self.settings,
            capture_output=True,
            text=True,
            check=True,
        )
        for message in map(json.loads, built.stdout.splitlines()):
            if message.get("executable") and message["profile"]["test"]:
                target = message["target"]
                name = "lib" if target["kind"] == ["lib"] else target["name"]
                self.executables[name] = message["executable"]

    def first_failure(self, suite: Suite, seconds: float) -> str | None:
        """Runs the suite until a test fails, or for `seconds` of CPU time, and says what went wrong."""
        settings = os.environ | self.settings | {"RUST_TEST_THREADS": str(suite.threads)}
        if suite.seeds:
            settings["LEASEHOLD_SEEDS"] = f"0..{suite.seeds}"
        with (
            # A killed test takes its servers with it, but leaves their directories.
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
            subprocess.Popen(
                [self.executables[suite.target], *suite.arguments.split()],
                cwd=self.path,
                env=settings | {"TMPDIR": scratch},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                errors="replace",
            ) as tests,
        ):
            resource.prlimit(tests.pid, resource.RLIMIT_CPU, (math.ceil(seconds),) * 2)
            alarm = threading.Timer(seconds * WAITING, tests.kill)
            alarm.start()
            try:
                for line in tests.stdout or ():
                    if line.startswith("running 0 tests"):
                        return f"{suite}, which has no tests"
                    if failed := re.fullmatch(r"test (\S+) \.\.\. FAILED\n", line):
                        return f"{suite.target} {failed[1]}"
                status = tests.wait()
            finally:
                alarm.cancel()
                tests.kill()
        return f"{suite}, which {'hung' if status == -signal.SIGKILL else 'crashed'}" if status else None
