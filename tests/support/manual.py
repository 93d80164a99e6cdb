"""Running the manual's code blocks at a reduced size.

As a script, this file wraps an installed program: it reduces the sizes in the arguments, then executes the program.
"""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

MAX_ROW_COUNT = 128
"""The least that gives every part of every built-in recipe a row."""
FULL_SIZE_RECIPE = "full-band"
"""On the card of lvk-coherent. One of its parts needs 1,000 rows, and the whole build takes 2 s."""
WRAPPED_PROGRAMS = ("datagen", "train", "analyze", "search", "torchrun")


class CodeBlock(NamedTuple):
    language: str
    file_name: str | None
    text: str


def read_code_blocks(page):
    pattern = r'^ *```(\w*)(?: title="([^"]+)")?\n(.*?)^ *```$'
    return [CodeBlock(*match.groups()) for match in re.finditer(pattern, page.read_text(), re.DOTALL | re.MULTILINE)]


def write_executable(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def write_wrappers(directory):
    for program in WRAPPED_PROGRAMS:
        write_executable(directory / program, f'exec "{sys.executable}" -S "{__file__}" {program} "$@"')


def pop_option(arguments, option):
    """Remove `option VALUE` from `arguments`, and return VALUE or None."""
    if option not in arguments:
        return None
    index = arguments.index(option)
    return arguments.pop(index) and arguments.pop(index)


def reduce_arguments(program, arguments):
    command = (program, arguments[0])
    if command == ("datagen", "build") and FULL_SIZE_RECIPE not in arguments:
        arguments += ["--rows", str(min(MAX_ROW_COUNT, int(pop_option(arguments, "--rows") or MAX_ROW_COUNT)))]
    elif command == ("datagen", "strain"):
        arguments += ["--duration", "200s"] * bool(pop_option(arguments, "--duration"))
    elif command == ("search", "run"):
        arguments += ["--background", "3h"] * (pop_option(arguments, "--background") is not None)
    elif command == ("analyze", "report"):
        pop_option(arguments, "--fpr")
        arguments += ["--far", "100/d"] * bool(pop_option(arguments, "--far"))
    elif command == ("train", "run") or program == "torchrun":
        pop_option(arguments, "--epochs")
        arguments += ["--epochs", "2" if "supcon" in arguments else "1"]
    if program == "torchrun":
        pop_option(arguments, "--nproc-per-node")
        arguments[:0] = ["--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return arguments


if __name__ == "__main__":
    name, *given = sys.argv[1:]
    os.execv(Path(sys.executable).with_name(name), [name, *reduce_arguments(name, given)])
