"""Adding a noise source with one class and one registry line."""

from dataclasses import replace

import pytest

from ccsn_datagen.noise import NOISE_SOURCES
from ccsn_datagen.noise.gaussian import GaussianNoise
from ccsn_schema import CcsnError
from tests.support.generation import generate_rows, plan_recipe


class ScaledNoise(GaussianNoise):
    def __init__(self, recipe, gain):
        super().__init__(recipe)
        self.gain = gain

    def select_noise(self, *arguments):
        (batch,) = super().select_noise(*arguments)
        yield replace(batch, read_noise=lambda rows, out: self.gain * batch.read_noise(rows, None))


def test_registered_source_is_selected_by_a_recipe_and_its_options_enter_the_id(monkeypatch):
    monkeypatch.setitem(NOISE_SOURCES, "scaled", f"{__name__}:ScaledNoise")
    generators = {gain: plan_recipe("test1", noise_generator={"name": "scaled", "gain": gain}) for gain in (2, 3)}
    assert generators[2].plan.id != generators[3].plan.id
    for gain, generator in generators.items():
        assert generate_rows(generator, "noise", 4)["strain"].std() == pytest.approx(gain, rel=0.02)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"name": "gausian"}, "Did you mean 'gaussian'"),
        ({"name": "recorded"}, "contradicts recorded_noise"),
        ({"gain": 2}, "unexpected keyword argument 'gain'"),
    ],
)
def test_invalid_selection_is_rejected(selection, message):
    with pytest.raises(CcsnError, match=message):
        plan_recipe("test1", noise_generator=selection)
