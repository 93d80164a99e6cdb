"""Search directories whose true sensitivity is known.

Background events above a statistic x have the rate exp(-x) Hz. An injection gives an event with the statistic
SNR / (snr_scale * the family's scale) + N(0, 1), so SNR50 = snr_scale * the family's scale * -log(FAR in Hz).
An injection's SNR is RANGE_KPC / distance, times a log-normal factor for its orientation, and h_rss is H_RSS_AT_1KPC /
distance.
"""

import numpy as np

from ccsn_schema.dataset.triggers import write_triggers
from ccsn_schema.format.mock_strain import INJECTION_COLUMNS, StrainRecord, write_injections
from ccsn_schema.format.triggers import SearchRecord, SearchResult, make_background_table, make_event_table

DETECTORS = ["H1", "L1"]
START_GPS = 1.4e9
INTERVAL_S = 10
RANGE_KPC = 300
H_RSS_AT_1KPC = 1e-21
FAMILY_SCALES = {"bounce": 0.7, "convection": 1.0}
STAT_THRESHOLD = 4.0
MAX_BACKGROUND_EVENTS = 3000


def _write_directory(directory, model, events, background, background_s, segments, strain, **record):
    path = directory / f"search-{len(list(directory.glob('search-*')))}"
    record = SearchRecord(detectors=DETECTORS, model={"name": model}, **record)
    events, background = (table[np.argsort(-table["stat"])] for table in (events, background))
    write_triggers(path / "triggers.h5", SearchResult(record, events, background, np.array(segments), background_s))
    if strain is not None:
        defaults = {"name": "mock", "noise_source": "gaussian", "noise_id": "design", "seed": 0, "band_hz": (24, 1600)}
        fields = {"format_version": 1, "detectors": DETECTORS, "sample_rate_hz": 4096, "segments": segments}
        (path / "strain.json").write_text(StrainRecord(**fields, **defaults | strain).model_dump_json())
    return path


def write_noise_search(directory, model, background_s, livetime_s=20_000, start_gps=START_GPS, plain=False, **strain):
    """`strain` changes the fields of strain.json, and `plain` omits that file, as for a user's recorded strain."""
    random = np.random.default_rng(strain.get("seed", 0))
    min_stat = max(STAT_THRESHOLD, np.log(max(background_s, 1) / MAX_BACKGROUND_EVENTS))
    background = make_background_table(random.poisson(background_s * np.exp(-min_stat)), DETECTORS)
    background["stat"] = min_stat + random.exponential(size=len(background))
    for detector in DETECTORS:
        background[f"time_{detector}"] = start_gps + random.uniform(0, livetime_s, len(background))
    events = make_event_table(random.poisson(livetime_s * np.exp(-min_stat)), DETECTORS)
    events["stat"] = min_stat + random.exponential(size=len(events))
    segments = [(start_gps, start_gps + livetime_s)]
    return _write_directory(
        directory, model, events, background, background_s, segments, None if plain else strain, stat_threshold=min_stat
    )


def make_injections(count, seed=0, snr_range=(3, 100), orientation=0.6, start_gps=START_GPS):
    """Return the columns of injections.csv, with SNRs that are log-uniform in `snr_range`."""
    random = np.random.default_rng([1, seed])
    columns = {name: np.zeros(count, kind) for name, kind in INJECTION_COLUMNS.items()}
    time = start_gps + INTERVAL_S * (np.arange(count) + 0.5)
    snr = np.exp(random.uniform(*np.log(snr_range), count))
    distance_kpc = RANGE_KPC * np.exp(orientation * random.normal(size=count)) / snr
    return columns | {
        "time": time,
        "start_time": time - 0.1,
        "end_time": time + 0.9,
        "family": random.choice(list(FAMILY_SCALES), count),
        "simulation": random.choice(["s15", "s27"], count),
        "network_snr": snr,
        "distance_kpc": distance_kpc,
        "h_rss": H_RSS_AT_1KPC / distance_kpc,
    }


def write_injection_search(
    directory, model, injections, snr_scale=1.0, segments=None, delay_s=0.3, record=None, **strain
):
    """Each injection's event follows its `time` by `delay_s`. `record` sets fields of the trigger file's record."""
    count, time = len(injections["time"]), injections["time"]
    events = make_event_table(count, DETECTORS)
    scale = snr_scale * np.array([FAMILY_SCALES[name] for name in injections["family"]])
    noise = np.random.default_rng([2, strain.get("seed", 0)]).normal(size=count)
    events["time"], events["stat"] = time + delay_s, injections["network_snr"] / scale + noise
    segments = segments or [(time[0] - INTERVAL_S / 2, time[-1] + INTERVAL_S / 2)]
    events, background = events[events["stat"] > STAT_THRESHOLD], make_background_table(0, DETECTORS)
    strain["injection_count"] = count
    record = {"stat_threshold": STAT_THRESHOLD} | (record or {})
    path = _write_directory(directory, model, events, background, 0.0, segments, strain, **record)
    rows = ({name: values[index].item() for name, values in injections.items()} for index in range(count))
    write_injections(path / "injections.csv", [], rows)
    return path
