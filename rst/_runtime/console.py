"""Printing β and ε wherever the output goes."""

import io
import sys


def use_utf8_output() -> None:
    """Write redirected output as UTF-8. Windows would use a code page without Greek letters, and Python would raise."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")
