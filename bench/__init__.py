"""`make bench`: site-sync beside its peers and its limits, measured in one run."""
