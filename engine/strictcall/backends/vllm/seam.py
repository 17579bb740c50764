"""What the server tells our parts in vLLM's other processes."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Self

from vllm.lora.request import LoRARequest

MASKS_KEY, SOURCES_KEY = "strictcall_masks", "strictcall_sources"  # in a request's `extra_args`
OWNER_KEY, CONTINUES_KEY = "strictcall_owner", "strictcall_continues"  # there too
LATE_DRAFTS_KEY = "strictcall_late_drafts"  # a step's attribute, for a worker in the same process
_KEY = "strictcall"  # in the engine's `additional_config`


@dataclass(frozen=True, kw_only=True)
class Seam:
    """It travels as JSON, in the engine's configuration."""

    stop_ids: list[int]
    draft_tokens: int  # the longest of our drafts
    # Those of the operator's speculator. Without one, vLLM's only switches verification on.
    speculator_tokens: int
    adapters: dict[str, str]  # folders, by name

    @classmethod
    def of(cls, vllm_config: Any) -> Self:
        return cls(**vllm_config.additional_config[_KEY])

    def as_config(self) -> dict[str, Any]:
        return {_KEY: asdict(self)}

    @property
    def has_speculator(self) -> bool:
        return self.speculator_tokens > 0

    @property
    def drafts_alone(self) -> bool:
        return self.draft_tokens > 0 and not self.has_speculator

    @property
    def widens_steps(self) -> bool:
        """Whether vLLM was told to expect longer drafts than under `vllm serve`."""
        return self.draft_tokens > self.speculator_tokens

    def lora_requests(self) -> dict[str, LoRARequest]:
        adapters = enumerate(sorted(self.adapters.items()), 1)
        return {name: LoRARequest(name, number, folder) for number, (name, folder) in adapters}


def uses_v2_runner(vllm_config: Any) -> bool:
    """GPUs use V2, and the CPU build uses V1. Releases after 0.33 have only V2."""
    return getattr(vllm_config, "use_v2_model_runner", True)
