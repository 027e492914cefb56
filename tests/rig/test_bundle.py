import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile

import pytest

import rtsim
from rtsim.params.kinds import File
from rtsim.rig.rig import inspect_rig
from rtsim.rig.schema import json_schema
from rtsim.rig.snapshot import Snapshot, write_bundle
from rtsim.support import cache
from tests.rig.files import LAG, PENDULUM, SIMULATED

MESH = (
    "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 1 0\nendloop\nendfacet\nendsolid a\n"
)
VISUAL = '<link name="base"><visual><geometry><mesh filename="package://lab/meshes/a.stl"/></geometry></visual></link>'
XACRO = PENDULUM.replace("<robot ", '<robot xmlns:xacro="http://www.ros.org/wiki/xacro" ').replace('"1"', '"${1 + 1}"')
USERS_MODEL = '[model.lag]\ntype = "{}:Lag"\ninputs.u = "imu.tip.gyro.y"\n'
WITHOUT_PICKLES = """
import os, sys
def refuse(event, _):  # dask, which pint imports, reads back pickles of its own
    if event == "pickle.find_class" and not sys._getframe(1).f_globals["__name__"].startswith("dask"):
        os._exit(99)
sys.addaudithook(refuse)
from rtsim.cli import main
main(sys.argv[1:])
"""


def final_angle(rig):
    return rtsim.Simulator(rig).advance_to(0.1, "joint.hinge.position")["joint.hinge.position"][-1]


def test_a_bundle_runs_with_no_source_file_no_cache_no_compiling_and_no_pickle(cli, tmp_path):
    lab = tmp_path / "lab"
    (lab / "meshes").mkdir(parents=True)
    (lab / "meshes" / "a.stl").write_text(MESH)
    (lab / "pendulum.urdf").write_text(PENDULUM.replace('<link name="base"/>', VISUAL))
    (lab / "mine.py").write_text(LAG)
    (lab / "rig.toml").write_text(SIMULATED + USERS_MODEL.format(lab / "mine.py"))
    expected = final_angle(rtsim.load_rig(lab / "rig.toml", ["model.pid.kp=7"]))
    made = cli("compile", lab / "rig.toml", "--set", "model.pid.kp=7")
    assert made.returncode == 0, made.stderr
    shutil.rmtree(lab)

    empty = tmp_path / "empty"
    environment = {**os.environ, "RTSIM_CACHE": str(empty)}
    command = [sys.executable, "-c", WITHOUT_PICKLES, "run", "rig.rtsim", "--fast", "--duration=0.1s", "--log=a.mcap"]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=250)
    assert run.returncode == 0, run.stderr
    assert "compiling" not in run.stderr and "not found" not in run.stderr
    assert not [*empty.glob("*.o"), *empty.glob("*.native")]
    assert rtsim.read_log(tmp_path / "a.mcap")["joint.hinge.position"][-1] == expected


def test_a_damaged_bundle_is_refused_and_another_file_is_never_replaced(cli, write, tmp_path):
    (tmp_path / "cut.rtsim").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(rtsim.ConfigError, match="not a whole bundle"):
        rtsim.load_rig(tmp_path / "cut.rtsim")
    assert cli("compile", write(SIMULATED), "-o", "rig.toml").returncode == 2
    assert (tmp_path / "rig.toml").read_text() == SIMULATED


def test_compile_words_a_warning_as_other_commands_do(cli, write):
    made = cli("compile", write(SIMULATED), "--set", "body.bob.inertia=[1, 0.01, 0.01]")
    assert made.returncode == 0 and "triangle" in made.stderr
    assert "warning: " in made.stderr and "RigWarning" not in made.stderr


def test_a_snapshot_of_a_xacro_robot_needs_neither_its_files_nor_trust(load, tmp_path):
    (tmp_path / "heavy.urdf.xacro").write_text(XACRO)
    rig = load(SIMULATED, f"plant.description={tmp_path / 'heavy.urdf.xacro'}")
    snapshot = rig.snapshot()
    for path in rig.sources:
        path.unlink(missing_ok=True)
    assert final_angle(rtsim.Rig.from_snapshot(snapshot)) == final_angle(rig)
    with pytest.raises(rtsim.ConfigError, match="already expanded"):
        rtsim.Rig.from_snapshot(snapshot, overrides=["plant.arguments.mass=3"])


def test_a_snapshot_holds_a_table_from_another_folder_and_the_visual_mesh_that_makes_contact(tmp_path):
    (tmp_path / "rigs").mkdir()
    (tmp_path / "a.stl").write_text(MESH)
    (tmp_path / "path.csv").write_text("time,x\n0,0\n1,1\n")
    (tmp_path / "rigs/rig.toml").write_text("""
    format = 1
    contact = {}
    body.bob = { mass = 1, inertia = 1, geometry = [{ shape = "mesh", file = "../a.stl", collision = false }] }
    joint.hinge.child = "bob"
    motor.hinge = { joint = "hinge", command = "model.path.output" }
    model.path = { type = "Table", file = "../path.csv" }
    """)
    rig = rtsim.load_rig(tmp_path / "rigs/rig.toml")
    snapshot = rig.snapshot()
    for path in rig.sources:
        path.unlink()
    assert not (tmp_path / "a.stl").exists()
    assert final_angle(rtsim.Rig.from_snapshot(snapshot)) == final_angle(rig) > 0


def test_code_in_a_snapshot_runs_only_when_it_is_trusted(tmp_path):
    marker = tmp_path / "ran"
    files = {"/a/pendulum.urdf": PENDULUM, "/a/mine.py": f"{LAG}\nopen({str(marker)!r}, 'w').close()\n"}
    files["/a/rig.toml"] = SIMULATED + USERS_MODEL.format("mine.py")
    snapshot = Snapshot("/a/rig.toml", {name: text.encode() for name, text in files.items()})
    with pytest.raises(rtsim.ConfigError, match="--trust"):
        rtsim.Rig.from_snapshot(snapshot)
    assert not marker.exists()
    rtsim.Rig.from_snapshot(snapshot, trusted=True)
    assert marker.exists()

    macros = Snapshot("/a/rig.toml", {"/a/rig.toml": SIMULATED.encode(), "/a/pendulum.urdf": XACRO.encode()})
    with pytest.raises(rtsim.ConfigError, match="xacro file can hold Python"):
        rtsim.Rig.from_snapshot(macros)


@pytest.mark.parametrize("table", ["imu.tip", "motor.hinge", "model.one"])
def test_a_snapshot_writes_no_file_unless_it_is_trusted(tmp_path, table):
    files = {"/a/pendulum.urdf": PENDULUM, "/a/base.toml": SIMULATED + '[model.one]\ntype = "Constant"\nvalue = 1\n'}
    files["/a/rig.toml"] = f'include = "base.toml"\n[{table}]\ndebug = true\ndebug_file = "{tmp_path}/written"\n'
    snapshot = Snapshot("/a/rig.toml", {name: text.encode() for name, text in files.items()})
    with pytest.raises(rtsim.ConfigError, match=f"{table}.debug_file.*writes to a file.*--trust"):
        rtsim.Rig.from_snapshot(snapshot)
    if table == "motor.hinge":
        rtsim.Simulator(rtsim.Rig.from_snapshot(snapshot, trusted=True)).advance_to(0.002)
        assert json.loads((tmp_path / "written").read_text().splitlines()[0])["model"] == table


def test_the_robot_file_that_is_judged_is_the_one_that_would_be_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "pendulum.urdf").write_text(XACRO)
    files = {"/a/rig.toml": SIMULATED.replace("pendulum.urdf", "~/pendulum.urdf").encode()}
    with pytest.raises(rtsim.ConfigError, match="xacro file can hold Python"):
        rtsim.Rig.from_snapshot(Snapshot("/a/rig.toml", files))


def test_each_key_that_names_a_file_has_been_judged():
    """`snapshot._refuse_code` must refuse a new key whose file is run or written when a rig is built or replayed."""

    def file_keys(schema, key=None):
        if isinstance(schema, dict):
            if key != "properties" and File().expected() in str(schema.get("description")):
                yield key
            for name, inner in schema.items():
                yield from file_keys(inner, name)
        elif isinstance(schema, list):
            for inner in schema:
                yield from file_keys(inner, key)

    refused = {"debug_file", "description", "library"}
    only_read = {"eds", "endpoints", "file", "hardware", "key", "mesh_root", "search"}  # an FMU is refused by its type
    only_for_a_run = {"directory", "socket"}
    assert set(file_keys(json_schema())) == refused | only_read | only_for_a_run


def marking_bundle(tmp_path, tables):
    """A bundle whose Python file makes the file "ran" when it is loaded."""
    code = f"{LAG}\nopen({str(tmp_path / 'ran')!r}, 'w').close()\ndef judge(run):\n    pass\n"
    files = {"/a/pendulum.urdf": PENDULUM, "/a/mine.py": code, "/a/rig.toml": SIMULATED + tables}
    write_bundle(tmp_path / "a.toml", Snapshot("/a/rig.toml", {n: text.encode() for n, text in files.items()}), {})
    return tmp_path / "a.toml"


@pytest.mark.parametrize("command", ["check", "service", "doctor", "header", "decode none.bin --rig"])
def test_looking_at_a_bundle_runs_none_of_its_python(cli, tmp_path, command):
    looked = cli(*command.split(), marking_bundle(tmp_path, USERS_MODEL.format("mine.py")))
    assert looked.returncode == 2 and "--trust" in looked.stderr and not (tmp_path / "ran").exists()


def test_a_bundles_sweep_function_is_checked_only_when_it_is_trusted(cli, tmp_path):
    bundle = marking_bundle(tmp_path, '[sweep]\nduration = 1\nfunction = "mine.py:judge"\n')
    assert "--trust" in cli("check", bundle).stderr and not (tmp_path / "ran").exists()
    assert cli("check", bundle, "--trust").returncode == 0 and (tmp_path / "ran").exists()


def test_code_that_a_bundles_manifest_does_not_vouch_for_is_compiled_again(cli, write, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    assert cli("compile", write(SIMULATED), "-o", "made.rtsim").returncode == 0
    for as_released, warning in ((True, "another processor or release"), (False, "missing or was changed")):
        with zipfile.ZipFile(tmp_path / "made.rtsim") as made, zipfile.ZipFile(tmp_path / "a.rtsim", "w") as changed:
            for name in made.namelist():
                data = pickle.dumps(Marker()) if name.startswith("code/") else made.read(name)
                if as_released and name == "manifest.json":
                    data = json.dumps({key: value for key, value in json.loads(data).items() if key != "code"})
                changed.writestr(name.replace(".native", ".kernel") if as_released else name, data)
        run = cli("run", "a.rtsim", "--fast", "--duration=0.1s")
        assert run.returncode == 0 and warning in run.stderr and not (tmp_path / "ran").exists(), run.stderr


def test_checking_a_bundle_loads_none_of_its_compiled_code(write, tmp_path, monkeypatch):
    write_bundle(tmp_path / "a.rtsim", rtsim.load_rig(write(SIMULATED)).snapshot(), {"unused.o": b"code"})
    monkeypatch.setattr(cache, "_preloaded", {})
    inspect_rig(tmp_path / "a.rtsim", (), trusted=True)
    assert cache.load("unused.o") is None
    rtsim.load_rig(tmp_path / "a.rtsim")
    assert cache.load("unused.o") == b"code"


def test_a_stored_name_cannot_leave_its_folder():
    with pytest.raises(rtsim.ConfigError, match="damaged"):
        rtsim.Rig.from_snapshot(Snapshot("/a/rig.toml", {"/a/../../../x": b"", "/a/rig.toml": b"format = 1"}))
