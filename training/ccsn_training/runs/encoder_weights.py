"""Reads the weights that `train run --encoder-weights` names."""

import re
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load

from ccsn_schema.utils.errors import CcsnError
from ccsn_training.runs.directory import read_run_file
from ccsn_training.runs.serialization import MAX_TENSOR_FILE_BYTES, Tensors


def read_encoder_weights(source: str) -> Tensors:
    """`source` is a safetensors file, or a Hugging Face repository, whose model.safetensors is downloaded once."""
    path = Path(source).expanduser()
    if path.suffix != ".safetensors":
        path = _download_weights(source)
    if not path.is_file():
        raise CcsnError(f"--encoder-weights: there is no file {path}.")
    try:
        return load(read_run_file(path, MAX_TENSOR_FILE_BYTES))
    except SafetensorError as error:
        raise CcsnError(f"--encoder-weights: {path} is not a safetensors file ({error}).") from None


def _download_weights(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise CcsnError(
            f"--encoder-weights is '{repository}', but must be a .safetensors file or a Hugging Face repository, such "
            "as timm/resnet50.a1_in1k."
        )
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except (OSError, ValueError) as error:
        raise CcsnError(
            f"Cannot download model.safetensors of {repository} from Hugging Face ({type(error).__name__}). Check the "
            "name, or download the file elsewhere and pass its path to --encoder-weights."
        ) from error
