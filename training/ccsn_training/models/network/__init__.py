"""The coherent statistic for separated detectors. docs/network-model.md gives its equations."""
