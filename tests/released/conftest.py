import pytest

from tests.released import stored


@pytest.fixture
def project(tmp_path, monkeypatch, release):
    """The working directory is a copy of what the release stored."""
    monkeypatch.chdir(stored.copy(release, tmp_path))
