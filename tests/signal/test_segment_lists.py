import pytest

from ccsn_schema import CcsnError
from ccsn_signal import read_segment_list

EXPECTED = [(1238166018, 1238170549.5), (1238170954, 1238172929)]


@pytest.mark.parametrize(
    "text",
    [
        "1238166018 1238170549.5\n1238170954 1238172929",
        "\ufeffstart,end\r\n1238170954,1238172929\r\n,\r\n1238166018,1238170549.5\r\n",
        'O3a vetoes for H1\n\n"start";"end"\n"1238166018";"1238170549.5"\n1238170954;1238172929 # noisy\n',
        "1238166018\t1238170549.5\t4531.5\r1.238170954e9\t1238172929\t1975\r",
        "# seg start stop duration\n0 1238166018 1238170549.5 4531.5\n1 1238170954 1238172929 1975\n",
        'note,gps_end,gps_start\n"wind, 30 km/h",1238170549.5,1238166018\n,1238172929,1238170954\n',
        "1238166018 1238170000\n1238169000 1238170549.5\n1238170954 1238172929\n",
    ],
)
def test_text_layouts(text, tmp_path):
    (path := tmp_path / "list.txt").write_bytes(text.encode())
    assert read_segment_list(path) == EXPECTED


@pytest.mark.parametrize("name", ["list.txt", "list.h5", "flag.h5", "flag.json", "flag.xml"])
def test_files_written_by_gwpy(name, tmp_path):
    from gwpy.segments import DataQualityFlag, SegmentList

    flag = DataQualityFlag("H1:TEST:1", active=EXPECTED, known=[(1238166000, 1238173000)])
    if name.startswith("flag"):
        flag.write(tmp_path / name, **({"format": "ligolw"} if name.endswith("xml") else {}))
    else:
        SegmentList(flag.active).write(tmp_path / name, **({"path": "H1"} if name.endswith("h5") else {}))
    assert read_segment_list(tmp_path / name) == EXPECTED


def test_a_gate_list_covers_each_gate_with_its_taper(tmp_path):
    (path := tmp_path / "gates.txt").write_text("1238170292.5 0.25 0.5\n")
    assert read_segment_list(path) == [(1238170291.75, 1238170293.25)]


@pytest.mark.parametrize(
    "line",
    [
        "1238170954",
        "1238172929 1238170954",
        "1238170954 1238172929 7",
        "1238170954,5;1238172929,5",
        "1,238,170,954 1,238,172,929",
        "1238170954 nan",
        "2019-04-01 2019-04-02",
    ],
)
def test_an_ambiguous_line_is_refused_by_number(line, tmp_path):
    (path := tmp_path / "list.txt").write_text(f"# comment\n{line}\n")
    with pytest.raises(CcsnError, match="line 2"):
        read_segment_list(path)
