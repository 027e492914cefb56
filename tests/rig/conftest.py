import pytest

import rtsim
from tests.rig.files import PENDULUM


@pytest.fixture
def write(tmp_path):
    """Writes a rig file beside pendulum.urdf, and returns its path."""
    (tmp_path / "pendulum.urdf").write_text(PENDULUM)

    def write(text, name="rig.toml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def load(write):
    return lambda text, *overrides: rtsim.load_rig(write(text), overrides)
