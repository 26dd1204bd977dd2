import logging

import pytest


@pytest.fixture(autouse=True)
def plain_logger(monkeypatch):
    """Keep `setup_logging`, called here or by another test, from hiding records from caplog."""
    logger = logging.getLogger("vibe_rl")
    level = logger.level
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    logger.setLevel(logging.NOTSET)
    yield
    logger.setLevel(level)
