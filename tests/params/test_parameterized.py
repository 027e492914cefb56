import math
import pickle

import jsonschema
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rtsim.params import Param, Parameterized, read_document
from rtsim.params.document import parse_toml
from rtsim.params.errors import ConfigError
from rtsim.params.reference import markdown_table

TURN = Rotation.from_euler("xyz", [10, 20, 30], degrees=True)


def holder(param):
    return type("Holder", (Parameterized,), {"x": param})


class Wheel(Parameterized):
    radius = Param("m", positive=True, description="Of the tyre.", source="a | b")


class Cart(Parameterized):
    """A cart."""

    mass = Param("kg", positive=True)
    load = Param("kg", default=0, non_negative=True)
    paint = Param.choice("red", "green", default="red")
    wheel = Param.mapping(Wheel, default={})
    from_ = Param("rad|m", default=None)

    def check(self):
        if self.load > self.mass:
            raise ConfigError("is more than the mass; lighten it", self.place("load"))


GOOD = [
    (Param.boolean(), False, False),
    (Param.integer(minimum=1, maximum=9), 9.0, 9),
    (Param("s", maximum="5 ms"), "5 ms", 0.005),
    (Param("s", finite=False), "inf", math.inf),
    (Param.string(max_length=2), "ab", "ab"),
    (Param.choice(1, -1), -1, -1),
    (Param.reference("frame"), "tip", "tip"),
    (Param.vector("m"), [1, "2 cm", "3 mm"], [1, 0.02, 0.003]),
    (Param.vector("m"), "[1, 2, 3] mm", [0.001, 0.002, 0.003]),
    (Param.vector("m", scalar=True), "2 mm", [0.002] * 3),
    (Param.vector(unit_norm=True), [0.707, 0, 0.707], [0.5**0.5, 0, 0.5**0.5]),
    (Param.array("m", (None, 3)), ["[1, 2, 3] km"], [[1e3, 2e3, 3e3]]),
    (Param.array("", (None, 2), increasing=True), [[0, 5], [1, 4]], [[0, 5], [1, 4]]),
    (Param.list(Param.vector(scalar=True)), [1, [1, 2, 3]], [[1, 1, 1], [1, 2, 3]]),
    (Param.quaternion(), {"rpy": "[10, 20, 30] deg"}, TURN.as_quat()),
    (Param.rotation_matrix(), TURN.as_matrix().tolist(), TURN.as_matrix()),
    (Param.inertia(), "[1, 2, 3] g*m^2", np.diag([1e-3, 2e-3, 3e-3])),
    (Param.inertia(), [5, 6, 7, 0.1, 0.2, 0.3], [[5, 0.1, 0.2], [0.1, 6, 0.3], [0.2, 0.3, 7]]),
    (Param.limits(), ["-90 deg", "inf"], [-math.pi / 2, math.inf]),
    (Param.body_id(), "Earth", 399),
    (Param.body_id(), "TITAN", 606),
    (Param.body_id(), "MARS_BARYCENTER", 4),
    (Param.body_id(), -82, -82),
    (Param.either(Param.choice(False), Param.string()), False, False),
]


@pytest.mark.parametrize(("param", "written", "value"), GOOD)
def test_each_kind_reads_its_values_and_its_schema_takes_them(param, written, value):
    cls = holder(param)
    found = cls(x=written).x
    assert found == value if isinstance(value, str | int) else np.allclose(found, value, rtol=1e-12, atol=0)
    jsonschema.Draft202012Validator.check_schema(cls.json_schema())
    jsonschema.validate({"x": written}, cls.json_schema())


@pytest.mark.parametrize(
    ("param", "written", "cause"),
    [
        (Param.boolean(), "true", "not true or false"),
        (Param.integer(), 1.5, "not a whole number"),
        (Param.integer(), True, "not a whole number"),
        (Param.integer(maximum=9), 10, "too large; expected a whole number, at most 9"),
        (Param("s", positive=True), 0, "too small; expected a time in s, above 0"),
        (Param("s", non_negative=True), "-1 ms", "too small"),
        (Param("s", minimum="1 ms"), "999 us", "at least 0.001"),
        (Param("s"), math.inf, "not finite"),
        (Param("s", finite=False), math.nan, "not a number"),
        (Param.string(), 3, "not text"),
        (Param.string(max_length=2), "abc", "too long"),
        (Param.choice(1, -1), True, "not a choice"),
        (Param.choice("rk4", "euler"), "RK4", 'did you mean "rk4"'),
        (Param.file(must_exist=True), "absent.csv", "does not exist"),
        (Param.reference("frame"), "", "the name of a frame"),
        (Param.vector("m"), 1, "is one number"),
        (Param.vector("m"), [1, 2], "has 2 elements"),
        (Param.vector("m"), [1, "2 kg", 3], 'holds "2 kg", which is a mass'),
        (Param.vector("m", None), [], "too short"),
        (Param.vector(unit_norm=True), [0, 0, 0], "has length 0, not 1"),
        (Param.array("", None), [[1, 2], [3]], "different lengths"),
        (Param.array(max_length=2), [1, 2, 3], "too long"),
        (Param.array(increasing=True), [1, 2, 2], "does not increase at element 2"),
        (Param.list(Param.integer()), [1, "a"], r"x\[1\]: "),
        (Param.quaternion(), [1, 1, 0, 0], "length 1.414"),
        (Param.rotation_matrix(), np.diag([1, 1, 2]), "not orthonormal"),
        (Param.rotation_matrix(), np.diag([1, 1, -1]), "reflection"),
        (Param.inertia(), [[1, 0.1, 0], [0, 1, 0], [0, 0, 1]], "not symmetric"),
        (Param.inertia(), [1, 1, 1, 2, 0, 0], "negative principal moment"),
        (Param.inertia(), [1, 1, 3], "triangle inequality"),
        (Param.limits(), [1, -1], "lower limit above"),
        (Param.geometry(), {"shape": "cylinder", "radius": 1}, "x.length: is missing"),
        (Param.geometry(), {"shape": "sphere", "radius": 1, "length": 1}, "x.length: has no meaning"),
        (Param.body_id(), "marz", 'did you mean "mars"'),
        (Param.table(Wheel), 3, "not a table"),
        (Param.either(Param.boolean(), Param("s")), "3 m", "is a length"),
    ],
)
def test_each_rule_refuses(param, written, cause):
    with pytest.raises(ConfigError, match=cause):
        holder(param)(x=written)


def test_all_the_errors_of_a_file_come_together():
    text = '[cart]\nmas = 1\nload = "3 m"\npaint = "gren"\n[cart.wheel.left]\nradius = "0,5 m"\n'
    with pytest.raises(ConfigError) as error:
        Cart.from_table(parse_toml(text, "rig.toml")["cart"])
    assert str(error.value).splitlines() == [
        "rig.toml: line 1: cart.mass: is missing; give a mass in kg, above 0",
        'rig.toml: line 2: cart.mas: unknown key; did you mean "mass"?',
        'rig.toml: line 3: cart.load: "3 m" is a length; expected a mass in kg, at least 0',
        'rig.toml: line 4: cart.paint: "gren" is not a choice; did you mean "green"? Expected one of "red", "green"',
        'rig.toml: line 6: cart.wheel.left.radius: "0,5 m" has a comma in its number (write a decimal point, and no '
        "thousands separator); expected a length in m, above 0",
    ]


def test_fields_are_checked_together_on_every_way_in():
    cart = Cart(mass="2 kg", load=1)
    assert (cart.validated("load", "500 g"), cart.replace(load=2).load, cart.load) == (0.5, 2, 1)
    for attempt in (lambda: cart.validated("load", 3), lambda: cart.replace(load=3), lambda: setattr(cart, "load", 3)):
        with pytest.raises(ConfigError, match="load: is more than the mass"):
            attempt()
    cart.load = "300 g"
    assert pickle.loads(pickle.dumps(cart)).load == 0.3
    with pytest.raises(ConfigError, match="f: line 2: load"):
        Cart.from_table(parse_toml("mass = 1\nload = 2", "f"))


def test_a_field_of_two_units_is_narrowed_later():
    cart = Cart.from_table(parse_toml('mass = 1\nfrom = "30 cm"', "f"))
    assert cart.given("from_") and not cart.given("load")
    assert cart.value_in("from_", "m") == 0.3
    with pytest.raises(ConfigError, match=r"line 2: from: .* is a length; expected an angle"):
        cart.value_in("from_", "rad")


def test_a_subclass_changes_a_default_and_keeps_the_rules():
    class Heavy(Cart):
        mass = "1 t"

    assert Heavy().mass == 1000
    with pytest.raises(ConfigError, match="too small"):
        Heavy(mass=-1)
    with pytest.raises(ConfigError, match="is missing"):
        Cart()


def test_instances_share_no_default():
    cls = holder(Param.vector(default=[1, 2, 3]))
    cls().x[0] = 9
    assert cls().x[0] == 1


def test_only_the_names_of_methods_are_taken():
    names = ["self", "cls", "name", "table", "values", "type", "unit"]
    cls = type("Model", (Parameterized,), {name: Param() for name in names})
    assert cls.from_table(dict.fromkeys(names, 2)).replace(self=3).self == 3
    with pytest.raises(ConfigError, match='"place", which is the name of a method'):
        type("Model", (Parameterized,), {"place": Param()})


def test_a_path_starts_at_the_file_that_gave_it(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.toml").write_text("x = 'data\\t.csv'")
    (tmp_path / "rig.toml").write_text("include = 'sub/a.toml'")
    assert holder(Param.file()).from_table(read_document(tmp_path / "rig.toml")).x == tmp_path / "sub/data/t.csv"


@pytest.mark.parametrize(
    "values", [{}, {"mass": 0}, {"mass": 1, "mas": 1}, {"mass": 1, "wheel": {"a": {"radius": "x"}}}]
)
def test_the_schema_refuses_too(values):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(values, Cart.json_schema())


def test_the_reference_table_has_a_row_for_each_field():
    rows = markdown_table(Cart).splitlines()
    assert len(rows) == 8
    assert "| `wheel.NAME.radius` | a length in m, above 0 | required | Of the tyre. Source: a \\| b |" in rows
