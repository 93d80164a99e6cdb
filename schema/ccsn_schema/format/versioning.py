"""The version check and JSON parsing that all stored formats share."""

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from ccsn_schema.utils.errors import CcsnError, convert_validation_error


class InvalidDocumentError(CcsnError):
    """A file is not valid JSON, or does not have the expected structure."""


def check_version(version: object, latest_version: int, location: str) -> None:
    """Reject a file from a later release before its content is interpreted."""
    if isinstance(version, int) and version > latest_version:
        raise CcsnError(
            f"{location} has format version {version}, newer than the version {latest_version} that this release "
            "reads. Upgrade ccsn-forge."
        )


def parse_versioned_json[M: BaseModel](text: bytes | str, model: type[M], latest_version: int, location: str) -> M:
    """Validate an untrusted JSON object that has a `format_version` key as `model`."""
    try:
        document = from_json(text)
    except ValueError as error:
        raise InvalidDocumentError(f"{location} is not valid JSON ({error}). Copy or create it again.") from None
    if isinstance(document, dict):
        check_version(document.get("format_version"), latest_version, location)
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise InvalidDocumentError(*convert_validation_error(error, f"{location} is refused").args) from None
