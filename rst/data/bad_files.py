"""Turning the failures of a file's parser, or of the file system, into one line that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rst.errors import RstError


def placeholder_kind(head: bytes) -> str | None:
    """A description, if a file that starts with `head` is what a failed download leaves."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "empty"
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--")):
        return "an HTML page, not data"
    if text.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not data"
    return None


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into one line with the file and the cause."""
    try:
        with path.open("rb") as file:
            placeholder = placeholder_kind(file.read(512))
    except OSError as error:
        raise RstError(f"Cannot read {path}: {error.strerror}.") from error
    if placeholder:
        raise RstError(f"{path} is {placeholder}: download or copy it again.")
    try:
        yield
    except RstError:
        raise
    except MemoryError as error:
        raise RstError(
            f"{path} is damaged or does not fit in memory: copy it again, or split it into parts."
        ) from error
    # Parsers raise nearly anything on damaged input: zlib.error, struct.error, KeyError, SyntaxError and more.
    except Exception as error:
        reason = str(error).partition("\n")[0][:120] or type(error).__name__
        raise RstError(f"{path} is cut off, damaged or not {kind} ({reason}): download or copy it again.") from error


@contextmanager
def file_errors() -> Iterator[None]:
    """Turn an error of the file system into one line."""
    try:
        yield
    except OSError as error:
        raise RstError(f"Cannot use {error.filename or 'the data'}: {error.strerror or error}.") from error
