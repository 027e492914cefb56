import math
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rtsim.params import same_quantity, to_si, unit_of
from rtsim.params.errors import ConfigError

G0, POUND, INCH, DEGREE = 9.80665, 0.45359237, 0.0254, math.pi / 180


@pytest.mark.parametrize(
    ("text", "unit", "si"),
    [
        ("300 g", "kg", 0.3),
        ("2 g", "m/s^2", 2 * G0),
        ("2 G", "m/s^2", 2 * G0),
        ("15 mg", "m/s^2", 0.015 * G0),
        ("140 µg/√Hz", "m/s^2/sqrt(Hz)", 140e-6 * G0),
        ("90 deg", "rad", math.pi / 2),
        ("90°", "rad|m", math.pi / 2),
        ("90 mm", "rad|m", 0.09),
        ("2 rev", "rad", 2 * math.tau),
        ("1200 rpm", "rad/s", 20 * math.tau),
        ("1200 RPM", "Hz", 20),
        ("1 Hz", "rad/s", math.tau),
        ("1 rad/s", "Hz", 1 / math.tau),
        ("1 Hz", "1/s", 1),
        ("5 1/s", "Hz", 5),
        ("1kHz", "Hz", 1000),
        ("2000 dps", "rad/s", 2000 * DEGREE),
        ("0.0035 deg/s/sqrt(Hz)", "rad/s/sqrt(Hz)", 0.0035 * DEGREE),
        ("0.3 deg/sqrt(h)", "rad/s/sqrt(Hz)", 0.3 * DEGREE / 60),
        ("10 deg/h", "rad/s", 10 * DEGREE / 3600),
        ("2 Nm", "N*m", 2),
        ("2 N-m", "N*m", 2),
        ("2 N·m", "N*m", 2),
        ("2 N m", "N*m", 2),
        ("25 mNm/A", "N*m/A", 0.025),
        ("1 V/rpm", "N*m/A", 60 / math.tau),
        ("3 Nm/deg", "N*m/rad", 3 / DEGREE),
        ("3 Nms", "N*m*s/rad", 3),
        ("9 oz*in", "N*m", 9 * POUND / 16 * G0 * INCH),
        ("9 in-lb", "N*m", 9 * POUND * G0 * INCH),
        ("9 oz*in^2", "kg*m^2", 9 * POUND / 16 * INCH**2),
        ("9 oz*in*s^2", "kg*m^2", 9 * POUND / 16 * G0 * INCH),
        ("10 kg.cm", "N*m", 0.1 * G0),
        ("10 lb", "N", 10 * POUND * G0),
        ("10 lb", "kg", 10 * POUND),
        ("33 gcm²", "kg*m^2", 33e-7),
        ("9.81 m/s2", "m/s^2", 9.81),
        ("25 °C", "K", 298.15),
        ("0.5 gauss", "T", 5e-5),
        ("140 mG", "T", 14e-6),
        ("140 µgauss", "T", 14e-9),
        ("3 mgauss", "T", 3e-7),
        ("1013.25 hPa", "Pa", 101325),
        ("470 m\u03a9", "ohm", 0.47),
        ("5 %", "", 0.05),
        ("300 ppm", "", 3e-4),
        ("\u22122.5e-1\u00a0ms", "s", -2.5e-4),
        ("7", "s", 7),
        ("2 Nm", "*", 2),
        ("2 kg", "*", 2),
    ],
)
def test_a_value_means_what_an_engineer_means(text, unit, si):
    assert to_si(text, unit) == pytest.approx(si, rel=1e-12)


@pytest.mark.parametrize(
    ("value", "unit", "cause"),
    [
        ("3 m", "kg", "is a length; expected a mass in kg"),
        ("2 kg", "N", "is a mass"),
        ("2 nm", "N*m", "is a length"),
        ("90 deg", "", "is an angle"),
        ("50 %", "rad", "is a pure number"),
        ("100 Hz", "s", "is a frequency"),
        ("0,5 s", "s", "comma"),
        ("1,000 Hz", "Hz", "comma"),
        ("1 000 Hz", "Hz", "not one number"),
        ("1/2 s", "s", "not one number"),
        ("1.2.3 s", "s", "not one number"),
        ("9**9**9 m", "m", "not one number"),
        ("1 m*9**9**9", "m", "unknown unit"),
        ("1 m**9**9**9", "m", "unknown unit"),
        ("1 ((((km^99)^99)^99)^99)^99", "m", "unknown unit"),
        ("1 s 30 ms", "s", "unknown unit"),
        ("1 " + "m*" * 1000, "m", "longer than"),
        ("3 dB", "", "unknown unit"),
        ("3 furlongz", "m", "unknown unit"),
        ("s", "s", "does not start with a number"),
        ("2 g", "*", "could be in kg or m/s"),
        ("2 m", "mm", "not SI"),
        ("nan", "s", "not a number"),
        (True, "s", "not a number"),
        (10**400, "s", "too large"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_cannot_be_meant_is_refused_with_the_cause(value, unit, cause):
    with pytest.raises(ConfigError, match=cause):
        to_si(value, unit)


def test_wires_join_only_like_units():
    assert same_quantity("N*m", "kg*m^2/s^2")
    assert same_quantity("rad", "")
    assert same_quantity("m", "rad|m")
    assert not same_quantity("rad", "m")
    assert not same_quantity("rad/s", "Hz")
    assert not same_quantity("rad", "deg")


def test_the_unit_of_a_value_is_named_in_si():
    values = ["30 deg", "2 Nm", "5 rpm", "3 kHz", 4, "5 %", [0, "1 mm"], "[1, 2] mA", "2 N/mm"]
    assert [unit_of(value) for value in values] == ["rad", "N*m", "rad/s", "Hz", "", "", "m", "A", "kg/s^2"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"mgsN*/^()-.29 ,é_", "Hz", "deg", "sqrt", "**", "degC", "in"]), max_size=9))
def test_any_text_gives_a_number_or_a_config_error(parts):
    try:
        assert not math.isnan(to_si("1 " + "".join(parts), "*"))
    except ConfigError as error:
        assert "expected" in str(error)


def test_a_unit_seen_before_needs_no_pint(tmp_path, monkeypatch):
    monkeypatch.setenv("RTSIM_CACHE", str(tmp_path))
    code = "import sys, rtsim.params as p; print(p.to_si('3 km', 'm'), 'pint' in sys.modules)"
    runs = [subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout for _ in range(2)]
    assert runs == ["3000.0 True\n", "3000.0 False\n"]
