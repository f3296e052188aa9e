"""The site-sync command: one module per subcommand, each with `configure` and `run`."""


class CommandError(Exception):
    """The command cannot do its job. The text is the one line that the user sees."""
