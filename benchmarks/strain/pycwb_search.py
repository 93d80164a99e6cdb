"""Searching the output of `datagen strain` with pycWB, into directories that `analyze report` reads."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.strain.mock_searches import save_search
from ccsn_schema.format.mock_strain import STRAIN_RECORD_FILE, read_strain_record
from ccsn_schema.format.triggers import SearchRecord, SearchResult, make_background_table, make_event_table
from ccsn_signal.strain.segments import is_inside, merge_segments

MAX_JOB_S, MIN_JOB_S, EDGE_S = 600, 16, 4
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


class PycwbEnvironment(NamedTuple):
    """The interpreter that has pycWB, and its cross-talk catalogue, which is written if it does not exist."""

    python: str
    cross_talk_file: Path

    def run_jobs(self, jobs):
        """Run the jobs that have no result file."""
        if remaining := [job for job in jobs if not Path(job["result_file"]).exists()]:
            if not self.cross_talk_file.exists():  # pycWB would try to download it.
                levels = 8, 16, 32, 64, 128, 256
                self._run_offline("-m", "wdm_wavelet.catalog", "--levels", *levels, "--output", self.cross_talk_file)
            jobs_file = Path(remaining[0]["result_file"]).with_name("jobs.json")
            jobs_file.parent.mkdir(parents=True, exist_ok=True)
            jobs_file.write_text(json.dumps(remaining))
            self._run_offline("-P", Path(__file__).with_name("pycwb_driver.py"), jobs_file, self.cross_talk_file)

    def _run_offline(self, *arguments):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | ONE_THREAD
        command = ["unshare", "--map-root-user", "--net", self.python, *map(str, arguments)]
        subprocess.run(command, env=env, check=True)


def list_jobs(strain_directory, output_directory, settings, max_lag_count=0, noise_jobs=()):
    """Divide the coincident files into jobs. `settings` are pycWB's configuration keys, and include `lagStep`.

    A job takes its pixel thresholds from the last of `noise_jobs` that does not start after it.
    """
    detectors = read_strain_record(strain_directory / STRAIN_RECORD_FILE).detectors
    first, second = (merge_segments(map(_get_file_span, strain_directory.glob(f"*{name}_*"))) for name in detectors)
    jobs = []
    for span_start, span_end in (map(int, span) for span in first & second):
        for start in range(span_start + EDGE_S, span_end - EDGE_S - MIN_JOB_S + 1, MAX_JOB_S):
            end = min(start + MAX_JOB_S, span_end - EDGE_S)
            lag_count = min(max_lag_count, round((end - start) / settings["lagStep"]) - 1)
            layout = {"segLen": MAX_JOB_S, "segMLS": MIN_JOB_S, "segEdge": EDGE_S, "lagSize": 1 + lag_count}
            threshold_files = [job["result_file"] for job in noise_jobs if job["segment"][0] <= start]
            jobs.append(
                {
                    "strain_directory": str(strain_directory),
                    "detectors": detectors,
                    "segment": [start, end],
                    "settings": settings | layout,
                    "threshold_file": threshold_files[-1] if threshold_files else None,
                    "result_file": str(output_directory / f"{strain_directory.name}-{start}.json"),
                }
            )
    return jobs


def read_job_result(job):
    return json.loads(Path(job["result_file"]).read_text())


def write_search_directory(jobs, output_directory):
    """Write the directory that `search run` would, without the events and livetime that involve vetoed strain."""
    strain_directory, detectors = Path(jobs[0]["strain_directory"]), jobs[0]["detectors"]
    analysable = merge_segments(read_strain_record(strain_directory / STRAIN_RECORD_FILE).segments)
    segments = analysable & merge_segments(job["segment"] for job in jobs)
    parts, background_livetime_s = [], 0.0
    for job in jobs:
        (start, end), lag_step_s = job["segment"], job["settings"]["lagStep"]
        columns = {name: np.array(values, float) for name, values in read_job_result(job)["events"].items()}
        # pycWB gives the times of the shifted data. Lag n reads the first detector n steps later, circularly.
        shifted = f"time_{detectors[0]}"
        columns[shifted] = start + (columns[shifted] + columns["lag_idx"] * lag_step_s - start) % (end - start)
        parts.append(columns)
        is_analysable = is_inside(np.arange(start, end, lag_step_s) + lag_step_s / 2, 0, segments)
        lags = range(1, job["settings"]["lagSize"])
        background_livetime_s += lag_step_s * sum(np.sum(is_analysable & np.roll(is_analysable, -lag)) for lag in lags)
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(-columns["rho"])
    order = order[np.all([is_inside(columns[f"time_{name}"][order], 0, segments) for name in detectors], axis=0)]
    zero_lag, slides = order[columns["lag_idx"][order] == 0], order[columns["lag_idx"][order] > 0]
    events, background = make_event_table(len(zero_lag), detectors), make_background_table(len(slides), detectors)
    for table, rows in ((events, zero_lag), (background, slides)):
        table["stat"] = columns["rho"][rows]
        for detector in detectors:
            table[f"time_{detector}"] = columns[f"time_{detector}"][rows]
    events["time"] = events[f"time_{detectors[0]}"]
    record = SearchRecord(detectors=detectors, model={"name": "pycWB"})
    search = SearchResult(record, events, background, np.array(segments, float), background_livetime_s)
    return save_search(search, strain_directory, output_directory)


def _get_file_span(path):
    start, duration_s = map(int, path.stem.split("-")[-2:])
    return start, start + duration_s
