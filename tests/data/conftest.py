import ast
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def jobs(monkeypatch):
    """Threads that stand in for the processes of a sweep.

    NumPy reads an array's header with `ast.parse`, which can raise a SystemError in Python 3.11 if two threads are in
    it at once (CPython's gh-106905). Processes share no parser, so the threads take turns there, and only there.
    """
    parse, turn = ast.parse, threading.RLock()

    def parse_in_turn(*arguments, **options):
        with turn:
            return parse(*arguments, **options)

    monkeypatch.setattr(ast, "parse", parse_in_turn)
    with ThreadPoolExecutor(4) as threads:
        yield threads
