"""The command-line options that every benchmark has."""

import argparse
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def absolute(text: str) -> Path:
    """Measured processes run in the repository, so a user's relative path must be resolved first."""
    return Path(text).resolve()


def parser_for(doc: str | None, *, repeats: int | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--work",
        type=absolute,
        default=REPOSITORY / "scratch" / "bench",
        help="holds the generated data, the peers' environments and results/NAME.json (default: scratch/bench)",
    )
    if repeats is not None:
        parser.add_argument("--repeats", type=int, default=repeats, help=f"report the median of this many ({repeats})")
    return parser
