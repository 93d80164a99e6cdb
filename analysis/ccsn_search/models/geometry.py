"""The detectors' geometry, which only the output of `datagen strain` records."""

from ccsn_schema.format.manifest import DetectorGeometry
from ccsn_schema.format.mock_strain import FILE_TAG, STRAIN_RECORD_FILE, read_strain_record
from ccsn_signal import Strain


def read_geometry(strain: Strain) -> tuple[DetectorGeometry, ...]:
    """Return the geometry of `strain.detectors`, or nothing unless strain.json files give it for all of them."""
    record_paths = {path.with_name(STRAIN_RECORD_FILE) for path in strain.paths if FILE_TAG in path.name}
    records = [read_strain_record(path) for path in sorted(record_paths) if path.is_file()]
    by_name = {detector.name: detector for record in records for detector in record.geometry}
    return tuple(by_name[name] for name in strain.detectors) if by_name.keys() >= set(strain.detectors) else ()
