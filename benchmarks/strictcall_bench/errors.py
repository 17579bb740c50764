from collections.abc import Iterator
from contextlib import contextmanager

import typer

from strictcall.errors import StrictcallError


class BenchError(StrictcallError):
    """A benchmark can't run as asked."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """A command ends with the cause, and no traceback."""
    try:
        yield
    except (StrictcallError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
