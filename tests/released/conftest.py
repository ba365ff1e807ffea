import gc

import pytest

from tests.released import stored


@pytest.fixture
def project(tmp_path, monkeypatch, release):
    """The working directory is a copy of what the release stored."""
    monkeypatch.chdir(stored.copy(release, tmp_path))


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Searching the libraries' own objects for garbage, again and again, would take a tenth of these tests' time."""
    gc.freeze()
    yield
    gc.unfreeze()
