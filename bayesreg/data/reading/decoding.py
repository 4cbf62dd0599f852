"""Turn a file's bytes into text."""

from __future__ import annotations

import math

from charset_normalizer import from_bytes

from bayesreg.base.errors import BayesRegError, DataWarning, warn


def decode(content: bytes, encoding: str | None = None) -> str:
    """Decode as asked, or as whichever of the UTF encodings and Windows-1252 fits."""
    try:
        text = content.decode(encoding) if encoding else _decode_by_detection(content)
    except LookupError:
        raise BayesRegError(
            f"Unknown encoding {encoding!r}; expected a codec name such as 'utf-8' or 'cp1252'."
        ) from None
    except UnicodeError as error:
        raise BayesRegError(f"It is not {encoding} text ({error}). Check encoding=.") from None
    # DOS programs end a file with Ctrl-Z.
    return text.removeprefix("\ufeff").removesuffix("\x1a")


def _decode_by_detection(content: bytes) -> str:
    """Decode as UTF-8, UTF-16 or UTF-32 if one fits, or else as Windows-1252 with a warning."""
    # The library ranks encodings by how much a sample looks like prose, which a table does not.
    # With a sample of one character and no threshold, it takes the first that decodes every byte.
    match = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise BayesRegError(
            "It is neither UTF-8 nor Western Windows text. Pass its encoding=, such as 'cp1251' "
            "or 'shift_jis'. If it is not text at all, save the table as CSV, xlsx or Parquet."
        )
    if not match.encoding.startswith("utf"):
        warn(
            f"The file is not UTF-8, so it was read as Windows-1252. Pass encoding="
            f"{match.encoding!r} to confirm that, or another, such as 'cp1250' or 'cp1251', if its "
            f"names and labels come out misspelt.",
            DataWarning,
        )
    return str(match)
