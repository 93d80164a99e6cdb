"""Sources of whitened noise. To add one, implement `NoiseSource` in a new module and register it here.

A recipe selects it with `noise_generator: {name: NAME, OPTION: VALUE}`. The options are keyword arguments of its
constructor, and enter the dataset id.
"""

import inspect
from pkgutil import resolve_name

from ccsn_datagen.config.recipe import Recipe
from ccsn_datagen.noise.base import NoiseSource
from ccsn_schema.utils.errors import CcsnError, format_suggestion

NOISE_SOURCES = {
    "gaussian": "ccsn_datagen.noise.gaussian:GaussianNoise",
    "recorded": "ccsn_datagen.noise.recorded:RecordedNoise",
}


def build_noise_source(recipe: Recipe) -> NoiseSource:
    options = dict(recipe.noise_generator or {})
    name = str(options.pop("name", recipe.noise_source))
    if name not in NOISE_SOURCES:
        raise CcsnError(f"noise_generator: there is no source '{name}'. {format_suggestion(name, NOISE_SOURCES)}")
    if name != recipe.noise_source and name in ("gaussian", "recorded"):
        raise CcsnError(f"noise_generator: '{name}' contradicts recorded_noise. Remove noise_generator.")
    source_class = resolve_name(NOISE_SOURCES[name])
    try:
        inspect.signature(source_class).bind(recipe, **options)
    except TypeError as error:
        raise CcsnError(f"noise_generator: the source '{name}' has other options ({error}).") from None
    return source_class(recipe, **options)
