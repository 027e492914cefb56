import contextlib
import math
import random
import re

import numpy as np
import pytest

from rtsim.formats import read_description
from rtsim.params.errors import ConfigError
from tests.formats.robots import read, write


def scene(folder, text):
    return read(folder, text, "s.robray").scene


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2*3 - 4/8", 6.5),
        ("8/4/2 - 1 - 1", -1),
        ("-x**2", 9),
        ("2^3^2", 512),
        ("2**-1*4", 2),
        ("(x + 1)*.5", 2),
        ("x -1", 2),
        ("x-1", 7),
        ("90*deg + π - pi", math.pi / 2),
        ("1d2 + 1.s1 + 3. + 1e+3", 1113),
    ],
)
def test_expressions(tmp_path, expression, value):
    text = f"def x 1; def x x + 2; def x-1 7; frame f {{ translation [{expression}, 0, 0,]; }}"
    assert scene(tmp_path, text).frames["f"].pose.translation[0] == pytest.approx(value)


def test_the_first_class_wins_in_a_frame_and_the_last_in_a_geometry(tmp_path):
    text = """class a { translation [1, 0, 0]; shape sphere; radius 1; }
    class b { isa a; translation [2, 0, 0]; radius 2; }
    frame f { isa a; isa b; geometry { isa a; isa b; } geometry { radius 3; isa a; } }"""
    frame = scene(tmp_path, text).frames["f"]
    assert frame.pose.translation[0] == 1
    assert [geometry.size for geometry in frame.geometries] == [(2,), (3,)]


@pytest.mark.parametrize(("height", "size", "centre"), [(2, (0.5, 0.1, 2), 1), (-2, (0.1, 0.5, 2), -1)])
def test_a_cone_starts_at_its_frames_origin(tmp_path, height, size, centre):
    text = f"frame f {{ geometry {{ shape cone; height {height}; start_radius .5; end_radius .1; }} }}"
    (cone,) = scene(tmp_path, text).frames["f"].geometries
    assert (cone.size, cone.pose.translation[2]) == (size, centre)


def test_frames_that_share_a_variable_move_together_each_with_its_offset(tmp_path):
    text = """frame b { parent a; type prismatic; axis [0, 2, 0]; variable slide; offset 10; }
    frame a { type prismatic; axis [1, 0, 0]; variable slide; } allow_collision a "b";"""
    read_back = scene(tmp_path, text)
    assert read_back.transform("world", "b", {"slide": 3}).translation == pytest.approx([3, 13, 0])
    assert read_back.allowed_collisions == [("a", "b")]


def test_includes_start_at_the_including_file_and_meshes_at_the_top_one(tmp_path):
    write(tmp_path / "parts/a.robray", 'include "b.robray"\nframe f { geometry { mesh "m.stl"; scale k; } }')
    write(tmp_path / "parts/b.robray", "\ufeffdef k 2;\r\n")
    mesh = write(tmp_path / "m.stl", "")
    description = read(tmp_path, 'include "parts/a.robray"', "s.robray")
    (geometry,) = description.scene.frames["f"].geometries
    assert (geometry.mesh, geometry.size) == (str(mesh), (2, 2, 2))
    assert sorted(path.name for path in description.sources) == ["a.robray", "b.robray", "s.robray"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('include "s.robray"', "include cycle: s.robray -> s.robray"),
        ('include "gone.robray"', "does not exist"),
        ("def a 1\ndef b 2;", 'expected ";" after "1"'),
        ("def a 1/0;", "not a finite number"),
        ("def a 9^9^9^9;", "not a finite number"),
        ("def a -1^.5;", "not a finite number"),
        ("def a 1; def b a-a + 1;", "put spaces around"),
        ("def a " + "(" * 5000, "nested more than 64"),
        ("frame f {" * 5000, "nested more than 64"),
        ("/* open", "never closed"),
        ("frame f {", "no closing"),
        ("object f {}", "does not start a statement"),
        ("frame f { rpy [0, 0]; }", "array of 3 numbers"),
        ("frame f { translaton [0, 0, 0]; }", 'did you mean "translation"'),
        ("frame f { quaternion [0, 0, 0, 0]; }", "all zeros"),
        ("frame f { type revolute; }", "has no axis"),
        ("frame f { parent f; }", "cycle"),
        ("frame f { parent g; }", 'parent "g"'),
        ("frame f { frame g { parent f; } }", "nested frame"),
        ("frame f {} frame f {}", "two frames"),
        ("frame f { isa c; } class c {}", 'no class "c"'),
        ("class c {} class c {}", "defined twice"),
        ("frame f { geometry { shape sphere; } }", "has no radius"),
        ("frame f { geometry { shape box; dimension [1, 1]; } }", "3 finite numbers"),
        ("frame f {} allow_collision a b;", 'no link or frame "a"'),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_are_refused_with_the_cause_and_the_line(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=rf"s\.robray: line 3: .*{cause}"):
        scene(tmp_path, "/* a\n b */ // c\n" + text)


def test_includes_that_double_at_each_level_are_refused(tmp_path):
    for level in range(40):
        write(tmp_path / f"{level}.robray", f'include "{level + 1}.robray"\n' * 2)
    write(tmp_path / "40.robray", "")
    with pytest.raises(ConfigError, match="more than 1000 includes"):
        read_description(tmp_path / "0.robray")


def test_aminos_samples(shared):
    arm = read_description(shared / "samples/scenes/example.robray").scene
    assert list(arm.joints) == ["s0", "s1", "s2", "e"]
    assert arm.transform("world", "hand", {"e": math.pi / 2}).translation == pytest.approx([1, 0, -1])
    table = read_description(shared / "samples/scenes/table.robray").scene
    assert table.transform("block_a", "block_b").rotation == pytest.approx(np.eye(3))
    assert table.transform("world", "block_a").translation == pytest.approx([0.25, 0, 0.056])


SEED = """def r .1; def v [1, 2, 3]; class c { shape cylinder; radius r; height -2 * r; color v; alpha .5; } # note
frame a { type revolute; axis v; offset 1; variable q; rpy [0, pi / 2, r ^ 2]; geometry { isa c; scale 2; }
  frame b { quaternion [0, 0, 1, 1]; geometry { mesh "m.stl"; } geometry { shape box; dimension v; } } }
frame "d" { parent b; translation [(r + 1), 0, 0]; geometry { shape grid; dimension [1, 1];
  delta [r, r]; thickness r; } }
include "part.robray" allow_collision a d;"""


def test_fuzzed_files_give_a_scene_or_a_config_error(tmp_path):
    write(tmp_path / "part.robray", "frame p { type prismatic; axis [1, 0, 0]; variable q; }")
    tokens = re.findall(r'"[^"]*"|[\w.]+|\n|\S', SEED)
    odd = [
        "1e308",
        "1e-320",
        "0",
        "-",
        '""',
        '"."',
        '"s.robray"',
        "world",
        "[ ]",
        "/*",
        "\0",
        "é",
        "²",
        '"' + "x" * 999 + '"',
    ]
    generator, scenes = random.Random(0), 0
    for _ in range(2500):
        mutant = list(tokens)
        for _ in range(generator.choice([1, 1, 2, 5])):
            at = generator.randrange(len(mutant))
            mutant[at : at + generator.choice([0, 1, 1, 1, 3])] = generator.choices(
                tokens + odd * 4, k=generator.choice([0, 1, 1])
            )
        with contextlib.suppress(ConfigError):
            scene(tmp_path, " ".join(mutant)).to_dict()
            scenes += 1
    assert 100 < scenes < 2000
