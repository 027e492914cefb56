import pytest

from rtsim.params.errors import ConfigError, Place
from rtsim.propagator import Simulator
from rtsim.systems.loading import files_of, load_class

MODEL = """\
import rtsim
from constants import VALUE

class Source(rtsim.System):
    @rtsim.output
    def y(self, c):
        return VALUE
"""


def test_files_of_one_name_in_two_folders_stay_apart_and_edits_are_seen(tmp_path):
    for folder, value in ((tmp_path / "a", 1), (tmp_path / "b", 2), (tmp_path / "a", 3)):
        folder.mkdir(exist_ok=True)
        (folder / "mine.py").write_bytes(b"\xef\xbb\xbf" + MODEL.replace("\n", "\r\n").encode())
        (folder / "constants.py").write_text(f"VALUE = {value}")
        source = load_class("mine.py:Source", folder)
        assert Simulator(source())["y"] == value
        assert files_of(source) == [folder / "mine.py", folder / "constants.py"]
        assert load_class("mine.py:Source", folder) is source


def test_a_class_can_come_from_an_installed_module(tmp_path):
    assert load_class("tests.systems.models:Lag", tmp_path).__name__ == "Lag"


@pytest.mark.parametrize(
    ("text", "named", "message"),
    [
        ("x = 1\ndef f(:\n", "m.py:A", r"m\.py: line 2: this is not Python"),
        ("x = 1\n\n1 / 0\n", "m.py:A", r"m\.py: line 3: .*ZeroDivisionError"),
        ("import no_such_library\n", "m.py:A", r"m\.py: line 1: .*no_such_library"),
        ("raise SystemExit(3)\n", "m.py:A", r"m\.py: line 1: .*SystemExit"),
        ("class A: pass\n", "m.py:A", r"rig\.toml: line 7: A in m\.py is no model"),
        ("import rtsim\nclass Lag(rtsim.System): pass\n", "m.py:Lags", 'line 7: .*did you mean "Lag"'),
        ("", "mm.py:A", r'rig\.toml: line 7: .*does not exist; did you mean "m\.py"'),
        ("", "no_such_package:A", r"rig\.toml: line 7: loading no_such_package failed"),
        ("", "m.py", r"rig\.toml: line 7: .*names no class"),
    ],
)
def test_a_mistake_is_put_at_its_line(tmp_path, text, named, message):
    (tmp_path / "m.py").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_class(named, tmp_path, Place("rig.toml", 7))
