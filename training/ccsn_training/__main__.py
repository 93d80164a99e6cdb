"""``python -m ccsn_training`` and ``torchrun -m ccsn_training``."""

from ccsn_training.cli import main

main(prog_name="train")
