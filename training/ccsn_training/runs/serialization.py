"""Checksummed safetensors files. They may be untrusted: nothing is unpickled."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import write_atomically
from ccsn_training.runs.directory import read_run_file

MAX_TENSOR_FILE_BYTES = 4 * 2**30
_CHECKSUM_KEY = "sha256"

type Tensors = dict[str, Tensor]


def copy_state_to_cpu(model: nn.Module) -> Tensors:
    """A contiguous copy of the parameters and buffers."""
    layout = torch.contiguous_format
    return {name: value.to("cpu", copy=True, memory_format=layout) for name, value in model.state_dict().items()}


def load_weights(model: nn.Module, tensors: Tensors, path: Path) -> None:
    """Check and load `tensors`. Error messages name `path`, the file that they were read from."""
    expected = {name: (value.dtype, value.shape) for name, value in model.state_dict().items()}
    actual = {name: (value.dtype, value.shape) for name, value in tensors.items()}
    if mismatches := sorted(name for name, _ in expected.items() ^ actual.items()):
        name = mismatches[0]
        stored, built = (
            f"{each[name][0]} {list(each[name][1])}" if name in each else "absent" for each in (actual, expected)
        )
        raise CcsnError(
            f"{path} does not fit the model: tensor '{name[:100]}' is {stored} in the file, but {built} in the model. "
            "If the model's architecture has changed, restore it or train a new run. Otherwise copy the run again."
        )
    if not are_all_finite(tensors):
        raise CcsnError(f"{path} holds NaN or infinite weights. Train the model again.")
    model.load_state_dict(tensors)


def are_all_finite(tensors: Tensors) -> bool:
    return all(value.isfinite().all() for value in tensors.values())


def compute_checksum(tensors: Mapping[str, Tensor]) -> bytes:
    """SHA-256 of each tensor's name and bytes, in the order of the names."""
    sha256 = hashlib.sha256()
    for name in sorted(tensors):
        sha256.update(name.encode())
        sha256.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return sha256.digest()


def encode_bytes(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def write_tensors(path: Path, tensors: Tensors) -> None:
    """Write a safetensors file atomically, with its checksum as one more tensor."""
    tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    with write_atomically(path) as temporary:
        temporary.write_bytes(save({**tensors, _CHECKSUM_KEY: encode_bytes(compute_checksum(tensors))}))


def read_tensors(path: Path) -> Tensors:
    try:
        tensors = load(read_run_file(path, MAX_TENSOR_FILE_BYTES))
    except (SafetensorError, KeyError, ValueError) as error:
        raise CcsnError(f"{path} is damaged, or is not a safetensors file ({error}). Copy the run again.") from None
    if tensors.pop(_CHECKSUM_KEY, torch.empty(0)).tolist() != list(compute_checksum(tensors)):
        raise CcsnError(f"{path} is damaged or edited: it does not match its checksum. Copy the run again.")
    return tensors
