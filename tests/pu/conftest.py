import pytest

from pgitool.tasks.pu.models import load_upsampler


@pytest.fixture(scope="session")
def method():
    return load_upsampler(device="cpu")
