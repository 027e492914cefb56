import itertools

import numpy as np
import pytest
import trimesh

from rtsim.formats.mesh import Mesh, load_mesh
from rtsim.multibody.scene import Pose
from rtsim.params.errors import ConfigError
from tests.formats.robots import EXAMPLE_ROBOTS, write


@pytest.mark.parametrize("ending", ["stl", "STL", "obj", "dae", "glb"])
def test_a_tilted_box_gives_back_its_corners(tmp_path, ending):
    box = trimesh.creation.box((1, 2, 3), Pose.at((1, 0, 0), rpy=(0.3, 0.5, 0.7)).matrix)
    path = tmp_path / f"m.{ending}"
    box.export(path)
    mesh = load_mesh(path, (2, 2, 2))
    for points in (mesh.box_corners(), mesh.hull_vertices()):
        assert len(points) == 8
        assert np.linalg.norm(points[:, None] - 2 * box.vertices, axis=2).min(axis=0).max() < 1e-4


def test_a_mirrored_mesh_still_faces_outwards(tmp_path):
    trimesh.creation.box().export(tmp_path / "m.stl")
    mesh = load_mesh(tmp_path / "m.stl", (-1, 1, 1))
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(1)


def test_a_flat_mesh_has_corners():
    square = np.array([(x, y, 0.0) for x, y in itertools.product((0, 1, 2), repeat=2)])
    corners = Mesh(square, np.zeros((0, 3), int)).box_corners()
    assert {tuple(corner) for corner in corners.round(6)} == {(0, 0, 0), (0, 2, 0), (2, 0, 0), (2, 2, 0)}


@pytest.mark.parametrize(
    "name",
    ["ur_description/meshes/ur5/visual/forearm.dae", "hector_description/meshes/quadrotor/quadrotor_base.dae"],
)
def test_collada_has_the_extent_that_assimp_gives_it_and_its_colours(name):
    import coal

    mesh, theirs = load_mesh(EXAMPLE_ROBOTS / name), coal.MeshLoader().load(str(EXAMPLE_ROBOTS / name)).vertices()
    assert mesh.vertices.max(axis=0) == pytest.approx(theirs.max(axis=0), abs=1e-5)
    assert len(np.unique(mesh.colors, axis=0)) > 1


def test_a_collada_unit_is_applied(tmp_path):
    text = trimesh.creation.box((1000, 1000, 1000)).export(file_type="dae").decode()
    path = write(tmp_path / "m.dae", text.replace("<up_axis>", '<unit meter="0.001" name="mm"/><up_axis>'))
    assert np.ptp(load_mesh(path).vertices, axis=0) == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("name", ["m.stl", "m.dae", "m.step"])
def test_a_missing_or_broken_mesh_is_a_config_error(tmp_path, name):
    with pytest.raises(ConfigError, match="not found"):
        load_mesh(tmp_path / name)
    with pytest.raises(ConfigError, match=name):
        load_mesh(write(tmp_path / name, "not a mesh"))


@pytest.mark.parametrize(
    "name", ["anymal_b_simple_description/meshes/foot/anymal_foot.dae", "alexander_description/meshes/torso.obj"]
)
def test_a_broken_or_missing_texture_does_not_lose_the_shape(name):
    assert len(load_mesh(EXAMPLE_ROBOTS / name).faces) > 1000
