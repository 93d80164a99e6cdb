"""The twelve families of Table 1 in arXiv:2601.01376: their layouts, credit and what is uncertain about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ccsn_datagen.config.catalog.columns import COMPONENTS
from ccsn_schema.utils.errors import CcsnError, format_suggestion

if TYPE_CHECKING:
    from ccsn_datagen.config.catalog.spec import CatalogSpec


@dataclass(frozen=True)
class Family:
    """A family of waveforms. `layout` holds the keys of a CatalogSpec, or None if they are unknown."""

    mechanism: str
    credit: str
    caveat: str = ""
    layout: Mapping[str, Any] | None = None
    container: Literal["table", "spectrum", "richers"] = "table"
    source: str = ""  # Where to obtain files that are not downloaded automatically.
    group_pattern: str = ".+"  # Regular expression for the part of a simulation's name that identifies its group.
    near_duplicates: tuple[tuple[str, ...], ...] = ()  # Each tuple lists groups that are merged into its first.
    common_labels: Mapping[str, float | str] = field(default_factory=dict)  # Labels that the file names omit.
    label_values: Mapping[str, float | str] = field(default_factory=dict)  # The value of an abbreviation in a name.


_UNTESTED = "This layout is untested on published files."
_UNKNOWN = "The layout is unknown: declare it under `catalogs:`."
_AUTHORS = "the paper's authors"
_POWELL = {
    "columns": ["skip", "time", *(f"a_{row}{column}" for row in "xyz" for column in "xyz")],
    "time_unit": "s",
    "strain_unit": "cm",
}

BUILT_IN: dict[str, Family] = {
    "dimmelmeier2008": Family(
        "rotational",
        "Dimmelmeier et al. 2008, arXiv:0806.4953",
        "Bounce is taken at the minimum of h+, which can be over 10 ms late in the slowest rotators.",
        {
            "columns": ["time", "hplus"],
            "time_unit": "ms",
            "strain_unit": "10 kpc",
            "bounce_time": "minimum",
            "labels": "signal_?{progenitor_mass_msun}{rotation}_{equation_of_state}",
        },
        label_values={"11": 11.2, "ls": "LS180", "shen": "Shen"},
        group_pattern="(?<=signal_)[^_]+",  # Both equations of state of one model.
        # Models linked by a match of 0.97 or more, with the Advanced LIGO design PSD over 20-2048 Hz.
        near_duplicates=(
            ("s11a2o13", "s11a2o15", "s11a3o09", "s15a2o07", "s20a2o09", "s40a1o13", "s40a2o05"),
            ("s11a3o07", "s20a3o05"),
            ("s11a3o12", "s11a3o13", "s20a3o09"),
            ("s11a3o15", "s15a2o13", "s20a2o15", "s40a2o09"),
            ("s15a2o09", "s40a2o07"),
            ("s20a3o15", "s40a2o13"),
        ),
    ),
    "andresen2019": Family(
        "neutrino",
        "Andresen et al. 2019, doi:10.1093/mnras/stz990",
        "The order of the polarisations is inferred. Four files end in another model's rows, which are cut.",
        {
            "columns": ["time", "hcross", "hplus"],
            "time_unit": "s",
            "strain_unit": "1 kpc",
            "bounce_time": 0,
            "backward_time": "cut",
            "simulations": "And1815{name}1kpc_*",
            "labels": "And18{progenitor_mass_msun}{rotation}1kpc_*",
        },
        label_values={"nr": "none", "r": "slow", "fr": "fast"},
    ),
    "kuroda2016": Family(
        "neutrino",
        "Kuroda et al. 2016, arXiv:1605.09215",
        "The amplitude (strain at 10 kpc) is inferred. These models replace the 2017 pair of Table 1.",
        {
            "columns": ["time", "hplus", "hcross"],
            "time_unit": "s",
            "strain_unit": "10 kpc",
            "bounce_time": 0,
            "sample_rate_hz": 4096,
            "simulations": "KURODA_{name}_H_*",
            "labels": "KURODA_{equation_of_state}_H_*",
        },
        common_labels={"progenitor_mass_msun": 15.0},
        label_values={"SFHX": "SFHx"},
    ),
    "mueller2012": Family(
        "neutrino",
        "Müller et al. 2012, arXiv:1106.6301",
        "The amplitude (strain at 10 kpc) is inferred; bilby's example scales the same file 4.096 times louder.",
        {
            "columns": ["hplus", "hcross"],
            "time_unit": "s",
            "strain_unit": "10 kpc",
            "sample_rate_hz": 4096,
            "bounce_time": 1.0,
            "start_time": 1.0,
            "end_time": 2.4,
            "simulations": "Mueller{name}_example*",
            "labels": "MuellerL{progenitor_mass_msun}_*",
        },
        container="spectrum",
    ),
    "ott2013": Family(
        "neutrino",
        "Ott et al. 2013, arXiv:1210.6674",
        "",
        {
            "columns": ["time", *(f"{part}_h2{m}" for m in ("0", "2", "m2", "1", "m1") for part in ("re", "im"))],
            "time_unit": "s",
            "strain_unit": "cm",
            "bounce_time": 0.299,
            "start_time": 0.2876,
            "labels": "s{progenitor_mass_msun}WHW02_{equation_of_state}_{rotation}_*",
        },
        label_values={"j0": "none"},
    ),
    "vartanyan2023": Family(
        "neutrino",
        "Vartanyan et al. 2023, arXiv:2302.07092; Choi et al. 2024, arXiv:2408.01525",
        "",
        {
            "columns": ["time", "hplus", "hcross"],
            "time_unit": "s",
            "strain_unit": "cm",
            "bounce_time": 0,
            "simulations": "{name}_strains_*",
            "labels": "{progenitor_mass_msun}*",
        },
        near_duplicates=(("9a", "9b"),),  # Two simulations of one progenitor.
    ),
    "richers2017": Family(
        "rotational",
        "Richers et al. 2017, arXiv:1701.02752",
        f"{_UNTESTED} That the strain is the equatorial h+ is inferred.",
        {
            "columns": ["time", "hplus"],
            "time_unit": "s",
            "strain_unit": "cm",
            "bounce_time": 0,
            "labels": "{rotation}_{equation_of_state}",
        },
        container="richers",
        group_pattern="^[^_]+",  # All equations of state of one rotation profile.
        source="https://zenodo.org/record/201145 (GWdatabase.h5)",
    ),
    "radice2019": Family(
        "neutrino",
        "Radice et al. 2019, arXiv:1812.07703",
        _UNTESTED,
        {
            "columns": ["time", *(f"{tensor}_{pair}" for tensor in ("q", "qdot") for pair in COMPONENTS)],
            "time_unit": "s",
            "quadrupole_unit": "Msun cm^2",
            "bounce_time": 0,
        },
        source="https://www.astro.princeton.edu/~burrows/gw.3d/",
    ),
    "powell2019": Family(
        "neutrino",
        "Powell & Müller 2019, arXiv:1812.05738",
        f"{_UNTESTED} It is inferred from powell2020's; the amplitude is unchecked and the bounce time unknown.",
        _POWELL,
        source=_AUTHORS,
    ),
    "powell2020": Family(
        "neutrino",
        "Powell & Müller 2020, arXiv:2002.10115",
        f"{_UNTESTED} The amplitude is unchecked and the bounce time inferred.",
        {**_POWELL, "bounce_time": 0.433},
        source=_AUTHORS,
    ),
    "abdikamalov2014": Family(
        "rotational",
        "Abdikamalov et al. 2014, arXiv:1311.3678",
        _UNKNOWN,
        source="https://stellarcollapse.org/gwcatalog.html",
    ),
    "mezzacappa2020": Family("neutrino", "Mezzacappa et al. 2020, arXiv:2007.15099", _UNKNOWN, source=_AUTHORS),
}


def get_family(name: str, declared: Mapping[str, "CatalogSpec"]) -> Family:
    """Return the built-in or declared family `name`. A declared one keeps the credit of a built-in of the same name."""
    if name in declared:
        spec = declared[name]
        return Family(spec.mechanism, spec.credit or (BUILT_IN[name].credit if name in BUILT_IN else ""))
    if name not in BUILT_IN:
        raise CcsnError(
            f"There is no waveform family '{name}'. {format_suggestion(name, [*declared, *BUILT_IN])} "
            "Declare your own under `catalogs:` in a recipe file."
        )
    return BUILT_IN[name]
