"""A service as an adopter would write it: it keeps a copy of each customer site's members."""
