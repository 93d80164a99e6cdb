"""A hash of a class and of the user's functions, classes and constants that it refers to, directly or not."""

import ast
import dataclasses
import dis
import hashlib
import inspect
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARY_PREFIXES = (
    "<frozen ",
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[2]),
)


def is_library_file(path: str) -> bool:
    """Whether `path` belongs to the standard library, an installed package or this package."""
    return path.startswith(_LIBRARY_PREFIXES)


def compute_code_hash(model_class: type) -> str:
    """SHA-256 that ignores comments, formatting and definitions that `model_class` does not use."""
    tokens = _CodeWalker(model_class.__module__.partition(".")[0]).describe_value(model_class)
    return hashlib.sha256("\0".join(tokens).encode(errors="backslashreplace")).hexdigest()


class _CodeWalker:
    """Follows references within `package`, and into any other module that is not a library."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._visited: dict[int, object] = {}

    def describe_value(self, value: Any) -> Iterator[str]:
        if value is None or isinstance(value, int | float | complex | str | bytes):
            yield repr(value)
        elif isinstance(value, dict):  # without its tensors: those are usually a cache, which fills as the model runs
            yield from self.describe_value([item for item in value.items() if not hasattr(item[1], "shape")])
        elif isinstance(value, tuple | list | set | frozenset):
            descriptions = [repr(list(self.describe_value(item))) for item in value]
            yield from sorted(descriptions) if isinstance(value, set | frozenset) else descriptions
        elif id(value) not in self._visited:
            self._visited[id(value)] = value
            yield from self._describe_object(value)

    def _describe_object(self, value: Any) -> Iterator[str]:
        if isinstance(value, type):
            yield value.__name__
            if self._is_user_module(value.__module__):
                members = {key: each for key, each in vars(value).items() if callable(each) or key[:2] != "__"}
                members.pop("__annotate_func__", None)
                yield from self.describe_value((value.__bases__, members))
        elif isinstance(value, property):
            yield from self.describe_value(value.fget)
        elif hasattr(value, "__wrapped__"):
            yield from self.describe_value(value.__wrapped__)
        elif isinstance(value, FunctionType) and self._is_user_module(value.__module__):
            yield from self._describe_function(value)
        elif dataclasses.is_dataclass(value):
            yield from self.describe_value([getattr(value, field.name) for field in dataclasses.fields(value)])
        elif hasattr(value, "tolist"):  # an array or a tensor
            yield repr(value.tolist())
        else:
            yield getattr(value, "__name__", type(value).__name__)

    def _describe_function(self, function: FunctionType) -> Iterator[str]:
        code_objects = list(_iterate_code_objects(function.__code__))
        try:
            yield ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
        except (OSError, SyntaxError):  # defined by `exec` or at the interactive prompt
            yield from self.describe_value([(code.co_code, code.co_names, code.co_consts) for code in code_objects])
        yield from self.describe_value((function.__defaults__, function.__kwdefaults__))
        global_names = sorted(
            {
                each.argval
                for code in code_objects
                for each in dis.get_instructions(code)
                if each.opname == "LOAD_GLOBAL"
            }
        )
        attributes = sorted({name for code in code_objects for name in code.co_names})
        values = [function.__globals__.get(name) for name in global_names]
        modules: list[ModuleType] = []
        for value in values:  # grows, so that `module.attribute` is followed
            if not isinstance(value, ModuleType):
                yield from self.describe_value(value)
            elif self._is_user_module(value.__name__) and value not in modules:
                modules.append(value)
                values.extend(vars(value).get(name) for name in attributes)

    def _is_user_module(self, name: str | None) -> bool:
        path = getattr(sys.modules.get(name or ""), "__file__", None)
        return (name or "").partition(".")[0] == self._package or bool(path and not is_library_file(path))


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_objects(constant)
