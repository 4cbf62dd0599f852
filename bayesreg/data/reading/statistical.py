"""Read the data files of Stata, SPSS, SAS and R.

A library parses each format, and its module turns the result into `Variable` records: the
values as stored, and what the file says of them. `variables` then applies one set of rules to the
missing codes, value labels and dates of all formats.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data.reading import r_data, sas_spss, stata
from bayesreg.data.reading.options import Options
from bayesreg.data.reading.variables import Stored, as_frame

_FOR_ALL = ("columns", "value_labels", "text", "numbers", "na_values")


class Format(NamedTuple):
    """A kind of file: its ``name`` in messages, how it starts, and its further ``options``."""

    name: str
    suffixes: tuple[str, ...]
    magic: bytes
    parse: Callable[[bytes, Options], Stored]
    options: tuple[str, ...]

    def read(self, content: bytes, options: Options) -> pd.DataFrame:
        """The table in a file of this format."""
        options.refuse(vars(options).keys() - {*_FOR_ALL, *self.options}, self.name)
        try:
            stored = self.parse(content, options)
        except BayesRegError:
            raise
        except Exception as error:  # The parsers pass on whatever damage makes them raise.
            raise BayesRegError(
                f"It starts as {self.name} does, but is cut short, damaged or of a kind that is "
                f"not supported ({error!r:.200}). Copy it again, or save just the table again."
            ) from error
        return as_frame(stored, options)


FORMATS = (
    Format("a Stata file", (".dta",), stata.MAGIC, stata.parse, ("encoding",)),
    Format(
        "an SPSS file",
        (".sav", ".zsav"),
        rb"\$FL[23].{60}([\x02\x03]\0\0\0|\0\0\0[\x02\x03])",
        sas_spss.parse_sav,
        ("encoding", "keep_values"),
    ),
    Format("an SPSS portable file", (".por",), rb".{456,470}SPSSPORT", sas_spss.parse_por, ()),
    Format(
        "a SAS file",
        (".sas7bdat",),
        rb"\0{12}\xc2\xea\x81\x60",
        sas_spss.parse_sas7bdat,
        ("encoding", "catalog"),
    ),
    Format(
        "a SAS transport file",
        (".xpt",),
        rb"HEADER RECORD\*{7}LIB",
        sas_spss.parse_xpt,
        ("encoding", "catalog", "sheet"),
    ),
    Format(
        "an R data file",
        (".rds", ".rda", ".rdata"),
        r_data.MAGIC,
        r_data.parse,
        ("encoding", "keep_values", "sheet"),
    ),
)
SUFFIXES = [suffix for each in FORMATS for suffix in each.suffixes]


def format_of(content: bytes) -> Format | None:
    """The statistical format that a file's first bytes show, if any."""
    return next((each for each in FORMATS if re.match(each.magic, content, re.DOTALL)), None)
