"""Small URDF files for tests, one element a line so that a message's line can be asserted."""

import sysconfig
from pathlib import Path

from rtsim.formats import read_description

EXAMPLE_ROBOTS = Path(sysconfig.get_path("purelib"), "cmeel.prefix/share/example-robot-data/robots")
MASS = '<inertial><mass value="2"/><inertia ixx="0.2" iyy="0.3" izz="0.4" ixy="0" ixz="0" iyz="0"/></inertial>'


def link(name, body=MASS):
    return f'<link name="{name}">{body}</link>'


def joint(name, parent, child, body="", kind="revolute"):
    return f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{body}</joint>'


def robot(*elements):
    """The first element is on line 2."""
    return "\n".join(['<robot name="r">', *elements, "</robot>"])


def hinge(joint_body="", link_body=MASS, *more, kind="revolute"):
    """Link "a" on line 2, link "b" on line 3, joint "j" on line 4."""
    return robot(link("a"), link("b", link_body), joint("j", "a", "b", joint_body, kind), *more)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(folder, content, name="r.urdf", **options):
    return read_description(write(folder / name, content), **options)
