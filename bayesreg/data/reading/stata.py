"""Parse a Stata file with pandas."""

from __future__ import annotations

import io
import re
from typing import Any

from bayesreg.base.errors import BayesRegError
from bayesreg.data.reading.options import Options
from bayesreg.data.reading.variables import DAY, Clock, Stored, Variable, to_parse

_TAG = b"<stata_dta>"
# Before Stata 13 a file starts with its format's number, its byte order and a 1.
MAGIC = _TAG + rb"|[\x66-\x73][\0-\x02]\x01"
_FIRST_IN_UTF_8 = 118
# The codes of the labels of ".", and of ".a" to ".z".
_FIRST_MISSING_CODE = 2_147_483_621


class _WholeReads(io.BytesIO):
    """A stream that refuses to return a part of a field, which pandas would take for all of it."""

    def read(self, size: int | None = -1) -> bytes:
        """The next ``size`` bytes, or none at the very end."""
        content = super().read(size)
        if size and 0 < len(content) < size:
            raise EOFError("the file ends within a field")
        return content


def _clock(display_format: str) -> Clock | None:
    """The clock of a daily date or a time.

    Years, and counts of weeks, months and quarters, stay the numbers that Stata's own regressions
    use. So does %tC, whose leap seconds pandas cannot hold.
    """
    if re.match("%-?t?d", display_format):
        return Clock(DAY, "1960-01-01")
    return Clock(0.001, "1960-01-01") if re.match("%-?tc", display_format) else None


def parse(content: bytes, options: Options) -> Stored:
    """The variables of a .dta file. The missing values "." and ".a" to ".z" are NaN."""
    from pandas.io.stata import StataReader

    # The value labels come last, and pandas would take their absence for the end of them.
    if content.startswith(_TAG) and b"</stata_dta>" not in content[-1024:]:
        raise BayesRegError("It is a Stata file that is cut short. Copy or download it again.")
    reader: Any
    # pandas would make 70 levels of an age with one labelled value, and refuse a repeated label.
    with StataReader(
        _WholeReads(content), convert_dates=False, convert_categoricals=False
    ) as reader:
        labels = reader.variable_labels()
        # pandas has no public way to a variable's format, or to the name of its set of labels.
        formats = dict(zip(labels, reader._fmtlist, strict=True))
        set_names = dict(zip(labels, reader._lbllist, strict=True))
        undecoded = reader._format_version < _FIRST_IN_UTF_8
        if not undecoded:
            options.refuse(["encoding"], "a file of Stata 14 or later, which is always UTF-8")
        frame = reader.read(columns=to_parse(list(labels), options))
        label_sets = {
            name: {int(code): text for code, text in each.items() if code < _FIRST_MISSING_CODE}
            for name, each in reader.value_labels().items()
        }
    variables = []
    for name, values in frame.items():
        if values.dtype.kind in "if":
            codes = label_sets.get(set_names[name], {})
            variables.append(Variable(name, values, labels[name], codes, (), _clock(formats[name])))
        else:
            variables.append(Variable(name, values.astype("str"), labels[name], missing=[("", "")]))
    return Stored(variables, undecoded)
