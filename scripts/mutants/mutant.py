"""One change to one source file."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Mutant:
    """Replaces `source[start:end]`. The file's path starts at the sources' directory."""

    file: str
    function: str
    source: str
    start: int
    end: int
    replacement: str

    def text(self) -> str:
        return self.source[: self.start] + self.replacement + self.source[self.end :]

    def name(self) -> str:
        """Shows the change in its line. It has no line number, so that it outlives other edits."""
        before = self.source[: self.start].rpartition("\n")[2]
        after = self.source[self.end :].partition("\n")[0]
        old, new = (
            textwrap.shorten(text, 60, placeholder=" …")
            for text in (self.source[self.start : self.end], self.replacement)
        )
        change = f"{self.file} {self.function}: {before}«{old} → {new}»{after}"
        return re.sub(r"\s+", " ", change)


def named(mutants: Iterable[Mutant]) -> Iterator[tuple[str, Mutant]]:
    """Numbers those that would have the same name."""
    seen: Counter[str] = Counter()
    for mutant in mutants:
        name = mutant.name()
        seen[name] += 1
        yield name + (f" ({seen[name]})" if seen[name] > 1 else ""), mutant
