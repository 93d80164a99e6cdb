"""The base class of every mapping in a recipe file."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from ccsn_schema.utils.errors import format_suggestion

# Annotation for a list field that also accepts a single item.
ACCEPT_SCALAR = BeforeValidator(lambda value: [value] if isinstance(value, str | int | float) else value)


class ConfigModel(BaseModel):
    """A frozen mapping with lower-case keys, whose enumerated values may be in any letter case.

    An unknown key is an error that suggests the nearest one. A boolean is not accepted as a number.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )
    _LOADER_KEYS: ClassVar[tuple[str, ...]] = ()  # Keys that the loader removes before validation.

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, value: Any) -> Any:
        value = cls._expand_short_form(value)
        if not isinstance(value, Mapping):
            return value
        settings = {}
        for key, setting in value.items():
            if key not in cls.model_fields:
                suggestion = format_suggestion(str(key), [*cls.model_fields, *cls._LOADER_KEYS])
                raise ValueError(f"there is no key '{key}'. {suggestion}")
            settings[key] = _normalize_value(key, setting, [*_iterate_leaf_types(cls.model_fields[key].annotation)])
        return settings

    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        """Convert a short form, such as a bare string, to the equivalent mapping."""
        return value


def _iterate_leaf_types(annotation: Any) -> Iterator[Any]:
    """Yield the plain types and `Literal` values in a possibly nested annotation."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    elif not get_args(annotation):
        yield annotation
    else:
        for argument in get_args(annotation):
            yield from _iterate_leaf_types(argument)


def _normalize_value(key: str, value: Any, leaf_types: list[Any]) -> Any:
    """Return `value` with each enumerated string in its canonical letter case. Reject a misplaced boolean."""
    if isinstance(value, list):
        return [_normalize_value(key, item, leaf_types) for item in value]
    if isinstance(value, bool) and bool not in leaf_types:
        raise ValueError(f"{key} does not take a boolean (found {str(value).lower()})")
    if isinstance(value, str):
        return next((leaf for leaf in leaf_types if isinstance(leaf, str) and leaf.lower() == value.lower()), value)
    return value
