"""Run pycWB on the output of `datagen strain`. benchmarks/strain/search.py starts this script in pycWB's environment.

Usage: python pycwb_driver.py JOBS_FILE CROSS_TALK_FILE

JOBS_FILE is a JSON list of the jobs that `pycwb_search.list_jobs` describes. Each writes its `result_file`.
"""

import gc
import json
import os
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import pandas
import yaml
from gwpy.timeseries import TimeSeries
from pycwb.modules.coherence_native import setup as coherence_setup
from pycwb.workflow.subflow import process_job_segment_native as job_processor
from pycwb.workflow.subflow.prepare_job_runs import prepare_job_runs
from scipy.signal import firwin, resample_poly

WARM_UP_S = 16

# pycWB has no example for supernovae. These are burst settings after light tuning, and events are ranked by rho.
SETTINGS = {
    "analysis": "2G",
    "cfg_search": "r",
    "inRate": 4096,
    "levelR": 0,
    "fLow": 32.0,
    "fHigh": 2000.0,
    "l_low": 3,
    "l_high": 8,
    "healpix": 5,
    "pattern": 10,
    "bpp": 0.001,
    "Tgap": 0.2,
    "Fgap": 128.0,
    "subnet": 0.5,
    "subcut": -1.0,
    "subrho": 3.5,
    "netRHO": 4.5,
    "netCC": 0.5,
    "Acore": 1.7,
    "delta": 0.5,
    "cfg_gamma": -1.0,
    "whiteWindow": 0.0,
    "max_energy_backend": "numba",
    "segTHR": 0,
    "save_cluster": False,
}

compute_threshold = coherence_setup.compute_threshold
select_lag_pixels = job_processor.coherence_single_lag


def write_frames(strain_directory, detectors, start, end, sample_rate_hz, directory):
    """Copy a GPS span to one GWF file for each detector, and return the paths of the frame lists."""
    for detector in detectors:
        files = (path for path in sorted(strain_directory.glob(f"*{detector}*.hdf5")) if overlaps(path, start, end))
        series = TimeSeries.read(list(map(str, files)), format="hdf5.gwosc")
        file_rate_hz = round(series.sample_rate.value)
        first = round((start - series.t0.value) * file_rate_hz)  # recorded samples can lie between GPS seconds
        samples = series.value[first : first + (end - start) * file_rate_hz].astype("float64")
        if (upsampling := sample_rate_hz // file_rate_hz) > 1:
            taps = firwin(256 * upsampling + 1, 1 / upsampling, window=("kaiser", 12))  # flat to 0.96 of Nyquist
            samples = resample_poly(samples, upsampling, 1, window=taps)
        series = TimeSeries(samples, t0=start, sample_rate=sample_rate_hz)
        series.name = series.channel = f"{detector}:STRAIN"
        frame = directory / f"{detector[0]}-{detector}_MOCK-{start}-{end - start}.gwf"
        series.write(str(frame))
        (directory / f"{detector}.txt").write_text(f"{frame}\n")
    return [str(directory / f"{detector}.txt") for detector in detectors]


def overlaps(path, start, end):
    file_start, duration_s = map(int, path.stem.split("-")[-2:])
    return file_start < end and start < file_start + duration_s


def run_job(job, cross_talk_file):
    """Search the job's segment at zero lag and in its circular slides.

    pycWB sets its pixel thresholds from the data, and frequent injections raise them. Those in the job's
    `threshold_file`, the result of a job on noise, replace them.
    """
    strain_directory, detectors, (start, end) = Path(job["strain_directory"]), job["detectors"], job["segment"]
    own_thresholds, lag_start_cpu_s = [], {}
    threshold_file = job["threshold_file"]
    replacements = cycle(json.loads(Path(threshold_file).read_text())["pixel_thresholds"] if threshold_file else [None])

    def get_threshold(*arguments, **options):
        own_thresholds.append(float(compute_threshold(*arguments, **options)))
        return next(replacements) or own_thresholds[-1]

    def time_lag(setup, lag, **options):
        lag_start_cpu_s[lag] = time.process_time()
        return select_lag_pixels(setup, lag, **options)

    coherence_setup.compute_threshold, job_processor.coherence_single_lag = get_threshold, time_lag
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        config = SETTINGS | job["settings"]
        span = start - config["segEdge"], end + config["segEdge"]
        config |= {
            "ifo": detectors,
            "refIFO": detectors[0],
            "gps_start": span[0],
            "gps_end": span[1],
            "channelNamesRaw": [f"{detector}:STRAIN" for detector in detectors],
            "frFiles": write_frames(strain_directory, detectors, *span, config["inRate"], directory),
            "filter_dir": str(cross_talk_file.parent),
            "wdmXTalk": cross_talk_file.name,
        }
        (directory / "config.yaml").write_text(yaml.safe_dump(config))
        # `pycwb run` makes these two calls too, but starts a new process for each job, which would time the imports.
        [job_segment], config, run_directory = prepare_job_runs(
            str(directory / "run"), str(directory / "config.yaml"), 1
        )
        catalog_file = Path(run_directory, config.catalog_dir, "catalog.parquet")
        start_cpu_s = time.process_time()
        job_processor.process_job_segment(run_directory, config, job_segment, catalog_file=str(catalog_file))
        end_cpu_s = time.process_time()
        os.chdir(strain_directory)  # pycWB has changed into the directory that is about to be removed.
        catalog, progress = map(pandas.read_parquet, (catalog_file, catalog_file.with_name("progress.parquet")))
    slides_start_cpu_s = lag_start_cpu_s.get(1, end_cpu_s)
    return {
        "segment": [start, end],
        "zero_lag_cpu_s": slides_start_cpu_s - start_cpu_s,
        "background_cpu_s": end_cpu_s - slides_start_cpu_s,
        "background_livetime_s": float(progress.livetime[progress.lag_idx > 0].sum()),
        "pixel_thresholds": own_thresholds,
        "events": {name: catalog[name].tolist() for name in ("lag_idx", "rho", *(f"time_{d}" for d in detectors))},
    }


def main():
    jobs, cross_talk_file = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    start = jobs[0]["segment"][0]
    warm_up = {"segment": [start, start + WARM_UP_S], "settings": jobs[0]["settings"] | {"lagSize": 2}}
    run_job(jobs[0] | warm_up, cross_talk_file)  # compiles pycWB's kernels, which must not be timed
    for job in jobs:
        gc.freeze()  # pycWB collects garbage after every lag, and would spend most of a short lag on its imports.
        Path(job["result_file"]).write_text(json.dumps(run_job(job, cross_talk_file)))


if __name__ == "__main__":
    main()
