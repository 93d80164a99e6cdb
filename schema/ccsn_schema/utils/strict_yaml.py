"""A YAML loader with YAML 1.2 scalars, size limits, and an error for a duplicate key."""

import re
from collections.abc import Hashable
from typing import Any, ClassVar

import yaml

from ccsn_schema.utils.errors import CcsnError

MAX_BYTES = 2**18
_MAX_VALUES = 200_000
_MAX_DEPTH = 32

# PyYAML implements YAML 1.1, in which `yes` is a boolean, `010` is octal, `1:30` is 90 and `3e6` is a string.
_CORE_SCHEMA = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{name}", re.compile(rf"(?:{pattern})\Z")) for name, pattern in _CORE_SCHEMA.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value.lower() in seen_keys:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen_keys.add(key.value.lower())
        return super().construct_mapping(node, deep)


def _construct_int(loader: _Loader, node: yaml.ScalarNode) -> int:
    text = loader.construct_scalar(node)
    return int(text, 0 if text.startswith(("0o", "0x")) else 10)


_Loader.add_constructor("tag:yaml.org,2002:int", _construct_int)


def load_yaml(text: bytes | str, location: str) -> Any:
    """Parse one YAML document. `location` names its source in error messages."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_expanded_size(root, location)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise CcsnError(f"{location}{line}: {problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise CcsnError(f"{location} is not UTF-8 text ({error.reason} at position {error.position}).") from None
    except ValueError as error:
        raise CcsnError(f"{location} holds a value that cannot be read: {error}") from None
    except RecursionError:
        raise CcsnError(f"{location} is refused: it is nested too deeply (the limit is {_MAX_DEPTH} levels).") from None


def _check_expanded_size(root: yaml.Node, location: str) -> None:
    """Limit the size and depth after alias expansion, by which a small file can represent billions of values."""
    level, value_count = [root], 0
    for _ in range(_MAX_DEPTH):
        children: list[yaml.Node] = []
        for node in level:
            if isinstance(node, yaml.MappingNode):
                children += [child for pair in node.value for child in pair]
            elif isinstance(node, yaml.SequenceNode):
                children += node.value
            if value_count + len(children) > _MAX_VALUES:
                raise CcsnError(f"{location} is refused: its aliases expand past the limit of {_MAX_VALUES:,} values.")
        if not children:
            return
        level, value_count = children, value_count + len(children)
    raise RecursionError
