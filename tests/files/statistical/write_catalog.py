"""Write formats.sas7bcat with ReadStat's C library: `python write_catalog.py libreadstat.so`."""

import ctypes as c
import sys
from pathlib import Path

LABELS = {1: b"Disagree", 2: b"Neutral", 10: b"Agree", 11: b"Unused"}
DOUBLE = 5

library = c.CDLL(sys.argv[1])
library.readstat_writer_init.restype = library.readstat_add_label_set.restype = c.c_void_p
chunks = []


@c.CFUNCTYPE(c.c_ssize_t, c.c_void_p, c.c_size_t, c.c_void_p)
def collect(data, size, context):
    chunks.append(c.string_at(data, size))
    return size


writer = c.c_void_p(library.readstat_writer_init())
library.readstat_set_data_writer(writer, collect)
label_set = c.c_void_p(library.readstat_add_label_set(writer, DOUBLE, b"AGREE"))
for code, label in LABELS.items():
    library.readstat_label_double_value(label_set, c.c_double(code), label)
assert not library.readstat_begin_writing_sas7bcat(writer, None)
assert not library.readstat_end_writing(writer)
Path("formats.sas7bcat").write_bytes(b"".join(chunks))
