"""Turn a file's bytes into text."""

from __future__ import annotations

import math
import re

from charset_normalizer import from_bytes

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def decode(content: bytes, encoding: str | None = None) -> str:
    """Decode as asked, or as whichever of the UTF encodings and Windows-1252 fits."""
    try:
        text = content.decode(encoding) if encoding else _detected(content)
    except LookupError:
        raise BayesRegError(
            f"Unknown encoding {encoding!r}; expected a codec name such as 'utf-8' or 'cp1252'."
        ) from None
    except UnicodeError as error:
        raise BayesRegError(f"It is not {encoding} text ({error}). Check encoding=.") from None
    if re.search(r"[\x01-\x08]", text[:4096]):
        raise BayesRegError("It holds binary data. If it is text, pass its encoding=.")
    # DOS programs end a file with Ctrl-Z.
    return text.removeprefix("\ufeff").removesuffix("\x1a")


def _detected(content: bytes) -> str:
    # The library scores prose, and would take valid UTF-8 such as "m²;°C" for something else. So
    # it rejects nothing for its score, and gets a sample only if zero bytes allow bare UTF-16.
    bare = ["utf_16_le", "utf_16_be"] if b"\0" in content[:64].rstrip(b"\0") else []
    match = from_bytes(
        content,
        steps=1,
        chunk_size=512 if bare else 1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS + bare,
        preemptive_behaviour=False,
    ).best()
    western = match is not None and match.encoding == "cp1252"
    # Other scripts come out of Windows-1252 as long runs of accented letters.
    if match is None or (western and re.search(r"[^\x00-\x7f]{4}", str(match))):
        raise BayesRegError(
            "It is neither UTF-8 nor Western Windows text. Pass its encoding=, such as 'cp1251' "
            "or 'shift_jis'. If it is not text at all, save the table as CSV, xlsx or Parquet."
        )
    if western:
        start = max(0, next(re.finditer(r"[^\x00-\x7f]", str(match))).start() - 20)
        words = re.findall(r"\w{0,20}[^\x00-\x7f]\w{0,20}", str(match)[start : start + 10_000])
        warn(
            f"The file is not UTF-8, so it was read as Windows-1252, which gives "
            f"{listing(list(dict.fromkeys(words))[:4])}. Pass encoding='cp1252' to confirm that, "
            f"or another, such as 'cp1250', if those are misspelt.",
            DataWarning,
        )
    return str(match)
