"""Parse SAS and SPSS files with pyreadstat.

Its own conversions are left off. It knows only some formats of dates, and wraps a duration at 24
hours.
"""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.reading.options import Options
from bayesreg.data.reading.variables import (
    DAY,
    Clock,
    Stored,
    Variable,
    chosen_table,
    needs_extra,
    to_parse,
)

# The names of the display formats that make a number a date or a time.
_SPSS_CLOCKS = {
    "[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR": Clock(1, "1582-10-14"),
    "[DM]?TIME": Clock(1),
}
_SAS_CLOCKS = {
    "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)|EURDFDT"
    "|NLDATM[A-Z]*": Clock(1, "1960-01-01"),
    "DATE|DAY|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY|QTRR?|YEAR|YYMON|WEEK(DAY|[UVW])"
    "|(WEEK|WORD)DAT[EX]|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(B|E|IS)8601DA"
    "|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|NLDATE[A-Z]*": Clock(DAY, "1960-01-01"),
    "TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(B|E|IS)8601(T[MXZ]|LZ)|NLTIME|NLTIMAP": Clock(1),
}
# Read in this encoding, each character of the text stands for one byte.
_BYTES = "ISO-8859-1"
# A transport file is made of records of 80 bytes. Three describe the library, before its members.
_RECORD = 80
_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB(ER|V8) +HEADER RECORD")
_ROWS = re.compile(rb"HEADER RECORD\*{7}OBS(V8)? +HEADER RECORD")


def _pyreadstat() -> Any:
    """Import pyreadstat, or say how to install it."""
    try:
        import pyreadstat
    except ImportError:
        raise needs_extra("SAS and SPSS", "pyreadstat") from None
    return pyreadstat


def _format_name(display_format: str | None) -> str:
    """A display format without its width and decimals: DATE for DATE9, and $SEX for $SEX8."""
    return (display_format or "").upper().rstrip("0123456789.")


def _variables(
    read: Callable[..., Any],
    content: bytes,
    options: Options,
    clocks: Mapping[str, Clock],
    **keywords: Any,
) -> tuple[list[Variable], Any]:
    """The variables that one of pyreadstat's functions finds in a file, and its metadata."""
    try:
        if options.columns:
            names = read(io.BytesIO(content), metadataonly=True, **keywords)[1].column_names
            keywords["usecols"] = to_parse(names, options)
        frame, about = read(io.BytesIO(content), disable_datetime_conversion=True, **keywords)
    except (UnicodeError, _pyreadstat().ReadstatError) as error:
        if not re.search("codec|encoding|character set", str(error)):
            raise
        raise BayesRegError(
            f"Its text is not in the encoding that it states ({error}). Pass the right one as "
            f"encoding=, such as 'cp1252'."
        ) from None
    if about.number_rows not in (None, len(frame)):
        raise EOFError(f"{len(frame)} of {about.number_rows} rows")
    variables = []
    for name, values in frame.items():
        labels = about.variable_value_labels.get(name, {})
        missing = [(ends["lo"], ends["hi"]) for ends in about.missing_ranges.get(name, ())]
        clock = None
        if about.readstat_variable_types[name] == "string":
            values = values.astype("str")
            if "" not in labels:
                missing.append(("", ""))
        else:
            values = pd.to_numeric(values)
            shown_as = _format_name(about.original_variable_types[name])
            clock = next((clocks[key] for key in clocks if re.fullmatch(key, shown_as)), None)
        label = about.column_names_to_labels[name]
        variables.append(Variable(name, values, label, labels, missing, clock))
    return variables, about


def parse_sav(content: bytes, options: Options) -> Stored:
    """The variables of a .sav or .zsav file, with the values that it declares to be missing."""
    encoding = _BYTES if options.encoding else None
    read = _pyreadstat().read_sav
    found, _ = _variables(
        read, content, options, _SPSS_CLOCKS, encoding=encoding, user_missing=True
    )
    return Stored(found, undecoded=bool(encoding))


def parse_por(content: bytes, options: Options) -> Stored:
    """The variables of an SPSS portable file."""
    return Stored(_variables(_pyreadstat().read_por, content, options, _SPSS_CLOCKS)[0])


def _with_catalog(
    variables: list[Variable], about: Any, path: str | None, encoding: str | None
) -> list[Variable]:
    """The variables with the value labels that the catalog at ``path`` has for their formats."""
    if path is None:
        return variables
    library = _pyreadstat()
    try:
        content = io.BytesIO(Path(os.path.expanduser(path)).read_bytes())
        found = library.read_sas7bcat(content, encoding=encoding)[1].value_labels
    except (OSError, UnicodeError, library.ReadstatError) as error:
        raise BayesRegError(
            f"catalog={path!r} cannot be read ({error}); expected a .sas7bcat file."
        ) from None
    formats = {_format_name(name): labels for name, labels in found.items()}
    labelled = []
    for variable in variables:
        labels = formats.get(_format_name(about.original_variable_types[variable.name]), {})
        if variable.values.dtype.kind == "f":  # A letter is the code of a special missing value.
            labels = {code: text for code, text in labels.items() if not isinstance(code, str)}
        labelled.append(replace(variable, value_labels=labels))
    if not any(variable.value_labels for variable in labelled):
        warn(
            f"No column that was read has one of the formats in catalog=, which are "
            f"{listing(formats) or 'none'}. Check that the two files belong together.",
            DataWarning,
        )
    return labelled


def parse_sas7bdat(content: bytes, options: Options) -> Stored:
    """The variables of a .sas7bdat file. The missing values ".A" to ".Z" and "._" are NaN."""
    encoding = _BYTES if options.encoding else None
    read = _pyreadstat().read_sas7bdat
    found, about = _variables(read, content, options, _SAS_CLOCKS, encoding=encoding)
    return Stored(_with_catalog(found, about, options.catalog, encoding), bool(encoding))


def _records(pattern: re.Pattern[bytes], content: bytes) -> list[int]:
    """The offsets of the records of a transport file that start with ``pattern``."""
    return [found.start() for found in pattern.finditer(content) if not found.start() % _RECORD]


def parse_xpt(content: bytes, options: Options) -> Stored:
    """The variables of one member of a SAS transport file, which states no encoding."""
    read = _pyreadstat().read_xport
    # pyreadstat would take the headers of a second member for more rows of the first.
    starts = _records(_MEMBER, content)
    members = [
        content[: starts[0]] + content[start:end]
        for start, end in zip(starts, [*starts[1:], None], strict=True)
    ]
    headers = [read(io.BytesIO(each), metadataonly=True, encoding=_BYTES)[1] for each in members]
    names = [header.table_name or "" for header in headers]
    if len(set(names)) < len(names):
        raise BayesRegError(f"Its tables {listing(names)} share a name. Export them singly.")
    at = names.index(chosen_table(names, options))
    member = members[at]
    # The format has no count of rows, but only blanks may follow the last whole one.
    rows = member[_records(_ROWS, member)[0] + _RECORD :]
    rest = len(rows) % sum(headers[at].variable_storage_width.values())
    if len(member) % _RECORD or rows[len(rows) - rest :].strip(b" "):
        raise EOFError("the last row is incomplete")
    found, about = _variables(read, member, options, _SAS_CLOCKS, encoding=_BYTES)
    return Stored(_with_catalog(found, about, options.catalog, _BYTES), undecoded=True)
