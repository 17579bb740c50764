"""The Berkeley Function Calling Leaderboard, from its makers' installed wheel."""

import json
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

FOLDER = Path(distribution("bfcl_eval").locate_file("bfcl_eval"))


@cache
def rows(file):
    return [json.loads(line) for line in (FOLDER / "data" / file).read_text().splitlines()]
