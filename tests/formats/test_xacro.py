import pytest

from rtsim.formats import xacro
from rtsim.params.errors import ConfigError
from tests.formats.robots import read, write


def document(*lines):
    return "\n".join(['<robot name="r" xmlns:xacro="http://www.ros.org/wiki/xacro">', *lines, "</robot>"])


MACROS = document(
    '<xacro:macro name="part" params="name mass">',
    '<link name="${name}"><inertial><mass value="${2 * mass}"/></inertial></link>',
    "</xacro:macro>",
)
USER = document(
    '<xacro:arg name="mass" default="1"/>',
    '<xacro:include filename="$(find parts)/macros.xacro"/>',
    '<xacro:include filename="absent.xacro" optional="true"/>',
    '<xacro:part name="a" mass="$(arg mass)"/>',
)


def test_macros_arguments_and_packages_even_in_a_file_named_urdf(tmp_path):
    macros = write(tmp_path / "far/parts/macros.xacro", MACROS)
    description = read(tmp_path, USER, "r.urdf", search=[tmp_path / "far"], arguments={"mass": "4"})
    assert description.scene.frames["a"].inertia.mass == 8
    assert set(description.sources) == {tmp_path / "r.urdf", macros}
    assert read(tmp_path, description.urdf_text, "plain.urdf").scene.to_dict() == description.scene.to_dict()


def test_a_bad_value_is_placed_in_the_macro_that_wrote_it(tmp_path):
    write(tmp_path / "parts/macros.xacro", MACROS)
    with pytest.raises(ConfigError, match=r"macros\.xacro: line 3: the mass is -2 kg"):
        read(tmp_path, USER, "r.xacro", arguments={"mass": "-1"})


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('<link name="${nothing}"/>', "nothing"),
        ('<link name="$(arg side)"/>', 'argument "side" has no value'),
        ('<xacro:include filename="$(find gone)/a.xacro"/>', 'package "gone" was not found'),
        ('<xacro:include filename="gone.xacro"/>', "no file"),
        ('<xacro:include filename="r.xacro"/>', "includes itself"),
        ('<xacro:macro name="m"><xacro:m/></xacro:macro><xacro:m/>', "without end"),
    ],
)
def test_bad_files_are_refused_with_the_cause_and_the_line(tmp_path, line, cause):
    with pytest.raises(ConfigError, match=rf"r\.xacro: line 3: .*{cause}"):
        read(tmp_path, document('<link name="a"/>', line), "r.xacro")


TWICE = '<xacro:if value="${n}"><xacro:m n="${n - 1}"/><xacro:m n="${n - 1}"/></xacro:if>'
BLOCKS = '<xacro:macro name="m" params="**b">' + 2 * '<xacro:insert_block name="b"/>' + "</xacro:macro>"
TEXTS = "".join(f'<xacro:property name="p{i + 1}" value="${{p{i}}}${{p{i}}}"/>' for i in range(40))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (f'<xacro:macro name="m" params="n">{TWICE}</xacro:macro><xacro:m n="50"/>', "10,000 macro calls"),
        (BLOCKS + "<xacro:m><x>" * 25 + "<y/>" + "</x></xacro:m>" * 25, "5,000 elements"),
        (f'<xacro:property name="p0" value="ab"/>{TEXTS}<link name="${{p40}}"/>', "16 MB"),
    ],
    ids=["macros", "blocks", "properties"],
)
def test_what_doubles_at_each_level_meets_a_limit_of_size_before_that_of_time(tmp_path, text, limit):
    with pytest.raises(ConfigError, match=rf"r\.xacro: line 2: .*{limit}"):
        read(tmp_path, document(text), "r.xacro")


def test_an_expression_that_never_ends_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(xacro, "MAX_SECONDS", 1)
    with pytest.raises(ConfigError, match="did not finish"):
        read(tmp_path, document('<link name="${9 ** 9 ** 9}"/>'), "r.xacro")
