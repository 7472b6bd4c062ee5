"""Comparing what a release recorded with what today's code gives."""


def assert_kept(recorded, now, where=""):
    """Fail if anything that was recorded has changed or is gone. New keys are allowed."""
    if isinstance(recorded, dict) and isinstance(now, dict):
        for key, value in recorded.items():
            assert key in now, f"{where}.{key} is gone"
            assert_kept(value, now[key], f"{where}.{key}")
    elif isinstance(recorded, list) and isinstance(now, list):
        assert len(now) == len(recorded), f"{where} has another length"
        for index, value in enumerate(recorded):
            assert_kept(value, now[index], f"{where}[{index}]")
    else:
        assert now == recorded, f"{where} has changed"


def assert_decoded(stored, record, where=""):
    """Fail if a decoded record lacks or has changed one of its stored fields. The checksum is not a field."""
    fields = {key: value for key, value in stored.items() if key != "crc32"}
    assert_kept(fields, record.model_dump(mode="json"), where)
