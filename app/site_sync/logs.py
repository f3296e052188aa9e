"""Events as Cloud Logging reads them, and error text that is safe to keep."""

import json
import re
import sys
import traceback
from typing import Literal

_CREDENTIALS = re.compile(
    r"""
      (?<=://) [^/\s]+ (?=@)                                  # user and password in a URL
    | (?<=\S\?) [^\s'"]+                                      # a query string
    | (?P<label> \b(bearer|basic)\s+
        | (key|token|secret|passw(or)?d|pwd|credentials?|signature|cookie|authorization)
          ['"]?\s*[=:]\s*((bearer|basic|token)\s+)? )
      ( b?'[^']*' | b?"[^"]*" | \S+ )                         # a labelled secret
    | \b eyJ[\w.-]+                                           # a JWT
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Log:
    """Writes past the host's logging set-up, because the alerts depend on these lines."""

    def __init__(self, queue: str) -> None:
        self.queue = queue

    def __call__(
        self,
        severity: Literal["INFO", "WARNING", "ERROR"],
        event: str,
        message: str,
        **fields: object,
    ) -> None:
        entry = {"severity": severity, "message": message, "event": event, "queue": self.queue}
        sys.stdout.write(json.dumps(entry | fields, default=str) + "\n")
        sys.stdout.flush()


def describe(error: BaseException) -> str:
    """One printable line of an error's text, less anything shaped like a credential."""
    error = _first(error)
    text = "".join(traceback.TracebackException(type(error), error, None).format_exception_only())
    line = _CREDENTIALS.sub(r"\g<label>***", text.partition("\n")[0][:2000])
    line = re.sub(r"^(\w+\.)+(?=\w+(:|$))", "", line)  # the exception's module
    return "".join(c if c.isprintable() else " " for c in line)[:500]


def locate(error: BaseException) -> str:
    """An error's type and origin. The text of an app's error can hold anything, so logs omit it."""
    error = _first(error)
    frames = traceback.walk_tb(error.__traceback__)
    places = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in frames]
    theirs = [place for place in places if not place.startswith("site_sync.")] or places
    # The deepest frame in the package that we called, not in the libraries that it called.
    own = [p for p in theirs if re.split("[.:]", p)[0] == re.split("[.:]", theirs[0])[0]]
    return " at ".join([type(error).__name__, *own[-1:]])


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
