import math

import pytest
import trimesh

from rtsim.formats.shapes import patches, triangles
from rtsim.multibody.scene import Geometry, Pose


@pytest.mark.parametrize(
    ("shape", "size", "volume"),
    [
        ("box", (1, 2, 3), 6),
        ("sphere", 1, 4 / 3 * math.pi),
        ("cylinder", (1, 2), 2 * math.pi),
        ("capsule", (1, 2), 10 / 3 * math.pi),
        ("cone", (2, 1, 3), 7 * math.pi),
        ("grid", (1, 1, 0.5, 1, 0.01), 8 * 2e-4),
    ],
)
def test_each_shape_faces_outwards_and_has_its_volume_and_place(shape, size, volume):
    mesh = triangles(Geometry(shape, size, Pose.at((1, 2, 3), rpy=(math.pi / 2, 0, 0))))
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(volume, rel=0.02)
    assert (mesh.vertices.min(axis=0) + mesh.vertices.max(axis=0)) / 2 == pytest.approx([1, 2, 3])


def test_a_mesh_that_was_sent_needs_no_file_and_keeps_its_colours():
    red, blue = trimesh.creation.box(), trimesh.creation.box()
    red.visual.vertex_colors, blue.visual.vertex_colors = (255, 0, 0, 255), (0, 0, 255, 255)
    sent = {"/elsewhere/m.glb": trimesh.Scene([red, blue]).export(file_type="glb")}
    found = patches(Geometry("mesh", mesh="/elsewhere/m.glb", color=(0, 1, 0, 0.5)), sent)
    assert {(len(patch.faces), patch.color) for patch in found} == {(12, (1, 0, 0, 0.5)), (12, (0, 0, 1, 0.5))}
