"""Turn a file's bytes into text."""

from __future__ import annotations

import codecs
import re

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def decode(content: bytes, encoding: str | None) -> str:
    """Decode as asked, or by the byte-order mark, or as UTF-8, or as Western Windows text."""
    declared = encoding or _evident(content)
    try:
        text = content.decode(declared or "utf-8")
    except LookupError:
        raise BayesRegError(
            f"Unknown encoding {encoding!r}; expected a codec name such as 'utf-8' or 'cp1252'."
        ) from None
    except UnicodeError as error:
        if declared:
            raise BayesRegError(f"It is not {declared} text ({error}). Check encoding=.") from None
        text = _western(content)
    if re.search(r"[\x01-\x08]", text[:4096]):
        raise BayesRegError(
            "It holds binary data; expected CSV, TSV, xlsx or Parquet. If it is text, pass "
            "its encoding=."
        )
    # DOS programs end a file with Ctrl-Z.
    return text.removeprefix("\ufeff").removesuffix("\x1a")


def _evident(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero half of every digit and separator.
    even, odd = content[:4096:2], content[1:4096:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 4 + 4 * others.count(0):
            return encoding
    return None


def _western(content: bytes) -> str:
    """Read as Windows-1252 and say so; no detector tells code pages apart on a few labels."""
    text = content.decode("cp1252", errors="replace")
    # Other scripts come out as long runs of accented letters.
    if "\ufffd" in text or re.search(r"[^\x00-\x7f]{4}", text):
        from charset_normalizer import from_bytes

        guess = from_bytes(content).best()
        hint = f"; it may be encoding={guess.encoding!r}" if guess else ""
        raise BayesRegError(
            f"It is neither UTF-8 nor Western Windows text. Pass its encoding={hint}. If it is "
            f"not text at all, save the table as CSV, xlsx or Parquet."
        )
    start = max(0, next(re.finditer(r"[^\x00-\x7f]", text)).start() - 20)
    words = re.findall(r"\w{0,20}[^\x00-\x7f]\w{0,20}", text[start : start + 10_000])
    warn(
        f"The file is not UTF-8, so it was read as Windows-1252, which gives "
        f"{listing(list(dict.fromkeys(words))[:4])}. Pass encoding='cp1252' to confirm that, or "
        f"another, such as 'cp1250', if those are misspelt.",
        DataWarning,
    )
    return text
