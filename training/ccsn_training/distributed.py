"""Collective operations between the processes of a torchrun job. With one process, each is the identity."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ccsn_schema.utils.errors import CcsnError


@contextmanager
def init_process_group(device: torch.device) -> Iterator[None]:
    """Create the process group for the duration of the context, if torchrun started this process."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or dist.is_initialized():
        yield
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def get_rank() -> int:
    """Only rank 0 writes files."""
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def all_reduce_mean(value: Tensor) -> Tensor:
    """The mean of `value` over the ranks, without a gradient."""
    if get_world_size() == 1:
        return value.detach()
    total = value.detach().clone()
    dist.all_reduce(total)
    return total / get_world_size()


def all_gather_rows(rows: Tensor) -> Tensor:
    """Every rank's `rows`, concatenated in rank order, without a gradient. The row counts may differ."""
    if get_world_size() == 1:
        return rows.detach()
    counts = torch.zeros(get_world_size(), dtype=torch.int64)  # on the CPU, so that no GPU is synchronized
    counts[get_rank()] = len(rows)
    dist.all_reduce(counts)
    padded = rows.new_zeros(int(counts.max()), *rows.shape[1:])
    padded[: len(rows)] = rows.detach()
    pieces = [torch.empty_like(padded) for _ in counts]
    dist.all_gather(pieces, padded)
    return torch.cat([piece[:count] for piece, count in zip(pieces, counts.tolist(), strict=True)])


def all_reduce_any(flag: bool) -> bool:
    """Whether `flag` is set on any rank. It is reduced on the CPU, so that no GPU is synchronized."""
    return bool(all_reduce_mean(torch.tensor(float(flag))) > 0)


def broadcast_buffers(model: nn.Module) -> None:
    """Give every rank the buffers (batch-norm statistics) of rank 0, whose model is saved."""
    if get_world_size() > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, src=0)


@contextmanager
def propagate_rank_errors() -> Iterator[None]:
    """A barrier at the end of the context. If the body raises on one rank, every rank raises."""
    failed = True
    try:
        yield
        failed = False
    finally:
        if all_reduce_any(failed) and not failed:
            raise CcsnError(f"Rank {get_rank()} stops because another rank failed. See that rank's message.")
