"""The versions of installed distributions, found without importing them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from ccsn_schema.utils.errors import CcsnError


@cache
def get_installed_versions(*names: str) -> dict[str, str]:
    """Return the version of each of `names` that is installed, without a local suffix such as `+cpu`."""
    versions = {}
    for name in names:
        with suppress(PackageNotFoundError):
            versions[name] = version(name).partition("+")[0]
    return versions


def require_libraries(names: Sequence[str], purpose: str) -> None:
    """Raise an error that begins with `purpose` unless all of `names` are installed."""
    if missing := [name for name in names if name not in get_installed_versions(*names)]:
        raise CcsnError(f"{purpose} needs {', '.join(missing)}. Run: pip install {' '.join(missing)}")
