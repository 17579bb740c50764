"""The `strictcall bench` commands. Each imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from strictcall.config import DEFAULT_DRAFT_TOKENS, BackendName, Config, parse_pairs
from strictcall_bench.choices import MAX_STEPS, Mode
from strictcall_bench.errors import BenchError, plain_errors
from strictcall_bench.gpu_check.command import gpu_check
from strictcall_bench.options import AsJson, ChatTemplate, ModelFiles
from strictcall_bench.speed.command import speed

app = typer.Typer(help="Measure strictcall against its peers.", no_args_is_help=True)


@app.command()
def accuracy(
    model: Annotated[
        str | None, typer.Argument(help="A model to start, or with --url the name it has there.")
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible base URL, such as http://host:8000/v1.")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(envvar="STRICTCALL_BENCH_API_KEY", help="For --url.")
    ] = None,
    cases: Annotated[
        list[str] | None,
        typer.Option(
            help="bfcl, constraints, conflicts, conflicts-tuning, slips, bfcl-multi-turn or a "
            "JSONL file. Repeatable. By default, the first three."
        ),
    ] = None,
    bfcl: Annotated[
        Path | None, typer.Option(exists=True, help="The bfcl-eval wheel or its data folder.")
    ] = None,
    mode: Annotated[list[Mode] | None, typer.Option(help="Repeatable. By default, all.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="A sample of each source.")] = None,
    seed: Annotated[int, typer.Option(help="Of the sample.")] = 0,
    max_tools: Annotated[
        int | None, typer.Option(min=1, help="Leave out the cases that have more tools.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Requests at a time.")] = 8,
    max_tokens: Annotated[int, typer.Option(min=1, help="For each reply.")] = 2048,
    max_steps: Annotated[
        int, typer.Option(min=1, help="Replies with calls in one turn of a conversation.")
    ] = MAX_STEPS,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A field for every request. Repeatable."),
    ] = None,
    serve_args: Annotated[str, typer.Option(help="Options for the model that is started.")] = "",
    out: Annotated[
        Path, typer.Option(dir_okay=False, help="The results. If it exists, the run resumes.")
    ] = Path("accuracy.jsonl"),
) -> None:
    """Score strict tool calls against the other ways to get them, and write an HTML report."""
    import httpx

    from strictcall_bench import accuracy as benchmark
    from strictcall_bench.accuracy.client import list_models
    from strictcall_bench.accuracy.results import Header, Settings

    with plain_errors():
        if not (model or url):
            raise BenchError("give a model to start, or --url")
        chosen = benchmark.gather(
            cases or benchmark.default_sources(), bfcl, limit, seed, max_tools
        )
        listed = list_models(url, api_key) if url else []
        names = [entry["id"] for entry in listed]
        if not model and len(names) != 1:
            raise BenchError(
                f"name one of the server's models: {', '.join(map(str, names))}"
                if names
                else "the server lists no models. Does --url end in /v1? If so, name the model."
            )
        is_strictcall = not url or any(one.get("owned_by") == "strictcall" for one in listed)
        offered = [one for one in Mode if is_strictcall or one is not Mode.NEAREST]
        if not set(mode or ()) <= set(offered):
            raise BenchError("the mode 'nearest' needs a strictcall server, and this is another")
        settings = Settings(
            model=model or names[0],
            url=url and str(httpx.URL(url).copy_with(userinfo=b"", query=None)).rstrip("/"),
            modes=[one for one in offered if one in (mode or offered)],
            max_tokens=max_tokens,
            max_steps=max_steps,
            request_fields=parse_pairs(field or ()),
            serve_args=shlex.split(serve_args),
            is_strictcall=is_strictcall,
        )
        header = Header(settings=settings, cases=chosen)
        benchmark.run(header, out, url, api_key, concurrency, bfcl)
    report(out)


@app.command()
def report(results: Annotated[Path, typer.Argument(help="A results file of accuracy.")]) -> None:
    """Print the scores of a run, finished or not, and write its HTML report beside it."""
    from strictcall_bench import accuracy as benchmark
    from strictcall_bench.accuracy.report import as_text

    with plain_errors():
        summary, page = benchmark.report(results)
    typer.echo(f"{as_text(summary)}\nThe report is {page}")
    raise typer.Exit(1 if summary.errors else 0)


@app.command()
def compare(
    a: Annotated[Path, typer.Argument(help="A results file of accuracy.")],
    b: Annotated[Path, typer.Argument(help="Another, of the same cases.")],
    mode: Annotated[
        list[str] | None,
        typer.Option(
            help="A mode of both, or A's and B's as in strict:retry. Repeatable. "
            "By default, all that they share."
        ),
    ] = None,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The HTML report.")] = Path(
        "comparison.html"
    ),
) -> None:
    """Compare two runs of accuracy case by case, to choose between models or servers."""
    from strictcall_bench import accuracy as benchmark
    from strictcall_bench.accuracy.report import comparison_as_text

    with plain_errors():
        comparison = benchmark.compare(a, b, mode or (), out)
    typer.echo(f"{comparison_as_text(comparison)}\n\nThe report is {out}")


app.command()(plain_errors()(speed))


@app.command()
def revisions(
    model: Annotated[str, typer.Option(help="A hub name or a folder. It is loaded here.")],
    file: Annotated[
        str,
        typer.Argument(
            help="JSON Lines of `messages`, `tools`, `first`, `second` and `harmless`, "
            "or a shipped set: revisions or revisions-tuning."
        ),
    ] = "revisions",
    backend: Annotated[BackendName, typer.Option(help="As for `serve`.")] = "auto",
    dtype: Annotated[str, typer.Option(help="As for `serve`.")] = "auto",
    max_model_len: Annotated[str, typer.Option(help="As 32768 or 32K.")] = "auto",
    tensor_parallel_size: Annotated[int, typer.Option(min=1, help="As for `serve`.")] = 1,
    engine_arg: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="An engine argument of vLLM. Repeatable."),
    ] = None,
    chat_template: ChatTemplate = None,
    tool_format: Annotated[str | None, typer.Option(help="As for `serve`.")] = None,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="As for `serve`.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Tell how often a model's check passes harmful revisions of a call, and harmless ones."""
    from strictcall.options.values import context_length
    from strictcall_bench import revisions as benchmark
    from strictcall_bench.revisions.lines import read_revisions

    try:
        length = context_length(max_model_len)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--max-model-len") from None
    config = Config(
        model,
        backend=backend,
        dtype=dtype,
        max_model_len=length,
        tensor_parallel_size=tensor_parallel_size,
        engine_args=parse_pairs(engine_arg or ()),
        tool_format=tool_format,
        chat_template=chat_template,
        trust_remote_code=trust_remote_code,
    )
    with plain_errors():
        results = benchmark.run(read_revisions(file), config)
    typer.echo(
        json.dumps(benchmark.as_json(results), indent=2) if as_json else benchmark.as_text(results)
    )
    raise typer.Exit(1 if results.refused else 0)


@app.command()
def drafts(
    file: Annotated[
        Path, typer.Argument(help="JSON Lines of `messages` and `tools`. It may end in .xz.")
    ],
    model: ModelFiles,
    chat_template: ChatTemplate = None,
    draft_tokens: Annotated[
        int, typer.Option(min=1, max=64, help="The longest draft, for every method.")
    ] = DEFAULT_DRAFT_TOKENS,
    draft_memory: Annotated[
        int, typer.Option(min=0, help="As for `serve`, with all conversations under one key.")
    ] = Config.draft_memory,
    even_lines: Annotated[
        bool,
        typer.Option("--even-lines", help="Count only the 2nd conversation, the 4th, and so on."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Predict the gain of drafts on recorded conversations. Runs no model."""
    from strictcall.model.files import load_model
    from strictcall_bench import drafts as benchmark
    from strictcall_bench.drafts.turns import read_conversations

    with plain_errors():
        conversations = read_conversations(file)
        loaded = load_model(model, chat_template=chat_template, needs_weights=False)
        counted = slice(1, None, 2) if even_lines else slice(None)
        results = benchmark.run(conversations, loaded, draft_tokens, draft_memory, counted)
    typer.echo(json.dumps(results, indent=2) if as_json else benchmark.as_text(results))


app.command()(plain_errors()(gpu_check))
