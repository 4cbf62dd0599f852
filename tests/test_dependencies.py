"""Whatever the package imports is declared, and the lock file names only the public index."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported():
    for file in (ROOT / "bayesreg").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = set(
        map(
            canonical,
            project["dependencies"] + extras["sklearn"] + extras["dask"] + extras["files"],
        )
    )
    homes, modules = packages_distributions(), set(imported()) - sys.stdlib_module_names
    assert {"numpy", "llvmlite", "sklearn"} < modules
    modules.remove("bayesreg")
    assert [name for name in modules if not declared & set(map(canonical, homes[name]))] == []


def test_the_lock_names_only_the_public_index():
    text = (ROOT / "uv.lock").read_text()
    places = set(re.findall(r'(?:url|registry|path) = "(\w+://[^/]+|[^"]*)', text))
    assert places == {"https://pypi.org", "https://files.pythonhosted.org"}
