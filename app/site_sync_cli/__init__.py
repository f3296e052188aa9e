"""The site-sync command: one module per subcommand, each with `configure` and `run`."""


class CommandError(Exception):
    """The command cannot do its job. The text is the one line that the user sees."""


def plain(text: object) -> str:
    """Text from a site or a plan must not move the cursor, or start a line that CI obeys."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
