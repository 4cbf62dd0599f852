"""Released names, arguments and flags stay. Additions pass; removals and moves fail."""

import json
from pathlib import Path

import pytest
import released

FOLDERS = sorted((Path(__file__).parents[1] / "files" / "released").iterdir())
OPEN_ENDED = ("VAR_POSITIONAL", "VAR_KEYWORD")


def breaks(old, new):
    """The ways in which a call of the ``old`` parameters could fail or differ on the ``new``."""
    found, now = [], {name: (k, kind, default) for k, (name, kind, default) in enumerate(new)}
    for k, (name, kind, default) in enumerate(old):
        if name not in now:
            found.append(f"{name} is gone")
            continue
        place, kind_now, default_now = now[name]
        if kind_now not in (kind, "POSITIONAL_OR_KEYWORD"):
            found.append(f"{name} is now {kind_now}")
        elif kind.startswith("POSITIONAL") and place != k:
            found.append(f"{name} has moved")
        if default is not None and default_now != default:
            found.append(f"{name} has another default")
    added = [p for p in new if p[0] not in {name for name, _, _ in old}]
    return found + [f"{n} is required" for n, k, d in added if d is None and k not in OPEN_ENDED]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_released_surface_stands(folder):
    old, new = json.loads((folder / "surface.json").read_text()), released.surface()
    assert [name for name in old if name not in new] == []
    changes = {name: breaks(was, new[name] or []) for name, was in old.items() if was}
    assert {name: found for name, found in changes.items() if found} == {}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b=1, d=3, *, e=4, c=2: 0, []),
        (lambda a, b=1: 0, ["c is gone"]),
        (lambda a, d=3, b=1, *, c=2: 0, ["b has moved"]),
        (lambda a, *, b=1, c=2: 0, ["b is now KEYWORD_ONLY"]),
        (lambda a, b=5, *, c=2: 0, ["b has another default"]),
        (lambda a, b=1, *, c=2, d: 0, ["d is required"]),
    ],
)
def test_each_kind_of_break_is_seen(function, expected):
    old = released._signature(lambda a, b=1, *, c=2: 0)
    assert breaks(old, released._signature(function)) == expected
