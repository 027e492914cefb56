"""Numbers with units, read as an engineer means them.

A bare number is SI. A string is one number and one unit, never a calculation. Where a spelling has two meanings
(`g`, `oz`, `lb`, `kg`, `G`, `Hz`), the quantity that is wanted picks one.

A wanted unit is SI ("rad/s"), "" for a pure number, several parted by "|" ("rad|m"), or `ANY_UNIT`.
"""

from __future__ import annotations

import functools
import math
import numbers
import re
from collections.abc import Iterator
from typing import Any

from rtsim.params.errors import ConfigError
from rtsim.params.text import show
from rtsim.params.unit_registry import BASE_UNITS, Scale, scale_of

ANY_UNIT = "*"

_MAX_CHARACTERS = 100
_QUANTITY = re.compile(r"([+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|inf(?:inity)?\b|nan\b))\s*(.*)", re.ASCII | re.S)
_NAME = r"[^\W\d]+(?:0\b)?"
_POWER = r"\*\*(?:-?\d{1,2}(?:\.\d{1,3})?|\(-?\d(?:\.\d{1,3}|/[1-9])?\))(?!\s*\*\*|[\d.])"
_PLAIN = re.compile(rf"(?:1\s*(?=/))?(?:{_NAME}(?![^\W\d])|{_POWER}|\*(?!\*)|[/() ])*")
_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_SIGNS = {
    "·": "*",
    "⋅": "*",
    "^": "**",
    "µ": "u",
    "μ": "u",
    "\u2126": "ohm",
    "\u03a9": "ohm",
    "%": "percent",
    "°": "deg",
}
_SPELLINGS = {
    "Nm": "N*m", "mNm": "mN*m", "uNm": "uN*m", "kNm": "kN*m", "Ncm": "N*cm", "Nmm": "N*mm", "Ns": "N*s",
    "Nms": "N*m*s", "mNms": "mN*m*s", "Vs": "V*s",
    "rev": "turn", "revs": "turn", "RPM": "rpm", "dps": "deg/s", "mdps": "millidegree/s", "rtHz": "Hz**0.5",
    "Deg": "deg", "DEG": "deg", "Rad": "rad", "RAD": "rad",
    "hz": "Hz", "khz": "kHz", "KHz": "kHz", "Ohm": "ohm", "mOhm": "milliohm", "kOhm": "kiloohm", "mil": "thou",
    # pint's gauss is not an SI quantity, so 1e-4 T is spelt out.
    "gauss": "dT*mm/m", "G": "dT*mm/m", "mG": "dT*um/m", "Gauss": "dT*mm/m", "mgauss": "dT*um/m", "ugauss": "dT*nm/m",
    "uG": "dT*nm/m", "milligauss": "dT*um/m", "microgauss": "dT*nm/m",
}  # fmt: skip
# In "kgm^2" the power belongs to the last name alone.
_RUN_TOGETHER = {"kgm": "kg*m", "gcm": "g*cm", "kgcm": "kg*cm", "gmm": "g*mm", "ozin": "oz*in"}
_AS_ACCELERATION = {"g": "g0", "G": "g0", "mg": "millig0", "mG": "millig0", "ug": "microg0", "uG": "microg0"}
_AS_FORCE = {"oz": "ozf", "lb": "lbf", "lbs": "lbf", "kg": "kgf", "g": "gf"}
_QUANTITIES = {
    "s": "a time", "Hz": "a frequency", "m": "a length", "kg": "a mass", "rad": "an angle",
    "m/s": "a speed", "rad/s": "an angular speed", "m/s^2": "an acceleration", "rad/s^2": "an angular acceleration",
    "N": "a force", "N*m": "a torque", "kg*m^2": "an inertia", "A": "a current", "V": "a voltage", "W": "a power",
    "ohm": "a resistance", "H": "an inductance", "Pa": "a pressure", "K": "a temperature", "T": "a magnetic field",
}  # fmt: skip


class Unsuitable(ValueError):
    """The error for a value that a field cannot take. Its text continues a sentence that starts with the value."""


def to_si(value: Any, unit: str) -> float:
    """Convert a number, or text with a unit, to SI: `to_si("90 deg", "rad")` is pi/2. It raises ConfigError."""
    try:
        number = convert(value, unit)
        if math.isnan(number):
            raise Unsuitable("is not a number")
    except Unsuitable as cause:
        raise ConfigError(f"{show(value)} {cause}; expected {describe(unit)}") from None
    return number


def same_quantity(unit_a: str, unit_b: str) -> bool:
    """Whether a number in one unit can be taken as it is in the other. An unknown unit ("") fits anything."""
    if unit_a == unit_b or {unit_a, unit_b} & {"", ANY_UNIT}:
        return True
    if "|" in unit_a + unit_b:
        return any(same_quantity(a, b) for a in unit_a.split("|") for b in unit_b.split("|"))
    a, b = declared_scale(unit_a), declared_scale(unit_b)
    turns = _turns(a, b)
    return turns == 1.0 and math.isclose(a.factor, b.factor) and a.offset == b.offset


def unit_of(value: Any) -> str:
    """The SI unit of a valid value: "rad" for "30 deg", and "" for bare numbers or a list of different quantities."""
    if isinstance(value, list | tuple):
        found = set(map(unit_of, value)) - {""}
        return found.pop() if len(found) == 1 else ""
    if not isinstance(value, str):
        return ""
    written = value.rpartition("]")[2].strip() if "]" in value else _split(value)[1]
    return si_unit(written)


def si_unit(unit: str) -> str:
    """The SI unit of the same quantity: "rad" for "deg"."""
    return _si_name(declared_scale(unit))


def describe(unit: str) -> str:
    if unit == ANY_UNIT:
        return "a number in any unit"
    if not unit:
        return "a number with no unit"
    return " or ".join(f"{_QUANTITIES.get(one, 'a number')} in {one}" for one in unit.split("|"))


def convert(value: Any, unit: str) -> float:
    """As `to_si`, but raises Unsuitable, and lets NaN through."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        try:
            return float(value)
        except OverflowError:
            raise Unsuitable("is too large") from None
    if hasattr(value, "magnitude") and hasattr(value, "units"):
        value = f"{value.magnitude} {value.units:D}"
    if not isinstance(value, str):
        raise Unsuitable("is not a number")
    number, written = _split(value)
    if not written:
        return number
    scale, turns = _conversion(written, unit)
    return number * scale.factor * turns + scale.offset


@functools.lru_cache(1024)
def _conversion(written: str, unit: str) -> tuple[Scale, float]:
    """The reading of a written unit that suits the wanted one, and the factor between their turns and radians."""
    if unit == ANY_UNIT:
        return _only_reading(written), 1.0
    first = None
    for scale in _readings(written):
        first = first or scale
        for one in unit.split("|"):
            wanted = declared_scale(one)
            if not math.isclose(wanted.factor, 1.0) or wanted.offset:
                raise Unsuitable(f'is for a field declared in "{one}", which is not SI (declare "{_si_name(wanted)}")')
            turns = _turns(scale, wanted)
            if turns is not None:
                return scale, turns
    if first is None:
        raise Unsuitable(f"has the unknown unit {show(written)}")
    name = _si_name(first)
    raise Unsuitable(f"is {_QUANTITIES.get(name, f'in {name}' if name else 'a pure number')}")


@functools.lru_cache(1024)
def _split(text: str) -> tuple[float, str]:
    if len(text) > _MAX_CHARACTERS:
        raise Unsuitable(f"is longer than {_MAX_CHARACTERS} characters")
    text = " ".join(text.replace("\u2212", "-").split())
    if re.match(r"[+-]?[\d.]*,\d", text):
        raise Unsuitable("has a comma in its number (write a decimal point, and no thousands separator)")
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise Unsuitable("does not start with a number")
    if re.match(r"(?!1 ?/)[\d.'_*^+-]|/ ?\d", match[2]):
        raise Unsuitable("is not one number and a unit (write no arithmetic, and no thousands separator)")
    return float(match[1]), match[2]


def _readings(written: str) -> Iterator[Scale]:
    """What a unit can mean, the literal meaning first."""
    return (scale for expression in _expressions(written) if (scale := scale_of(expression)) is not None)


@functools.lru_cache(1024)
def _expressions(written: str) -> tuple[str, ...]:
    text = re.sub(r"[⁻⁰¹²³⁴-⁹]+", lambda match: "**" + match[0].translate(_SUPERSCRIPTS), written)
    for sign, spelling in _SIGNS.items():
        text = text.replace(sign, spelling)
    text = re.sub(r"(?:sqrt|√) ?(?:\( ?([a-zA-Z]+) ?\)|([a-zA-Z]+))", r"(\1\2**0.5)", text)
    text = re.sub(r"(?<=[a-zA-Z])[-.](?=[a-zA-Z])", "*", text)
    text = re.sub(r"(?<=[a-zA-Z])([234])\b", r"**\1", text)
    text = re.sub(r" ?\*\* ?", "**", re.sub(r"^/", "1/", text))
    if not _PLAIN.fullmatch(text):
        return ()
    text = re.sub(_NAME, lambda name: _RUN_TOGETHER.get(name[0], name[0]), text)
    # A bare "2 kg" is never a force, but servos are sold by the kg*cm.
    as_force = {} if text in ("kg", "g") else _AS_FORCE
    return tuple(dict.fromkeys(_respell(text, meanings) for meanings in ({}, _AS_ACCELERATION, as_force)))


def _respell(text: str, meanings: dict[str, str]) -> str:
    spellings = _SPELLINGS | meanings
    return re.sub(_NAME, lambda name: f"({spellings[name[0]]})" if name[0] in spellings else name[0], text)


def _only_reading(written: str) -> Scale:
    """The one meaning of a unit, for a field that takes any quantity. An ambiguous unit is refused."""
    readings = list(_readings(written))
    if not readings:
        raise Unsuitable(f"has the unknown unit {show(written)}")
    if len(readings) > 1 and not re.fullmatch(r"kg(?:\W?m(?:\W*2|²))?", written):
        choices = " or ".join(_si_name(scale) for scale in readings)
        raise Unsuitable(f"could be in {choices}, and nothing here says which (write it in one of those)")
    return readings[0]


def declared_scale(unit: str) -> Scale:
    """The size and dimension of a unit that a port or a field declares."""
    scale = next(_readings(unit), None) if unit else Scale(1.0, 0.0, {}, 0.0)
    if scale is None:
        raise ConfigError(f'the unit {show(unit)} is unknown; write an SI unit, such as "N*m/rad"')
    return scale


def _turns(given: Scale, wanted: Scale) -> float | None:
    """The factor between turns and radians that a conversion needs, or None for different quantities.

    A hertz is a turn a second. Otherwise a radian may go unwritten (N*m*s for N*m*s/rad), but an angle is no ratio.
    """
    if any(given.powers.get(base) != wanted.powers.get(base) for base in BASE_UNITS if base != "rad"):
        return None
    missing = wanted.powers.get("rad", 0.0) - given.powers.get("rad", 0.0)
    if not missing:
        return 1.0
    if missing == given.hertz - wanted.hertz:
        return float(math.tau**missing)
    if set(wanted.powers) <= {"rad"} or ("rad" in given.powers and "rad" in wanted.powers):
        return None
    return 1.0


def _si_name(scale: Scale) -> str:
    for name in _QUANTITIES:
        if declared_scale(name).powers == scale.powers:
            return name
    powers = [(base, scale.powers[base]) for base in BASE_UNITS if base in scale.powers]
    above = "*".join(base + (f"^{power:g}" if power != 1 else "") for base, power in powers if power > 0)
    below = "".join(f"/{base}" + (f"^{-power:g}" if power != -1 else "") for base, power in powers if power < 0)
    return (above or ("1" if below else "")) + below
