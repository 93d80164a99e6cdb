import pytest

import ccsn_training
from tests.support.toy_data import FOUR_DETECTORS, build_dataset


@pytest.fixture(scope="session")
def toy_directory(tmp_path_factory):
    """A three-detector dataset of loud tones and noise."""
    directory = tmp_path_factory.mktemp("toy") / "data"
    build_dataset(directory)
    return directory


@pytest.fixture(scope="session")
def independent_dataset(tmp_path_factory):
    """An open dataset with the distribution of `toy_directory`, and other keys."""
    return build_dataset(tmp_path_factory.mktemp("independent") / "data", "fresh")


@pytest.fixture(scope="session")
def four_detector_directory(tmp_path_factory):
    """A four-detector dataset of three classes, with stored spectrograms."""
    directory = tmp_path_factory.mktemp("four") / "data"
    build_dataset(directory, "four", arrays=("strain", "signal", "spectrogram"), **FOUR_DETECTORS)
    return directory


@pytest.fixture(scope="session")
def cnn_run(toy_directory, tmp_path_factory):
    """The directory of a finished run on `toy_directory`. Tests that modify it must copy it."""
    output_directory = tmp_path_factory.mktemp("run") / "cnn"
    return ccsn_training.train(toy_directory, "cnn", output_directory, epochs=3, batch_size=16)[0]
