"""Prepares each model, runs its trial, and keeps the report up to date."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from strictcall.backends.cuda import check_driver, driver_version
from strictcall.backends.hardware import vllm_environment
from strictcall.config import Config
from strictcall.errors import StrictcallError
from strictcall.model.files import Model, load_configured
from strictcall.model.loading import SPENT_ARGUMENTS
from strictcall.model.prompt import Prompter
from strictcall_bench.choices import Cache, Shape, Workload
from strictcall_bench.errors import BenchError
from strictcall_bench.gpu_check import graphs
from strictcall_bench.gpu_check.checks import Finding
from strictcall_bench.gpu_check.random_models import PLANTED_TOOL, save_random_model
from strictcall_bench.gpu_check.report import Report, Section
from strictcall_bench.gpu_check.trial import Trial
from strictcall_bench.machine import hardware, is_emulated
from strictcall_bench.speed.workloads import Batch, Plan, batches

_MAX_TOKENS, _TINY_MAX_TOKENS = 256, 32
# The servers get the model's folder, and a token would show in the list of processes.
_NOT_PASSED_ON = (*SPENT_ARGUMENTS, "hf_token")


@dataclass(frozen=True, kw_only=True)
class Options:
    layers: int | None
    concurrencies: Sequence[int]
    rounds: int
    requests: int
    engine_args: Mapping[str, Any]
    out: Path
    is_tiny: bool


def run(name: str | None, shapes: Sequence[Shape], options: Options) -> Report:
    if not options.is_tiny:
        check_driver()
        if not torch.cuda.is_available():
            raise BenchError("torch sees no CUDA device. --cpu runs the same steps without one.")
    options.out.mkdir(parents=True, exist_ok=True)
    report = Report(_title(), options.out / "report.txt", is_emulated())
    for subject in [*([name] if name else ()), *dict.fromkeys(shapes)]:
        is_random = isinstance(subject, Shape)
        section = Section(f"Random weights, {subject}" if is_random else subject, is_random)
        report.sections.append(section)
        report.save()
        try:
            with tempfile.TemporaryDirectory() as scratch:
                for _ in _trial(subject, section, Path(scratch), options).run():
                    report.save()
        except (StrictcallError, OSError, SafetensorError) as error:
            section.findings.append(Finding(False, f"The model could not be prepared: {error}"))
    report.is_finished = True
    report.save()
    return report


def _has_vllm() -> bool:
    return find_spec("vllm") is not None


def _title() -> str:
    driver = driver_version() if torch.cuda.is_available() and not is_emulated() else None
    machine = f"{hardware()}, driver {driver}" if driver else hardware()
    if not _has_vllm():
        alone = "vLLM is not installed, so the embedded backend runs, one request at a time."
        return f"{machine}, torch {torch.__version__}. {alone}"
    return f"{machine}, torch {torch.__version__}, vLLM {_vllm_release()}"


def _vllm_release() -> str:
    from vllm.version import __version__

    return str(__version__)


def _trial(subject: str, section: Section, scratch: Path, options: Options) -> Trial:
    name, given = subject, options.engine_args
    if isinstance(subject, Shape):
        print(f"{section.title}: making them ...", file=sys.stderr)
        name = str(scratch / "model")
        save_random_model(subject, Path(name), options.layers, options.is_tiny)
    model = load_configured(Config(name, engine_args=given))
    arguments = {key: value for key, value in given.items() if key not in _NOT_PASSED_ON}
    environment = {}
    if _has_vllm():
        arguments |= graphs.ENGINE_ARGUMENTS
        if subject is Shape.HYBRID and options.is_tiny:
            arguments.setdefault("dtype", "bfloat16")  # all that vLLM's recurrent CPU kernels take
        environment = vllm_environment() | graphs.install_counter(scratch)
    stem = subject if section.is_random else "model"
    return Trial(
        model=model,
        batches=list(_batches(model, section.is_random, options)),
        requests=options.requests,
        engine_args=arguments,
        environment=environment,
        has_vllm=_has_vllm(),
        logs=lambda contender: options.out / f"{stem}-{contender}.log",
        section=section,
    )


def _batches(model: Model, is_random: bool, options: Options) -> Iterator[Batch]:
    plan = Plan(
        workloads=[Workload.PROSE, Workload.CALLS],
        concurrencies=options.concurrencies if _has_vllm() else [1],
        caches=[Cache.COLD],
        rounds=options.rounds,
        solo_rounds=options.rounds,
        limit=None,
        max_tokens=_TINY_MAX_TOKENS if options.is_tiny and is_random else _MAX_TOKENS,
    )
    for batch in batches(plan, Prompter(model)):
        if is_random and batch.workload is Workload.CALLS:
            planted = next(turn for turn in batch.turns if PLANTED_TOOL in turn.conversation.tools)
            batch = replace(batch, turns=[planted] * len(batch.turns))
        yield batch
