import os

import pytest

from rtsim.params import Param, Parameterized, read_document
from rtsim.params.document import MAX_BYTES, parse_toml
from rtsim.params.errors import ConfigError, Place

TEXT = '''# x = 1 [not.a.table]
note = """
fake = "[key]"
"""
[a."b.c"]  # [comment
rate = "30 °"
list = [
  1, # ]
  { deep = 1 },
  { deep = 2 },
]
dotted.key = '['
inline = { x = 1.5, y = { z = 1979-05-27 07:32:00 } }
[[many]]
n = 1
[[many]]
n = 2
[many.sub]
m = 3
[a]
last = 1
'''


def test_every_key_knows_its_line():
    root = parse_toml(TEXT, "f")
    table = root["a"]["b.c"]
    assert table.place() == Place("f", 5, "a.b.c")
    assert table.place("rate") == Place("f", 6, "a.b.c.rate")
    assert table.place("absent") == Place("f", 5, "a.b.c.absent")
    assert table["list"][2].place("deep") == Place("f", 10, "a.b.c.list[2].deep")
    assert table["dotted"].place("key").line == 12
    assert table["inline"]["y"].place("z").line == 13
    assert [item.place("n").line for item in root["many"]] == [15, 17]
    assert root["many"][1]["sub"].place("m").line == 19
    assert root["a"].place("last").line == 21


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding, newline):
    (tmp_path / "f").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    table = read_document(tmp_path / "f")
    assert table.to_dict() == parse_toml(TEXT, "f").to_dict()
    assert table["a"].place("last").line == 21


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n\na = '30 \xb0'", "line 3: byte 0xb0 is not UTF-8"),
        ("a = 1".encode("utf-16-le"), "UTF-16 with no byte-order mark"),
        (b"\na = 0,5", "line 2: .*decimal point"),
        (b"a = [1, .5]", "digit before"),
        (b"a = 10 ms", "needs quotes"),
        ("a =\u00a01".encode(), "no-break"),
        (b"a = True", "lower case"),
        (b'a = "C:\\Users\\me"', "backslash"),
        (b"a = 1\na = 2\n", "line 2: .*once"),
        (b"a = [1,", "line 1: .*not valid TOML"),
        (b"a = " + b"[" * 100_000, "nested deeper"),
        (b"a" + b".a" * 100_000 + b" = 1", "nested deeper"),
        (b"a = " + b"9" * 10_000, "too many digits"),
        (b"#" * (MAX_BYTES + 1), "over the limit"),
        (b"include = 3", "line 1: include: 3 is not a file name"),
        (b'\ninclude = "rig.tom"', 'line 2: include: .*did you mean "rig.toml"'),
        (b'include = "rig.toml"', "cycle, rig.toml -> rig.toml"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, data, message):
    (tmp_path / "rig.toml").write_bytes(data)
    with pytest.raises(ConfigError, match=message):
        read_document(tmp_path / "rig.toml")


def test_a_folder_or_a_pipe_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, found in ((tmp_path, "a folder"), (tmp_path / "pipe", "a pipe")):
        with pytest.raises(ConfigError, match=found):
            read_document(path)


def test_includes_and_overrides_lie_over_each_other_key_by_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "common").mkdir()
    (tmp_path / "common/plant.toml").write_text("[plant]\nfile = 'a.urdf'\nbase = 'fixed'\nmass = 1\n")
    (tmp_path / "rig.toml").write_text("include = 'common/plant.toml'\n[plant]\nbase = 'floating'\n")
    root = read_document("rig.toml", ["plant.mass=2 kg", 'new."x.y" = [1, 2]', "new.on=true", "new.port=tcp://h:1?a=b"])
    assert root.to_dict() == {
        "plant": {"file": "a.urdf", "base": "floating", "mass": "2 kg"},
        "new": {"x.y": [1, 2], "on": True, "port": "tcp://h:1?a=b"},
    }
    plant = root["plant"]
    assert [str(plant.place(key)) for key in (None, *plant)] == [
        "rig.toml: line 2: plant",
        "common/plant.toml: line 2: plant.file",
        "rig.toml: line 3: plant.base",
        "--set: plant.mass",
    ]
    assert (plant.folder("file"), plant.folder("base")) == (tmp_path / "common", tmp_path)
    assert list(root.sources) == [tmp_path / "rig.toml", tmp_path / "common/plant.toml"]


@pytest.mark.parametrize("override", ["rate", "=1", "a..b=1", "#=1", "[a]\nb=1"])
def test_a_malformed_override_is_refused(tmp_path, override):
    (tmp_path / "rig.toml").write_text("")
    with pytest.raises(ConfigError, match="is not KEY=VALUE"):
        read_document(tmp_path / "rig.toml", [override])


def test_includes_that_multiply_are_refused(tmp_path):
    for level in range(40):
        (tmp_path / f"{level}.toml").write_text(f"include = ['{level + 1}.toml', '{level + 1}.toml']")
    (tmp_path / "40.toml").write_text("")
    with pytest.raises(ConfigError, match="more includes than the limit"):
        read_document(tmp_path / "0.toml")


def test_a_path_loses_its_dots_unless_a_link_gives_them_a_meaning(tmp_path):
    class Named(Parameterized):
        file = Param.file()

    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far/away")
    assert Named(file=tmp_path / "far/../x").file == tmp_path / "x"
    assert Named(file=tmp_path / "link/../x").file.resolve() == tmp_path / "far/x"
