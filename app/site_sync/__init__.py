"""Sync a fleet of customer sites, one Cloud Tasks task per site."""

from site_sync.handler import SiteSync
from site_sync.queue import QueueError
from site_sync.settings import SettingsError
from site_sync.state import Outcome, SiteBusy, SyncState, UnknownSite

__all__ = [
    "Outcome",
    "QueueError",
    "SettingsError",
    "SiteBusy",
    "SiteSync",
    "SyncState",
    "UnknownSite",
]
