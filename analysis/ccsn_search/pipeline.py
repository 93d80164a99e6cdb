"""`run_search`: from strain to events with false-alarm rates."""

import hashlib
import json
import logging
import math
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ccsn_schema import __version__
from ccsn_schema.dataset.triggers import write_triggers
from ccsn_schema.format.triggers import TRIGGERS_FILE, InputFile, SearchRecord, SearchResult
from ccsn_schema.utils.console import show_progress
from ccsn_schema.utils.durations import SECONDS_PER_UNIT, parse_duration_s
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import compute_file_sha256
from ccsn_schema.utils.output_paths import check_output_directory
from ccsn_search.execution import WorkerSetup, run_locally, run_on_cluster
from ccsn_search.models.base import SearchModel
from ccsn_search.models.loading import ModelReference
from ccsn_search.output_directory import PAGE_FILE, SearchDirectory
from ccsn_search.plan import MAX_BACKGROUND_S, SearchPlan, plan_search
from ccsn_search.report.summary import describe_plan, describe_training_overlap
from ccsn_search.results import assemble_result
from ccsn_search.scan import ScanResult
from ccsn_signal import Strain, read_strain
from ccsn_signal.strain.conditioning import clip_band
from ccsn_signal.strain.segments import SegmentSource, merge_segments, to_tuples

_log = logging.getLogger(__name__)


def run_search(
    paths: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    model: str | os.PathLike[str] | None = None,
    model_class: str | None = None,
    background: str | None = None,
    detectors: Sequence[str] | None = None,
    channels: Collection[str] = (),
    segments: SegmentSource | None = None,
    veto: SegmentSource | None = None,
    on_source: tuple[float, float] | None = None,
    band: tuple[float, float] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    device: str | None = None,
    log: Callable[[str], object] = _log.info,
) -> SearchResult:
    """Search strain for supernova signals. The arguments are the options of `search run`; see docs/search.md.

    Args:
        paths: anything that `ccsn_signal.read_strain` takes, or its result.
        out: the directory for triggers.h5 and index.html, in which an interrupted search resumes; None writes nothing.
        log: called with the description of the data and the plan, before the scan starts.
    """
    background_s = None if background is None else parse_duration_s(str(background), "--background")
    _check_options(background_s, on_source, band, workers, scheduler)
    if out is not None:
        check_output_directory(Path(out))
    if isinstance(paths, Strain):
        strain = paths.select(detectors, segments, veto)
    else:
        strain = read_strain(paths, detectors, segments, veto, channels=channels)
    strain = strain.select(sorted(strain.detectors))
    reference = ModelReference.resolve(model, strain, model_class, device)
    search_model = reference.load()
    if required := search_model.required_detectors:
        if not set(required) <= set(strain.detectors):
            raise CcsnError(
                f"The model '{reference.name}' needs {', '.join(required)}, but the strain has "
                f"{', '.join(strain.detectors)}. Choose another --model."
            )
        strain = strain.select(required)
    band_hz = (float(band[0]), float(band[1])) if band else search_model.get_default_band()

    plan = plan_search(strain, search_model, background_s, on_source)
    clipped_bands = [clip_band(block, band_hz, search_model.get_sample_rate(block)) for block in plan.blocks]
    search_model.check_spectra(plan.select_representative_blocks(), band_hz)
    log(describe_plan(plan, strain, clipped_bands))
    reference = replace(reference, threshold=search_model.calibrate_threshold(band_hz))
    record = _make_record(strain, plan, search_model, band_hz, on_source, reference.threshold)
    if record.training_overlap:
        _log.warning(describe_training_overlap(record))

    directory = None if out is None else SearchDirectory(Path(out), record.id)
    with directory.lock() if directory else nullcontext():
        result = directory.read_finished() if directory else None
        if result is None:
            setup = WorkerSetup(record.id, reference, record.model.id, band_hz)
            scans = _run_tasks(plan, search_model, setup, directory, workers, scheduler, log)
            result = assemble_result(record, plan, strain, scans)
            if directory:
                directory.copy_injections(strain.paths)
                write_triggers(directory.path / TRIGGERS_FILE, result)
        if directory:
            from ccsn_search.report.page import write_page

            directory.delete_tasks()
            write_page(directory.path / PAGE_FILE, result, plan, band_hz)
    return result


def _check_options(
    background_s: float | None,
    on_source: tuple[float, float] | None,
    band: tuple[float, float] | None,
    worker_count: int,
    scheduler: str | None,
) -> None:
    if background_s is not None and background_s > MAX_BACKGROUND_S:
        raise CcsnError(f"--background can be at most {MAX_BACKGROUND_S / SECONDS_PER_UNIT['y']:g}y.")
    if on_source is not None and not 0 <= on_source[0] < on_source[1] < math.inf:
        raise CcsnError(f"--on-source needs GPS times START < END; found {on_source[0]:.15g} and {on_source[1]:.15g}.")
    if band is not None and not 0 < band[0] < band[1]:
        raise CcsnError(f"--band needs 0 < LOW < HIGH, in Hz; found {band[0]:g} and {band[1]:g}.")
    if worker_count < 1:
        raise CcsnError(f"--workers must be at least 1; found {worker_count}.")
    if worker_count > 1 and scheduler:
        raise CcsnError("Give --workers or --scheduler, not both.")


def _make_record(
    strain: Strain,
    plan: SearchPlan,
    model: SearchModel,
    band_hz: tuple[float, float],
    on_source: tuple[float, float] | None,
    threshold: float | None,
) -> SearchRecord:
    analysed = merge_segments(interval for block in plan.blocks for interval in block.segments)
    slides = [
        {"detectors": each.network.detectors, "slide_count": len(each.shifts), "min_shift_s": each.shifts.start}
        for each in plan.networks
    ]
    band = [band_hz[0], band_hz[1] if math.isfinite(band_hz[1]) else None]
    record = SearchRecord(
        detectors=list(strain.detectors),
        model=model.scorer.identity,
        settings={"band_hz": band, "gate_sigma": model.gate_sigma, "networks": slides},
        inputs=[InputFile(name=path.name, sha256=compute_file_sha256(path)) for path in strain.paths],
        cluster_window_s=model.cluster_window_s,
        stat_threshold=threshold,
        on_source=on_source,
        training_overlap=to_tuples(analysed & merge_segments(model.list_training_segments())),
        software={"ccsn-forge": __version__},
    )
    # The other fields determine stat_threshold, but its last digits can differ between devices.
    digest = hashlib.sha256(record.model_dump_json(exclude={"stat_threshold"}).encode())
    for detector, recordings in strain.recordings.items():
        digest.update(json.dumps(to_tuples(strain.get_good_segments(detector))).encode())
        for channel in (channel for recording in recordings for channel in recording.channels):
            source = channel.source
            digest.update(source.tobytes() if isinstance(source, np.ndarray) else source.key.encode())
    return record.model_copy(update={"id": digest.hexdigest()[:32]})


def _run_tasks(
    plan: SearchPlan,
    model: SearchModel,
    setup: WorkerSetup,
    directory: SearchDirectory | None,
    worker_count: int,
    scheduler: str | None,
    log: Callable[[str], object],
) -> list[tuple[int, ScanResult]]:
    """Every task's network index and result, in the plan's order whatever the order of completion."""
    network_indices, results, remaining_s = {}, {}, 0
    for task in plan.generate_tasks():
        network_indices[task.name] = task.network_index
        if directory and (stored := directory.read_task(task.name)):
            results[task.name] = stored
        else:
            remaining_s += task.livetime_s
    if results:
        log(f"Resuming: {len(results):,} of {len(network_indices):,} tasks are done.")
    tasks = (task for task in plan.generate_tasks() if task.name not in results)
    if worker_count > 1 or scheduler:
        completed = run_on_cluster(tasks, setup, worker_count, scheduler)
    else:
        completed = run_locally(tasks, model, setup.band_hz)
    with show_progress("Searching", remaining_s, "seconds") as advance:
        for task, result in completed:
            if directory:
                directory.write_task(task.name, result)
            results[task.name] = result
            advance(task.livetime_s)
    return [(network_index, results[name]) for name, network_index in network_indices.items()]
