"""Recipe settings for detectors: their geometry, and their Gaussian or recorded noise."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from ccsn_datagen.config.base import ACCEPT_SCALAR, ConfigModel

_MIN_OPENING_ANGLE_DEG = 10

Paths = Annotated[list[Annotated[str, Field(min_length=1)]], ACCEPT_SCALAR]
Azimuth = Annotated[float, Field(ge=-360, le=360)]


class InterferometerSpec(ConfigModel):
    """An interferometer with horizontal arms, in geodetic coordinates. Azimuths run from north through east."""

    latitude_deg: float = Field(ge=-90, le=90)
    longitude_deg: float = Field(ge=-360, le=360)
    x_arm_azimuth_deg: Azimuth
    y_arm_azimuth_deg: Azimuth
    elevation_m: float = Field(0.0, ge=-1e4, le=1e4)

    @model_validator(mode="after")
    def _check_opening_angle(self) -> Self:
        angle_deg = (self.x_arm_azimuth_deg - self.y_arm_azimuth_deg) % 180
        if min(angle_deg, 180 - angle_deg) < _MIN_OPENING_ANGLE_DEG:
            raise ValueError(
                f"arms at azimuths {self.x_arm_azimuth_deg:g} and {self.y_arm_azimuth_deg:g} are within "
                f"{_MIN_OPENING_ANGLE_DEG} degrees of collinear and have almost no response. Give azimuths in degrees"
            )
        return self


class CurveSpec(ConfigModel):
    """A noise curve: a library curve's name, written as a bare string, or `{file: PATH, kind: asd|psd}`."""

    name: str | None = None
    file: str | None = None
    kind: Literal["asd", "psd"] | None = None
    column: Annotated[int, Field(ge=2)] | None = None  # One-based, for a file with more than two columns.

    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_name_or_file(self) -> Self:
        is_valid = not (self.file or self.kind or self.column) if self.name else self.file and self.kind
        if not is_valid:
            raise ValueError("give a PyCBC or bilby curve's name, or {file: PATH, kind: asd} (or kind: psd).")
        return self

    @model_serializer(mode="wrap")
    def _serialize(self, serialize_fields: SerializerFunctionWrapHandler) -> Any:
        return self.name or {key: value for key, value in serialize_fields(self).items() if value is not None}


class RecordedNoiseSpec(ConfigModel):
    """Recorded strain to use as noise. The loader makes every path absolute.

    Attributes:
        files: glob patterns of strain files or directories; empty if `gwosc` is given.
        gwosc: the GPS start and end of the data to download.
        veto: segment lists of times to exclude.
        segments: a segment list of the only times to use.
        block_s: the duration of data that shares one PSD.
        guard_s: the unused interval between the two sides of a split.
    """

    files: Paths = Field(default_factory=list)
    gwosc: tuple[float, float] | None = None
    veto: Paths = Field(default_factory=list)
    segments: str | None = None
    block_s: float = Field(64.0, ge=16, le=4096)
    guard_s: float = Field(8.0, ge=0)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if bool(self.files) == bool(self.gwosc):
            raise ValueError("give either `files: PATTERN` or `gwosc: [START, END]`")
        if self.gwosc and not 0 < self.gwosc[0] < self.gwosc[1]:
            raise ValueError(f"gwosc is {list(self.gwosc)}, expected a GPS start time and a later GPS end time")
        return self
