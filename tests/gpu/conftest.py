import pytest
import torch

from tests.gpu.pretend import pretend_cuda

_REAL = pytest.param("real", marks=pytest.mark.gpu)


@pytest.fixture
def pretend_gpu():
    with pretend_cuda() as machine:
        yield machine


@pytest.fixture(params=[_REAL])
def real_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["pretend", _REAL])
def any_gpu(request):
    """The test runs on a pretend GPU, and on a real one where there is one."""
    if request.param == "pretend":
        request.getfixturevalue("pretend_gpu")
    elif not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
