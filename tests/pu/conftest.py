import pytest

from pgitool.tasks.pu.models import load_upsampler


@pytest.fixture(scope="session")
def method():
    return load_upsampler(device="cpu")


@pytest.fixture
def short_epochs(monkeypatch):
    monkeypatch.setattr("pgitool.tasks.pu.sheet_model.STEPS", 2)
    monkeypatch.setattr("pgitool.tasks.pu.sheet_model.BATCH", 2)
    monkeypatch.setattr("pgitool.tasks.pu.train.VALIDATION_BATCHES", 1)
