"""One-dimensional prior distributions."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, model_serializer, model_validator

from ccsn_datagen.config.base import ConfigModel

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

_FORMS = "a number, {uniform: [low, high]}, {log_uniform: [low, high]} or {either: [prior, prior, ...]}"


class Prior(ConfigModel):
    """A constant, a uniform or log-uniform distribution, or an equal-weight mixture of priors."""

    uniform: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None
    either: list["Prior"] | None = None

    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, list):
            raise ValueError(f"a bare list does not specify a distribution. Write {_FORMS}")
        if isinstance(value, str):
            try:
                value = float(value)
            except ValueError:
                raise ValueError(f"found {value[:60]!r}, expected {_FORMS}") from None
        return {"uniform": (value, value)} if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if sum(map(bool, (self.uniform, self.log_uniform, self.either))) != 1:
            raise ValueError(f"a prior is exactly one of these: {_FORMS}")
        low, high = self.bounds
        if low > high or (self.log_uniform and low <= 0):
            raise ValueError(f"found [{low:g}, {high:g}], but a range runs from low to high, above 0 if logarithmic")
        return self

    @model_serializer
    def _serialize(self) -> Any:
        low, high = self.bounds
        if self.either:
            return {"either": [prior._serialize() for prior in self.either]}
        return low if low == high else {"uniform" if self.uniform else "log_uniform": [low, high]}

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest value of the support."""
        endpoints = [endpoint for prior in self.either or () for endpoint in prior.bounds]
        return self.uniform or self.log_uniform or (min(endpoints), max(endpoints))

    def compute_quantile(self, unit: "NDArray[float64]") -> "NDArray[float64]":
        """Transform samples [n] that are uniform in (0, 1) into samples [n] from the prior."""
        low, high = self.bounds
        if self.either:
            component, remainder = divmod(unit * len(self.either), 1)
            return component.astype(int).choose([prior.compute_quantile(remainder) for prior in self.either])
        return low * (high / low) ** unit if self.log_uniform else low + (high - low) * unit


def limit_support(low: float, high: float) -> AfterValidator:
    """Return an annotation that requires a prior's support to lie in [low, high]."""

    def check_support(prior: Prior) -> Prior:
        if not low <= prior.bounds[0] <= prior.bounds[1] <= high:
            raise ValueError(
                f"found {prior.bounds[0]:g} to {prior.bounds[1]:g}, but it must lie in {low:g} to {high:g}"
            )
        return prior

    return AfterValidator(check_support)


SnrPrior = Annotated[Prior, limit_support(1e-3, 1e6)]
