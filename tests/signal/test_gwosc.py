import pytest

from ccsn_schema import CcsnError
from ccsn_signal import download_gwosc_strain, fetch_merger_segments, read_strain
from tests.support.servers.gwosc_server import serve_gwosc
from tests.support.strain_files import START_GPS, make_strain, write_gwosc_file


def test_downloads_are_retried_and_then_work_without_the_server(tmp_path, monkeypatch):
    for detector in ("H1", "L1"):
        for offset_s in (0, 20, 40):
            write_gwosc_file(tmp_path / "server", detector, make_strain(20), start_gps=START_GPS + offset_s)
    monkeypatch.setenv("CCSN_CACHE_DIR", str(tmp_path / "cache"))
    span = (START_GPS + 5, START_GPS + 35)
    with serve_gwosc(tmp_path / "server", [START_GPS + 10.5, START_GPS + 10.5, START_GPS + 55]) as (address, requests):
        monkeypatch.setenv("GWOSC_SERVER_URL", address)
        paths, mergers = download_gwosc_strain(["H1", "L1"], *span), fetch_merger_segments(*span)
        with pytest.raises(CcsnError, match="GWOSC has no V1 strain"):
            download_gwosc_strain(["V1"], *span)
    assert sum(path.endswith(".hdf5") for path in requests) == 2 * len(paths) == 8
    assert read_strain(paths).segments == [(START_GPS + 1, START_GPS + 39)]
    assert mergers == [(START_GPS + 8.5, START_GPS + 11.5)]
    assert (download_gwosc_strain(["H1", "L1"], *span), fetch_merger_segments(*span)) == (paths, mergers)
    with pytest.raises(CcsnError, match="Cannot query GWOSC"):
        download_gwosc_strain(["H1"], START_GPS, START_GPS + 1)
    with pytest.raises(CcsnError, match="two rising GPS times"):
        download_gwosc_strain(["H1"], *span[::-1])
