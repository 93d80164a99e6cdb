"""Writing a directory of mock strain: the noise first, then the transients, and strain.json last."""

import json
import shutil
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from ccsn_datagen.config.recipe import Recipe
from ccsn_datagen.injection.geometry import compute_geometry_fingerprint, load_geometry
from ccsn_datagen.pipeline.plan import collect_credits
from ccsn_datagen.pipeline.provenance import GENERATOR_REVISION, get_software_versions
from ccsn_datagen.pipeline.strain.background import Background, GaussianBackground, RecordedBackground
from ccsn_datagen.pipeline.strain.gwosc_file import SAMPLE_BYTES, GwoscFile, GwoscFileWriter
from ccsn_datagen.pipeline.strain.transients import JITTER_S, Schedule, Transient, TransientGenerator
from ccsn_schema.format import constants, mock_strain
from ccsn_schema.utils.concurrency import prefetch_map
from ccsn_schema.utils.console import show_progress
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import compute_file_sha256, lock_directory, sync_to_disk
from ccsn_schema.utils.hashing import compute_sha256
from ccsn_schema.utils.output_paths import LOCK_PREFIX, check_free_space, check_output_directory, list_user_files
from ccsn_signal.fft import find_fast_length

DEFAULT_GLITCH_INTERVAL_S = 60.0
_MIN_GLITCH_INTERVAL_S = 1.0
_MAX_DURATION_S = 366 * 86_400
_METADATA_BYTES_PER_FILE = 2**18
_PARTIAL_SUFFIX = ".partial"  # so that no reader takes the files of a killed run for strain


class MockStrainBuilder:
    """Validates the request and draws the transients' times when constructed. `write` generates the samples.

    Args:
        duration_s: the length of simulated noise, or the most analysable time to take from recorded strain.
        signal_interval_s: the time between signals; None for no signals.
        glitch_interval_s: the mean time between glitches in each detector, if the recipe has a glitch part.
    """

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        duration_s: float | None,
        signal_interval_s: float | None,
        glitch_interval_s: float | None,
    ) -> None:
        _check_background(recipe, duration_s)
        _check_intervals(name, recipe, signal_interval_s, glitch_interval_s)
        used_parts = {
            part.name: recipe.parts[part.name]
            for part in recipe.resolve_parts()
            if part.label == constants.GLITCH or (part.is_signal and signal_interval_s)
        }
        self.name, self.recipe = name, recipe
        self.geometry = load_geometry(recipe)
        whole_duration_s = None if duration_s is None else round(duration_s)
        self.background: Background = (
            RecordedBackground(recipe, whole_duration_s)
            if recipe.recorded_noise
            else GaussianBackground(recipe, whole_duration_s or 0)
        )
        self.size_bytes = SAMPLE_BYTES * sum(file.sample_count for file in self.background.files)
        self.generator = TransientGenerator(name, recipe.model_copy(update={"parts": used_parts}), self.geometry)
        self.signal_interval_s = signal_interval_s
        has_glitches = any(part.label == constants.GLITCH for part in used_parts.values())
        self.glitch_interval_s = (glitch_interval_s or DEFAULT_GLITCH_INTERVAL_S) if has_glitches else None

    def write(self, directory: Path) -> mock_strain.StrainRecord:
        """Write into a hidden subdirectory, so that an interrupted run leaves no strain without its injections."""
        check_strain_directory(directory)
        required_bytes = self.size_bytes + _METADATA_BYTES_PER_FILE * len(self.background.files)
        check_free_space(directory, required_bytes, "Lower --duration, or choose another --out.")
        schedules = self._schedule_transients()
        directory.mkdir(parents=True, exist_ok=True)
        staging_directory = directory / f"{LOCK_PREFIX}strain"
        with lock_directory(directory):
            check_strain_directory(directory)
            shutil.rmtree(staging_directory, ignore_errors=True)
            try:
                staging_directory.mkdir()
                record = self._write_files(staging_directory, schedules)
                record_path = staging_directory / mock_strain.STRAIN_RECORD_FILE
                paths = sorted(staging_directory.iterdir(), key=record_path.__eq__)  # strain.json is last
                for path in paths:
                    sync_to_disk(path)
                for path in paths:
                    path.rename(directory / path.name.removesuffix(_PARTIAL_SUFFIX))
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
        return record

    def _schedule_transients(self) -> dict[str, Schedule]:
        schedules = {}
        if self.signal_interval_s:
            schedules = self.generator.schedule_signals(self.background.segments, self.signal_interval_s)
            if not any(len(schedule.keys) for schedule in schedules.values()):
                raise CcsnError(
                    f"The strain is too short for a signal every {self.signal_interval_s:g} s. Lower --inject-every, "
                    "or use more strain."
                )
        if self.glitch_interval_s:
            schedules |= self.generator.schedule_glitches(self.background.segments, self.glitch_interval_s)
        return schedules

    def _write_files(self, directory: Path, schedules: dict[str, Schedule]) -> mock_strain.StrainRecord:
        description = f"Mock strain from ccsn-forge, recipe {self.name}, with {self.recipe.noise_source} noise"
        writers = [
            GwoscFileWriter(directory / f"{file.name}{_PARTIAL_SUFFIX}", file, description)
            for file in self.background.files
        ]
        with show_progress("noise", len(writers), "files") as advance:
            for _ in prefetch_map(self._write_noise, writers):
                advance(1)
        with show_progress("transients", sum(len(each.keys) for each in schedules.values()), "transients") as advance:
            records = sorted(self._add_transients(writers, schedules, advance), key=itemgetter("time"))
        injections = [record for record in records if "family" in record]
        if self.signal_interval_s:
            mock_strain.write_injections(directory / mock_strain.INJECTIONS_FILE, self.recipe.detectors, injections)
        if self.glitch_interval_s:
            glitches = (record for record in records if "kind" in record)
            mock_strain.write_table(directory / mock_strain.GLITCHES_FILE, mock_strain.GLITCH_COLUMNS, glitches)
        paths = sorted(directory.iterdir())
        names = [path.name.removesuffix(_PARTIAL_SUFFIX) for path in paths]
        hashes = dict(zip(names, prefetch_map(compute_file_sha256, paths), strict=True))
        record = self._build_record(len(injections), hashes)
        (directory / mock_strain.STRAIN_RECORD_FILE).write_text(record.model_dump_json(indent=1), encoding="utf-8")
        return record

    def _write_noise(self, writer: GwoscFileWriter) -> None:
        first = 0
        for samples in self.background.generate_samples(writer.file):
            writer.write_samples(first, samples)
            first += len(samples)

    def _add_transients(
        self, writers: Sequence[GwoscFileWriter], schedules: dict[str, Schedule], advance: Callable[[float], object]
    ) -> list[dict[str, Any]]:
        """Add every transient to the files that it overlaps, and return the transients' records."""
        records = []
        margin_s = self.generator.duration_s
        for block in self.background.generate_psd_blocks(self.generator.grid) if schedules else ():
            span = block.start_gps - margin_s, block.end_gps + margin_s
            nearby = [writer for writer in writers if _overlaps(writer.file, *span)]
            for part_name, schedule in schedules.items():
                for transient in self.generator.generate_transients(part_name, schedule, block):
                    self._add_transient(transient, nearby)
                    records.append(transient.record)
                    advance(1)
        return records

    def _add_transient(self, transient: Transient, writers: Sequence[GwoscFileWriter]) -> None:
        for writer in writers:
            file, index = writer.file, self.recipe.detectors.index(writer.file.detector)
            end_gps = transient.start_gps + transient.duration_s
            if _overlaps(file, transient.start_gps, end_gps) and transient.spectra[index].any():
                writer.write_samples(*transient.synthesize(index, file.start_gps, file.sample_rate_hz), accumulate=True)

    def _build_record(self, injection_count: int, hashes: dict[str, str]) -> mock_strain.StrainRecord:
        recipe = self.recipe
        glitches = [
            [recipe.parts[part.name].share, part.glitch.model_dump(mode="json"), part.amplitude_scale]
            for part in recipe.resolve_parts()
            if part.label == constants.GLITCH
        ]
        noise_settings: list[Any] = [
            GENERATOR_REVISION,
            [[detector.name, compute_geometry_fingerprint(detector)] for detector in self.geometry],
            [self.background.identity, recipe.sample_rate_hz, recipe.band_hz],
            [glitches, self.glitch_interval_s, recipe.duration_s] if glitches else [],
        ]
        return mock_strain.StrainRecord(
            format_version=mock_strain.FORMAT_VERSION,
            name=self.name,
            noise_source=recipe.noise_source,
            noise_id=compute_sha256([json.dumps(noise_settings, sort_keys=True).encode()]),
            seed=recipe.seed,
            detectors=recipe.detectors,
            sample_rate_hz=recipe.sample_rate_hz,
            band_hz=recipe.band_hz,
            segments=self.background.segments,
            injection_count=injection_count,
            glitch_rate_hz=1 / self.glitch_interval_s if self.glitch_interval_s else 0,
            geometry=self.geometry,
            credits=collect_credits(self.generator.recipe, self.generator.waveforms),
            recipe=recipe.as_json(),
            software=get_software_versions(),
            files=hashes,
        )


def check_strain_directory(directory: Path) -> None:
    check_output_directory(directory)
    if names := list_user_files(directory):
        raise CcsnError(f"{directory} is not empty: it holds '{names[0]}'. Choose another --out, or delete it.")


def _overlaps(file: GwoscFile, start_gps: float, end_gps: float) -> bool:
    return file.start_gps < end_gps and start_gps < file.end_gps


def _check_background(recipe: Recipe, duration_s: float | None) -> None:
    if recipe.noise_generator:
        raise CcsnError("noise_generator produces whitened rows only, so `datagen strain` cannot use it. Remove it.")
    if duration_s is None and not recipe.recorded_noise:
        raise CcsnError("Simulated noise needs --duration, such as --duration 2h.")
    if duration_s is not None and not 1 <= duration_s <= _MAX_DURATION_S:
        raise CcsnError(f"--duration is {duration_s:g} s, but must be from 1s to 1y.")
    if find_fast_length(recipe.sample_rate_hz) != recipe.sample_rate_hz:
        raise CcsnError(
            f"sample_rate_hz is {recipe.sample_rate_hz:g}, but strain files need an even number with no prime factor "
            "above 5, such as 4096."
        )


def _check_intervals(
    name: str, recipe: Recipe, signal_interval_s: float | None, glitch_interval_s: float | None
) -> None:
    parts = recipe.resolve_parts()
    if signal_interval_s is not None:
        if not any(part.is_signal for part in parts) or not recipe.amplitude_scale:
            raise CcsnError(
                f"--inject-every needs a recipe with a signal part and amplitude_scale > 0, unlike '{name}'."
            )
        if signal_interval_s < (min_interval_s := recipe.duration_s + JITTER_S):
            raise CcsnError(
                f"--inject-every is {signal_interval_s:g} s, but signals would overlap below {min_interval_s:g} s."
            )
    if glitch_interval_s is not None:
        if not any(part.label == constants.GLITCH for part in parts):
            raise CcsnError(f"--glitch-every needs a glitch part, which '{name}' lacks. Add --set parts.glitch=1.")
        if glitch_interval_s < _MIN_GLITCH_INTERVAL_S:
            raise CcsnError(
                f"--glitch-every is {glitch_interval_s:g} s, but must be at least {_MIN_GLITCH_INTERVAL_S:g} s."
            )
