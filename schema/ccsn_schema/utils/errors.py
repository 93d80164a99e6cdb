"""The exception for expected failures, and helpers that format its messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_MAX_LISTED_CHOICES = 20


class CcsnError(Exception):
    """An expected failure. Its message names the cause and the remedy."""


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `word`, or lists the choices if there is none."""
    by_lower = {choice.lower(): choice for choice in choices}
    if matches := get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[matches[0]]}'?"
    names = list(by_lower.values())
    ending = ", ..." if len(names) > _MAX_LISTED_CHOICES else "."
    return f"Choose from: {', '.join(names[:_MAX_LISTED_CHOICES])}{ending}"


def convert_validation_error(error: "ValidationError", prefix: str) -> CcsnError:
    """Combine the first three errors that pydantic found into one message, after `prefix`."""
    messages = []
    for detail in error.errors()[:3]:
        field_path = ".".join(str(step) for step in detail["loc"])
        text = detail["msg"].removeprefix("Value error, ")
        if detail["type"] not in ("value_error", "json_invalid") and isinstance(detail["input"], str | int | float):
            text += f" (found {str(detail['input'])[:60]!r})"
        messages.append(f"{field_path}: {text}" if field_path else text)
    return CcsnError(f"{prefix}: {'; '.join(messages)}")
