"""The mutants that are known to survive, each under the reason why that is in order."""

from pathlib import Path


def explained(subject: str) -> set[str]:
    """The file has paragraphs. Each is a reason, in lines that start with `#`, and then mutants' names."""
    names = set()
    for paragraph in (Path(__file__).parent / f"{subject}-survivors.txt").read_text().split("\n\n"):
        if not paragraph.startswith("#"):
            raise SystemExit(f"mutate: these survivors have no reason:\n{paragraph}")
        names |= {line for line in paragraph.splitlines() if not line.startswith("#")}
    return names
