import pytest

from support.webhook import SECRET, Receiver


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("HOOK_SIGNER", SECRET)
    receiver = Receiver()
    yield receiver
    receiver.close()
