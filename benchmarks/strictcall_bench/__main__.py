"""`strictcall bench`, for a checkout that is not installed."""

from strictcall_bench.cli import app

if __name__ == "__main__":
    app()
