"""A package, so that it wins over the top-level `tests` that one dependency installs."""
