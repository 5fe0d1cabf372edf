"""Finds the encoding of a text file and reads its lines."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from flexure.core import InputError
from flexure.tasks.cells import MAX_CHARACTERS

MAX_LINE = 5 * MAX_CHARACTERS

# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# A Mac apostrophe, which cp1252 would read as a capital Õ inside a lower-case word.
_MAC_APOSTROPHE = re.compile(rb"[a-z]\xd5[a-z]")
# Western languages never put this many accented letters in a row; other scripts always do.
_OTHER_SCRIPT = re.compile(rb"[\x81-\x84\x86-\x90\xa1-\xff]{5}")


@dataclass(frozen=True)
class TextFile:
    """A file that is known to decode. `notes` say so if the encoding was a guess."""

    path: Path
    encoding: str
    notes: tuple[str, ...] = ()

    def lines(self) -> Iterator[str]:
        """Each line, ending in a line feed whichever system saved it."""
        with self.path.open(encoding=self.encoding) as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    cause = f"longer than the limit of {MAX_LINE:,} characters"
                    raise InputError(f"{self.path}, line {number}: {cause}")
                if "\0" in line:
                    cause = "holds a NUL character, so the file is damaged or is not text"
                    raise InputError(f"{self.path}, line {number}: {cause}")
                # Files that were joined end to end have a byte-order mark on later lines too.
                yield line.lstrip("\ufeff")

    def text(self) -> str:
        return self.path.read_text(self.encoding).lstrip("\ufeff")


def open_text(path: Path, named: str | None) -> TextFile:
    """Trusts `named` or a byte-order mark; else tries strict UTF-8, then a Western code page."""
    encoding = _known(named) if named else _evident(path)
    fault = _first_fault(path, encoding or "utf-8")
    if fault is None:
        return TextFile(path, encoding or "utf-8")
    line, only_ascii, around = fault
    # Sound UTF-8 before the fault means damage, and a fallback would garble the sound part.
    if not encoding and only_ascii and not _OTHER_SCRIPT.search(around):
        fallback = "mac_roman" if _MAC_APOSTROPHE.search(around) else "cp1252"
        if _first_fault(path, fallback) is None:
            example = re.findall(r"\S{0,20}[^\x00-\x7f]\S{0,20}", around.decode(fallback))[0]
            note = f"not UTF-8, so read as {fallback} (line {line} has {example!r}; --encoding)"
            return TextFile(path, fallback, (note,))
    raise InputError(
        f"{path}, line {line}: not valid {encoding or 'UTF-8'}; "
        "save the file as UTF-8, or name its encoding with --encoding"
    )


def _known(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"--encoding {encoding!r} is not a known text encoding") from None
    return encoding


def _evident(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(4096)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 > 10 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    if len(re.findall(rb"[\x00-\x08\x0e-\x1a]", start)) > max(1, len(start) / 50):
        raise InputError(
            f"{path} is not a text file; Flexure reads .csv, .tsv, .json, .jsonl, .txt, .xlsx, "
            ".parquet and .arrow"
        )
    return None


def _first_fault(path: Path, encoding: str) -> tuple[int, bool, bytes] | None:
    """The line that does not decode, whether only ASCII precedes it, and the bytes from there."""
    decoder = codecs.getincrementaldecoder(encoding)()
    line, only_ascii = 1, True
    with path.open("rb") as file:
        while True:
            chunk = file.read(1 << 20)
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                before = error.object[: error.start]
                around = error.object[max(0, error.start - 20) :]
                return line + before.count(b"\n"), only_ascii and before.isascii(), around
            except UnicodeError:  # UTF-16 without its byte-order mark
                return line, False, b""
            if not chunk:
                return None
            line += text.count("\n")
            only_ascii = only_ascii and text.isascii()
