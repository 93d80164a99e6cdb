import csv
import struct

import pytest
from tensorboardX.proto.event_pb2 import Event

from ccsn_schema import CcsnError
from ccsn_training import train
from ccsn_training.engine.trainer import Trainer


def read_events(directory):
    """Parse the TFRecord format: a 64-bit length, a checksum, the message and another checksum."""
    (path,) = (directory / "tensorboard").iterdir()
    content, events = path.read_bytes(), []
    while content:
        (length,) = struct.unpack_from("<Q", content)
        events.append(Event.FromString(content[12 : 12 + length]))
        content = content[16 + length :]
    return events


def assert_exports_equal_history(directory, history):
    with (directory / "curves.csv").open(newline="") as file:
        rows = [(row["stage"], int(row["steps"]), float(row["validation_loss"])) for row in csv.DictReader(file)]
    assert rows == [(point.stage, point.steps, point.validation["loss"]) for point in history]
    scalars = [
        (value.tag, event.step, value.simple_value)
        for event in read_events(directory)
        for value in event.summary.value
        if value.tag.endswith("/validation_loss")
    ]
    assert scalars == [(f"{stage}/validation_loss", steps, pytest.approx(loss)) for stage, steps, loss in rows]


def test_exports_equal_history_during_run_and_after_resuming(toy_directory, tmp_path, monkeypatch):
    train_epoch, point_counts = Trainer._train_epoch, []

    def check_and_train_epoch(self, *arguments):
        assert_exports_equal_history(tmp_path, self.state.history)
        point_counts.append(len(self.state.history))
        return train_epoch(self, *arguments)

    monkeypatch.setattr(Trainer, "_train_epoch", check_and_train_epoch)
    for options in ({"epochs": 1}, {"epochs": 3, "max_minutes": 1e-9}, {"epochs": 3}):
        _, record = train(toy_directory, "cnn", tmp_path, batch_size=32, **options)
        assert_exports_equal_history(tmp_path, record.history)
    assert point_counts == [0, 1, 1, 2] and [point.epoch for point in record.history] == [1, 2, 3]


def test_users_curves_file_is_not_replaced(toy_directory, tmp_path):
    (tmp_path / "curves.csv").write_text("frequency,asd\n")
    with pytest.raises(CcsnError, match="not written by a run"):
        train(toy_directory, "cnn", tmp_path, epochs=1)
    assert (tmp_path / "curves.csv").read_text() == "frequency,asd\n"
