"""The import directions of docs/architecture.md."""

import ast
import re

from tests.support import ROOT

PACKAGE = ROOT / "src/shrinkpack"
OPEN_TO_ALL = {"digests", "errors", "fields", "text", "version"}


def allowed():
    rows = re.findall(r"(?m)^\| (`.*?) \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text().split("##")[0])
    table = {}
    for parts, targets in rows:
        names = set(re.findall(r"`(\w+)/?`", parts))
        table |= dict.fromkeys(names, names | set(re.findall(r"`(\w+)`", targets)))
    return table


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_one_way():
    table, wrong = allowed(), []
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if not part.startswith("__"):
            used = {name.split(".")[1] for name in imported_by(path) if name.startswith("shrinkpack.")}
            wrong += [(str(path), name) for name in used - OPEN_TO_ALL - table.get(part, set())]
    assert len(table) == 13 and not wrong
