"""The tensor-to-tensor scoring path."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from ccsn_training import load
from ccsn_training.inference.veto import ChannelConsistencyVeto
from ccsn_training.models import MODELS
from ccsn_training.spec import EINSTEIN_TELESCOPE, DataSpec

SPEC = DataSpec(
    **EINSTEIN_TELESCOPE.model_dump() | {"spectrogram": {"window_samples": 62, "hop_samples": 5, "power_floor": 0.01}}
)


def test_score_batch_equals_score_and_accepts_any_level(et_rows):
    model, strain = load("et-coherent"), et_rows.noise[:5]
    model.batch_size = 2
    np.testing.assert_array_equal(model.score_batch(torch.from_numpy(strain)), model.score(strain))
    assert (model.score_batch(torch.from_numpy(1.2 * strain)) > model.thresholds[1e-3]).all()


@pytest.mark.parametrize("name", MODELS)
def test_infer_never_reads_tensor_values(name, monkeypatch):
    """Tensors on the meta device have no values, so an operation that would synchronize with a GPU raises."""
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **options: nullcontext())  # unsupported on meta
    entry = MODELS[name]
    model = entry.load_class()(SPEC, entry.get_default_preset(on_gpu=False))
    model = (ChannelConsistencyVeto(model) if entry.supports_veto else model).to("meta").eval()
    model.prepare_for_scoring()
    with torch.inference_mode():
        assert model.infer(torch.empty(5, 3, 6144, device="meta")).score.shape == (5,)
