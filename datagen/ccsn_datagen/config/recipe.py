"""A validated recipe: every setting that decides a dataset. docs/recipes.md explains each key.

The dataset id is a hash of `Recipe.as_json()`. A new key must therefore be excluded from it at its default value.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ccsn_datagen.config.base import ACCEPT_SCALAR, ConfigModel
from ccsn_datagen.config.catalog.families import BUILT_IN, get_family
from ccsn_datagen.config.catalog.spec import CatalogSpec
from ccsn_datagen.config.detectors import CurveSpec, InterferometerSpec, RecordedNoiseSpec
from ccsn_datagen.config.parts import Arrays, GlitchRecipe, Label, Names, PartOverrides, PartRecipe, ResolvedPart, Split
from ccsn_datagen.config.phenomenological import PhenomenologicalPrior
from ccsn_datagen.config.priors import Prior, limit_support
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Attribution, Manifest, Name, Part, Shard, Spectrogram, is_signal_class
from ccsn_schema.utils.errors import format_suggestion

_MAX_PARTS = 1000


class SpectrogramRecipe(ConfigModel, Spectrogram):
    """The manifest's spectrogram settings, with unknown keys rejected."""


def _is_unset(value: object) -> bool:
    return not value


class Recipe(PartOverrides):
    _LOADER_KEYS = ("extends",)

    description: str
    authors: Annotated[list[str], ACCEPT_SCALAR] | None = Field(None, exclude_if=_is_unset)
    license: str | None = Field(None, exclude_if=_is_unset)
    doi: str | None = Field(None, exclude_if=_is_unset)
    citation: str | None = Field(None, exclude_if=_is_unset)
    rows: int = Field(ge=1, le=constants.MAX_ROWS)
    seed: int = Field(ge=0)
    detectors: list[str] = Field(min_length=1, max_length=constants.MAX_DETECTORS)
    noise_curves: dict[str, CurveSpec]  # Empty with `recorded_noise`.
    own_delays: bool
    sample_rate_hz: float = Field(ge=256, le=65536)
    duration_s: float = Field(gt=0)
    band_hz: tuple[float, float]
    classes: list[Label]
    parts: dict[Name, PartRecipe] = Field(min_length=1, max_length=_MAX_PARTS)
    arrays: Arrays
    families: Names
    split: Split
    min_snr: float = Field(ge=0)
    test_share: float = Field(gt=0, lt=1)
    amplitude_scale: float = Field(ge=0, le=1e6)
    start_s: Annotated[Prior, limit_support(0, 1e4)] | None
    keep_s: float | None = Field(gt=0)
    gps_time: Annotated[Prior, limit_support(0, 4e9)]
    spectrogram: SpectrogramRecipe | None
    shard_rows: int | None = Field(ge=1)
    glitch: GlitchRecipe
    phenomenological: PhenomenologicalPrior
    recorded_noise: RecordedNoiseSpec | None = Field(None, exclude_if=_is_unset)
    noise_generator: dict[str, Any] | None = Field(None, exclude_if=_is_unset)  # See `ccsn_datagen.noise`.
    simulations: Names | None = Field(None, exclude_if=_is_unset)
    interferometers: dict[Name, InterferometerSpec] = Field(default_factory=dict, exclude_if=_is_unset)
    catalogs: dict[str, CatalogSpec] = Field(default_factory=dict)
    inputs_folder: str | None = None  # The recipe file's directory, if the recipe reads the user's files.

    @model_validator(mode="after")
    def _check_row_format(self) -> Self:
        if abs(self.duration_s * self.sample_rate_hz - self.samples) > 1e-6:
            raise ValueError(f"{self.duration_s:g} s at {self.sample_rate_hz:g} Hz is not a whole number of samples")
        if self.samples > constants.MAX_SAMPLES:
            raise ValueError(f"a row would have {self.samples:,} samples; the limit is {constants.MAX_SAMPLES:,}")
        low_hz, high_hz = self.band_hz
        if not 0 < low_hz <= high_hz - 2 / self.duration_s or high_hz > self.sample_rate_hz / 2:
            raise ValueError(
                f"band_hz is [{low_hz:g}, {high_hz:g}], but must rise from above 0 to at most half the sample rate, "
                f"{self.sample_rate_hz / 2:g} Hz"
            )
        if not self.recorded_noise and (missing := [name for name in self.detectors if name not in self.noise_curves]):
            raise ValueError(f"noise_curves has no curve for {missing[0]}; it names {', '.join(self.noise_curves)}")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        _check_unique("detectors", self.detectors)
        _check_unique("classes", self.classes)
        _check_unique("parts", [name.lower() for name in self.parts])  # They name directories.
        known_families = [constants.PHENOMENOLOGICAL, *BUILT_IN, *self.catalogs]
        for families in (self.families, *(part.families or [] for part in self.parts.values())):
            _check_unique("families", families)
            for family in families:
                if family not in known_families:
                    raise ValueError(f"there is no family '{family}'. {format_suggestion(family, known_families)}")
        return self

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        for name, row_count in self.compute_part_row_counts().items():
            if is_signal_class(self.parts[name].label) and not any(self._get_amplitude_priors(name)):
                raise ValueError(f"part '{name}' needs either distance_kpc or snr")
            part = self.resolve_part(name)
            if part.label not in self.classes:
                raise ValueError(f"part '{name}' has the label '{part.label}', which is not in classes")
            if not row_count:
                raise ValueError(f"{self.rows} rows leave none for the part '{name}'; increase rows")
            if not part.arrays:
                raise ValueError(f"part '{name}' would hold no array; add `strain` to arrays")
            if "spectrogram" in part.arrays and not self.spectrogram:
                raise ValueError("arrays has `spectrogram`, so the key `spectrogram` must give its settings")
            if part.is_signal:
                self._check_signal_part(part)
        return self

    def _check_signal_part(self, part: ResolvedPart) -> None:
        if not part.families:
            raise ValueError(f"part '{part.name}' needs a catalogue with the {part.label} mechanism in families")
        low, high = part.amplitude.bounds
        if part.amplitude_prior == "snr" and low < part.min_snr and high <= part.min_snr:
            raise ValueError(
                f"part '{part.name}' has an snr of at most {high:g}, so min_snr = {part.min_snr:g} would reject every "
                "draw. Set min_snr to 0, or increase snr"
            )
        for family in part.families:
            if part.split != "all" and family in self.catalogs and self.catalogs[family].simulations is None:
                raise ValueError(
                    f"split: {part.split} needs `simulations` in catalogue '{family}', to keep all files of one "
                    "simulation on one side. Write a pattern such as simulations: '{name}_*' for s12_equ.dat and "
                    "s12_pol.dat, or '{name}.dat' if each file is a separate simulation"
                )

    @property
    def samples(self) -> int:
        return round(self.duration_s * self.sample_rate_hz)

    @property
    def noise_source(self) -> Literal["gaussian", "recorded"]:
        return "recorded" if self.recorded_noise else "gaussian"

    @property
    def is_training_pool(self) -> bool:
        """Whether the recipe is for training: the training side of a split, or unsplit with a part of clean signals."""
        has_clean_signals = any(part.arrays == ["signal"] for part in self.resolve_parts())
        return self.split == "train" or (self.split == "all" and has_clean_signals)

    def as_json(self) -> dict[str, Any]:
        """Return the recipe as a manifest stores it and `datagen show` prints it."""
        settings = self.model_dump(mode="json")
        settings["parts"] = {name: part.model_dump(mode="json", exclude_none=True) for name, part in self.parts.items()}
        leading_keys = ("description", "rows", "seed", "detectors", "noise_curves", "classes", "parts")
        return {key: settings[key] for key in leading_keys} | settings

    def build_attribution(self) -> Attribution:
        return Attribution.from_user_input(self.authors or (), self.license or "", self.doi or "", self.citation or "")

    def resolve_part(self, name: str) -> ResolvedPart:
        """Return a part with inherited settings filled in, and only the families and arrays of its class."""
        part = self.parts[name]
        glitch, phenomenological = part.glitch or self.glitch, part.phenomenological or self.phenomenological
        snr, distance_kpc = self._get_amplitude_priors(name)
        if not is_signal_class(part.label):
            snr, distance_kpc = glitch.snr if part.label == constants.GLITCH else None, None
        arrays = dict.fromkeys(part.arrays or self.arrays)
        return ResolvedPart(
            name=name,
            label=part.label,
            arrays=[array for array in arrays if (array, part.label) != ("signal", constants.NOISE)],
            families=[
                family
                for family in part.families or self.families
                if part.label in ("signal", self._get_mechanism(family, phenomenological))
            ],
            split=part.split or self.split,
            amplitude_prior="distance" if distance_kpc else "snr",
            amplitude=distance_kpc or snr or Prior(uniform=(0, 0)),
            amplitude_scale=self.amplitude_scale,
            min_snr=self.min_snr if part.min_snr is None else part.min_snr,
            own_delays=self.own_delays if part.own_delays is None else part.own_delays,
            start_s=self.start_s or "uniform",
            gps_time=self.gps_time,
            phenomenological=phenomenological,
            glitch=glitch,
        )

    def resolve_parts(self) -> list[ResolvedPart]:
        return [self.resolve_part(name) for name in self.parts]

    def _get_amplitude_priors(self, part_name: str) -> tuple[Prior | None, Prior | None]:
        """Return (snr, distance_kpc) from the part if it has either, and otherwise from the recipe."""
        part = self.parts[part_name]
        owner = part if part.snr or part.distance_kpc else self
        return owner.snr, owner.distance_kpc

    def _get_mechanism(self, family: str, phenomenological: PhenomenologicalPrior) -> str | None:
        """Phenomenological signals have a mechanism only if none has a bounce, or all are bounces alone."""
        if family != constants.PHENOMENOLOGICAL:
            return get_family(family, self.catalogs).mechanism
        mix = phenomenological.mix
        return "rotational" if mix.bounce_only == 1 else "neutrino" if mix.no_bounce == 1 else None

    def list_used_families(self) -> list[str]:
        return list(dict.fromkeys(family for part in self.resolve_parts() for family in part.families))

    def compute_part_row_counts(self) -> dict[str, int]:
        """Divide `rows` among the parts in proportion to their shares, by the largest remainder method."""
        total_share = sum(part.share for part in self.parts.values())
        quotas = {name: self.rows * part.share / total_share for name, part in self.parts.items()}
        counts = {name: math.floor(quota) for name, quota in quotas.items()}
        for name in sorted(quotas, key=lambda name: counts[name] - quotas[name])[: self.rows - sum(counts.values())]:
            counts[name] += 1
        return counts

    def build_manifest_template(self, name: str) -> Manifest:
        """Return an unvalidated manifest with the dataset's shape and size, and one shard per part. Reads no file."""
        row_counts = self.compute_part_row_counts()
        return Manifest.model_construct(
            format_version=constants.FORMAT_VERSIONS[self.noise_source],  # type: ignore[arg-type]
            id="",
            name=name,
            detectors=self.detectors,
            sample_rate_hz=self.sample_rate_hz,
            samples=self.samples,
            classes=list(self.classes),
            spectrogram=self.spectrogram and Spectrogram(**self.spectrogram.model_dump()),
            attribution=self.build_attribution(),
            parts=[
                Part(
                    name=part.name,
                    label=part.label,
                    arrays=part.arrays,
                    shards=[Shard(path=f"{part.name}/all.h5", rows=row_counts[part.name], sha256=constants.NO_HASH)],
                )
                for part in self.resolve_parts()
            ],
        )


def _check_unique(key: str, names: Sequence[str]) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{key} names '{duplicates[0]}' twice")
