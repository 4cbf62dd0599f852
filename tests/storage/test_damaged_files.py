"""Damage anywhere in a saved fit is refused, or harmless. HDF5 never hangs or crashes on it."""

import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import simulated

import bayesreg as br

FILES = Path(__file__).parents[1] / "files"


def with_zeros(content, start, length=512):
    return content[:start] + bytes(len(content[start : start + length])) + content[start + length :]


def test_a_new_file_is_refused_before_hdf5_sees_it(tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    br.linear("y ~ x + g", simulated.table(n=60)).fit("exact", draws=50).save(path)
    whole = path.read_bytes()
    monkeypatch.setattr(h5py, "File", lambda *_, **__: pytest.fail("HDF5 was given the file"))
    damaged = [with_zeros(whole, start) for start in range(0, len(whole) - 1024, 512)]
    flipped = [
        whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :] for k in (8, 2056, len(whole) - 1)
    ]
    for content in {*damaged, *flipped, whole[:-1]} - {whole}:
        path.write_bytes(content)
        with pytest.raises(br.BayesRegError, match="do not match their checksum"):
            br.load(path)


# In a process of its own, since nothing but a signal ends a loop inside HDF5.
LOAD_EACH = """
import pathlib, sys, bayesreg as br
original, refused = br.load(sys.argv[1]).draws(), 0
for path in sorted(pathlib.Path().glob("*.nc")):
    print(path, file=sys.stderr)
    try:
        assert br.load(path).draws().equals(original)
    except br.BayesRegError:
        refused += 1
print(refused)
"""


@pytest.mark.parametrize(
    ("name", "everywhere"),
    [
        ("released/4ea22c2/logit.nc", False),
        pytest.param("released/4ea22c2/correlated-groups.nc", True, marks=pytest.mark.slow),
        pytest.param("version1-linear.nc", True, marks=pytest.mark.slow),
    ],
)
def test_a_file_from_before_the_checksum_does_not_hang(name, everywhere, tmp_path):
    whole = (FILES / name).read_bytes()
    heap = whole.index(b"GCOL")
    starts = range(0, len(whole), 512) if everywhere else range(heap + 16, heap + 4096, 512)
    for start in starts:
        (tmp_path / f"{start}.nc").write_bytes(with_zeros(whole, start))
    command = [sys.executable, "-c", LOAD_EACH, FILES / name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 0
