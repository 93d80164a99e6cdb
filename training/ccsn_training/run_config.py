"""`train run --config FILE` and `--model-option KEY=VALUE`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ccsn_schema.utils import strict_yaml
from ccsn_schema.utils.errors import CcsnError, format_suggestion
from ccsn_schema.utils.files import check_size


def read_run_config(path: Path, context: click.Context) -> dict[str, Any]:
    """Return the options in a YAML file, each validated as it would be on the command line of `context`."""
    check_size(path.stat().st_size, strict_yaml.MAX_BYTES, str(path))
    document = strict_yaml.load_yaml(path.read_bytes(), str(path))
    if not isinstance(document, dict):
        raise CcsnError(f"{path} must hold a mapping of options, such as `epochs: 10`.")
    parameters = {each.name: each for each in context.command.params if each.name and each.expose_value}
    options: dict[str, Any] = {}
    for key, value in document.items():
        name = str(key).strip().lower().replace("-", "_")
        if name not in parameters:
            raise CcsnError(f"{path}: there is no option '{key}'. {format_suggestion(name, parameters)}")
        if name in options:
            raise CcsnError(f"{path}: the option '{name}' is given twice.")
        try:
            options[name] = None if value is None else _convert_value(value, parameters[name], context)
        except click.BadParameter as error:
            raise CcsnError(f"{path}: {key}: {error.message}") from None
    return {name: value for name, value in options.items() if value is not None}


def parse_model_options(assignments: Sequence[str]) -> dict[str, Any]:
    options = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not separator:
            raise CcsnError(f"--model-option is '{assignment}', but must be KEY=VALUE.")
        options[key.strip()] = strict_yaml.load_yaml(text, f"--model-option {key}")
    return options


def _convert_value(value: object, parameter: click.Parameter, context: click.Context) -> object:
    if parameter.name == "model_options":
        if not isinstance(value, dict):
            raise click.BadParameter("expected a mapping, such as {width: 32}.")
        return value
    if parameter.multiple and isinstance(value, list):
        return [_convert_single_value(each, parameter, context) for each in value]
    converted = _convert_single_value(value, parameter, context)
    return [converted] if parameter.multiple else converted


def _convert_single_value(value: object, parameter: click.Parameter, context: click.Context) -> object:
    if isinstance(value, list | dict):
        raise click.BadParameter("expected one value. For a sweep, start one run for each value.")
    if isinstance(parameter.type, click.types.StringParamType | click.Path) and not isinstance(value, str):
        raise click.BadParameter(f"expected text, but found {value!r}. Put the value in quotes.")
    return parameter.type.convert(str(value), parameter, context)  # as text, because int() would truncate 2.5
