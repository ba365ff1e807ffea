import socket

import pytest

from rst._runtime import tracking
from rst.errors import RstError
from tests.offline_wandb import offline_runs


@pytest.fixture
def key_without_a_network(monkeypatch):
    """W&B's address is a port of this test's that refuses connections."""
    import wandb

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_INIT_TIMEOUT", "0.5")
        monkeypatch.setattr(tracking, "_PATIENCE_SECONDS", 0.5)
        wandb.teardown()
        yield
        wandb.teardown()


@pytest.mark.slow
def test_auto_goes_offline_without_a_network_and_online_refuses(tmp_path, key_without_a_network, capsys):
    with tracking.wandb_run(tmp_path, id="abc") as run:
        run.log({"loss": 1})
    assert "so this run logs offline" in capsys.readouterr().err
    (stored,) = offline_runs(tmp_path)
    assert stored.history[0]["loss"] == 1
    # Or `wandb sync` would replace an earlier part of the run with this one.
    assert stored.run.resume
    with pytest.raises(RstError, match=r"logger\.mode=offline"), tracking.wandb_run(tmp_path, mode="online"):
        pass
