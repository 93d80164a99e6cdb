"""The device, the precision and the global torch settings that training and scoring use."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import backends

from ccsn_schema.utils.errors import CcsnError
from ccsn_training import distributed

PRECISIONS = ("float32", "bfloat16")
RESIDENT_MEMORY_FRACTION = 0.4
"""Of a GPU's free memory, for resident pools. The rest is left for activations."""

_FP32_PRECISION_SCOPES: tuple[Any, ...] = (
    *(backends, backends.cudnn, backends.mkldnn),  # first, because the others inherit from them unless they are set
    *(backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv),  # type: ignore[attr-defined]
)

log = logging.getLogger(__name__)


def choose_device(name: str | None) -> torch.device:
    """The device called `name`; by default this rank's GPU if there is one, else the CPU."""
    gpu_count = torch.cuda.device_count()
    name = name or ("cuda" if gpu_count else "cpu")
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    available = ["cpu", *(f"cuda:{index}" for index in range(gpu_count))]
    if name not in available:
        raise CcsnError(f"There is no device {name!r} here. Pass --device with one of: {', '.join(available)}.")
    return torch.device(name)


@contextmanager
def use_torch_settings(device: torch.device) -> Iterator[None]:
    """Set the global torch state that results depend on, and restore the caller's on exit.

    Inside, the default dtype is float32, the default device is the CPU, autocast and TF32 are off, and the random
    generators of the CPU and of `device` are forked. Running out of GPU memory raises `CcsnError`.
    """
    on_gpu = device.type == "cuda"
    with ExitStack() as stack:

        def override(scope: Any, name: str, value: object) -> None:
            if (previous := getattr(scope, name)) != value:
                setattr(scope, name, value)
                stack.callback(setattr, scope, name, previous)

        for scope in _FP32_PRECISION_SCOPES:
            override(scope, "fp32_precision", "ieee")
        if (dtype := torch.get_default_dtype()) != torch.float32:
            torch.set_default_dtype(torch.float32)
            stack.callback(torch.set_default_dtype, dtype)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(torch.random.fork_rng(devices=[device] if on_gpu else []))
        if on_gpu:
            stack.enter_context(torch.cuda.device(device))
            if not (backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled()):
                override(backends.cudnn, "benchmark", True)
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise CcsnError(f"{device} ran out of memory. Pass a smaller --batch-size.") from error


def get_autocast_context(device: torch.device, precision: str) -> torch.autocast:
    """The context in which a model computes at `precision`."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def get_resident_limit_bytes(device: torch.device) -> float:
    """The largest pools to keep on `device`. It is 0 for the CPU, where the page cache holds the shards."""
    return RESIDENT_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def cpu_has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def check_precision(device: torch.device, precision: str) -> None:
    if precision not in PRECISIONS:
        raise CcsnError(f"There is no precision {precision!r}. Use {' or '.join(PRECISIONS)}.")
    if precision == "bfloat16" and device.type == "cpu" and not cpu_has_bfloat16():
        log.warning("This CPU has no bfloat16 instructions, so --precision bfloat16 is much slower than float32.")


def describe_hardware(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()}-thread CPU"
    return f"{distributed.get_world_size()} x {name}"
