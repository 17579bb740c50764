"""Finds the errors in a server's log."""

import logging
import re
from contextlib import contextmanager

_SERVERS_FORMAT = "%(asctime)s %(levelname)s %(message)s"
_ERROR = re.compile(
    "|".join(
        [
            r"^[\d-]{10} [\d:,]{12} (ERROR|CRITICAL) ",  # any, in the server's own process
            # In vLLM's processes, our messages have no level.
            r'File ".*", line \d+, in ',  # `without_text` gives frames, but no "Traceback"
            "A grammar did not compile",
            "The validator caught",
            "Traceback",  # from Python, uvicorn or vLLM
        ]
    )
)


def logged_errors(log):
    """The lines of a log's text that tell of an error."""
    return [line for line in log.splitlines() if _ERROR.search(line)]


@contextmanager
def logging_to(path):
    """Appends what a server in this process logs, as its own process would print it. Enter it
    once the server is made, since uvicorn then replaces its logger's handlers."""
    handler = logging.FileHandler(path)
    handler.setLevel(logging.WARNING)
    handler.setFormatter(logging.Formatter(_SERVERS_FORMAT))
    loggers = [logging.getLogger(), logging.getLogger("uvicorn")]  # which does not propagate
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        handler.close()
