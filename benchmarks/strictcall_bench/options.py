"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ModelFiles = Annotated[
    str, typer.Option("--model", help="A model whose tokenizer and chat template are used.")
]
ChatTemplate = Annotated[
    Path | None, typer.Option(help="A Jinja file to use in place of the model's template.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
SharedEngineArgs = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="A vLLM argument for all servers. Repeatable."),
]
