"""Exports the learning curves while a run trains: curves.csv, and TensorBoard events."""

import csv
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from tensorboardX import RecordWriter
from tensorboardX.proto import event_pb2, summary_pb2

from ccsn_schema.format.model_identity import ValidationRecord
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import write_atomically
from ccsn_training.runs.directory import RunDirectory

_POSITION_COLUMNS = ("stage", "epoch", "steps", "minutes", "learning_rate")
_EVENT_FILE_PATTERN = "events.out.tfevents.{}.ccsn"


class CurveWriter:
    """Keeps both exports equal to the history in run.json."""

    def __init__(self, directory: RunDirectory, events: RecordWriter, trained_minutes: float) -> None:
        self._directory, self._events = directory, events
        self._start_time = time.time() - 60 * trained_minutes  # TensorBoard's relative time then excludes pauses
        self._written_count = 0
        self._write_event(0, 0, file_version="brain.Event:2")
        # Makes a running TensorBoard discard the points of the previous event file.
        self._write_event(0, 0, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))

    def write_history(self, history: Sequence[ValidationRecord]) -> None:
        """`history` must extend that of the previous call."""
        for point in history[self._written_count :]:
            scalars = {"epoch": point.epoch, "learning_rate": point.learning_rate} | _flatten_losses(point)
            values = [{"tag": f"{point.stage}/{name}", "simple_value": value} for name, value in scalars.items()]
            self._write_event(point.steps, point.minutes, summary=summary_pb2.Summary(value=values))
        self._written_count = len(history)
        self._events.flush()
        self._write_csv(history)

    def _write_event(self, step: int, minutes: float, **content: object) -> None:
        event = event_pb2.Event(wall_time=self._start_time + 60 * minutes, step=step, **content)
        self._events.write(event.SerializeToString())

    def _write_csv(self, history: Sequence[ValidationRecord]) -> None:
        rows = [
            point.model_dump(include=set(_POSITION_COLUMNS))
            | {"stage": re.sub(r"^(?=[-=+@\s])", "'", point.stage)}  # not a spreadsheet formula
            | _flatten_losses(point)
            for point in history
        ]
        columns = dict.fromkeys([*_POSITION_COLUMNS, *(name for row in rows for name in row)])
        with (
            write_atomically(self._directory.curves_path, durable=False) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(rows)


@contextmanager
def open_curve_writer(directory: RunDirectory, trained_minutes: float) -> Iterator[CurveWriter]:
    """Replace the run's event files with a new one, because resuming drops the points after the checkpoint."""
    if directory.curves_path.exists():
        with directory.curves_path.open(encoding="utf-8", errors="replace") as file:
            if (start := file.read(len(header := ",".join(_POSITION_COLUMNS)))) and start != header:
                raise CcsnError(f"{directory.curves_path} was not written by a run. Move it, or choose another --out.")
    directory.events_path.mkdir(exist_ok=True)
    for path in directory.events_path.glob(_EVENT_FILE_PATTERN.format("*")):
        path.unlink()
    path = directory.events_path.absolute() / _EVENT_FILE_PATTERN.format(f"{time.time():.6f}")
    with closing(RecordWriter(str(path))) as events:
        yield CurveWriter(directory, events, trained_minutes)


def _flatten_losses(point: ValidationRecord) -> dict[str, float]:
    phases = {"training": point.training, "validation": point.validation}
    return {f"{phase}_{name}": value for phase, terms in phases.items() for name, value in terms.items()}
