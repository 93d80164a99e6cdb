"""Finds a user's model class, by import path or entry point. Importing this module does not import torch."""

import importlib
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import entry_points
from pathlib import Path

from ccsn_schema.utils.errors import CcsnError
from ccsn_training.models import MODELS
from ccsn_training.models.custom.fingerprint import is_library_file

ENTRY_POINT_GROUP = "ccsn_forge.models"


def list_installed_models() -> dict[str, str]:
    """Map each entry point's name to its import path, without importing it. Built-in names take precedence."""
    return {each.name: each.value for each in entry_points(group=ENTRY_POINT_GROUP) if each.name not in MODELS}


def is_import_path(name: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name) is not None


def get_short_name(name: str) -> str:
    """The class name of an import path; any other `name` unchanged."""
    return re.split(r"[:.]", name)[-1] if ":" in name else name


def import_object(name: str) -> object:
    """Import an entry point or an import path. A module in the working directory takes precedence for the latter."""
    path = list_installed_models().get(name, name)
    if not is_import_path(path) or ".py:" in path:
        raise CcsnError(
            f"The model {name!r} is neither an installed entry point nor an import path. "
            "Write package.module:Class, such as networks.small:Net for the class Net in networks/small.py."
        )
    with report_user_errors(f"Cannot import {path}"), _search_working_directory() if path == name else nullcontext():
        return pkgutil.resolve_name(path)


@contextmanager
def _search_working_directory() -> Iterator[None]:
    """Put the working directory first in `sys.path`. It then stays last, for imports inside the user's functions."""
    directory = str(Path.cwd())
    if directory not in sys.path:
        sys.path.append(directory)
    sys.path.insert(0, directory)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(directory)


@contextmanager
def report_user_errors(prefix: str) -> Iterator[None]:
    """Convert an exception from a user's code into a `CcsnError` that names the innermost line of that code."""
    try:
        yield
    except CcsnError:
        raise
    except (Exception, SystemExit) as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if not is_library_file(each.filename)]
        location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise CcsnError(f"{prefix}: {type(error).__name__}: {' '.join(str(error).split())}{location}") from error
