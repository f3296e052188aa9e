"""Registers the `local_cloud` fixture with pytest."""

import pytest


@pytest.fixture
def local_cloud() -> object:
    """`async with local_cloud(app, sync) as cloud:` serves the app behind a local cloud."""
    # Imported here, because pytest loads this module in every project that has site-sync.
    try:
        from site_sync_local.testing import stepped_cloud
    except ModuleNotFoundError as missing:
        pytest.fail(f"{missing}. Install site-sync with its cli extra.", pytrace=False)
    return stepped_cloud
