"""Total energy: a statistic that assumes nothing about the signal."""

from typing import Never

from torch import Tensor

from ccsn_training.models.base import Model, Output


class Energy(Model[Never]):
    """The sum of the squared whitened samples of all detectors.

    In noise it is chi-squared, with two degrees of freedom per frequency bin in the band and detector. With a signal
    it is noncentral chi-squared, and the noncentrality is the squared network SNR.
    """

    def infer(self, strain: Tensor) -> Output:
        return Output(strain.square().sum((1, 2)))
