from strictcall.errors import StrictcallError


class BenchError(StrictcallError):
    """A benchmark can't run as asked."""
