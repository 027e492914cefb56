"""From the tables of a rig file to a plant.

Reading the files is a step of its own, since a hardware file names the motors whose armatures the plant then needs.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rtsim.formats import Description, read_description
from rtsim.formats.hardware import Hardware, read_hardware
from rtsim.formats.mjcf.actuators import Actuator
from rtsim.formats.mjcf.version import require_mujoco
from rtsim.multibody.scene import Scene
from rtsim.params import Table
from rtsim.params.errors import ConfigError, Problems, located
from rtsim.plant.engine import uses_mujoco
from rtsim.plant.mjcf.robot import MjcfRobot, mjcf_robots, with_starts
from rtsim.plant.scene import build_scene, robots
from rtsim.plant.system import PlantSystem
from rtsim.plant.tables import PlantTables

__all__ = ["PLANT_TABLES", "PlantFiles", "PlantTables", "build_plant", "read_plant"]

PLANT_TABLES = tuple(PlantTables.params())


@dataclass(frozen=True)
class PlantFiles:
    """The robot descriptions and the hardware file that a rig names, once read."""

    robots: dict[str, Description]
    """By the name of the [robot] table; the main robot's is ""."""
    hardware: Hardware | None
    mjcf_robots: list[MjcfRobot] = field(default_factory=list)
    actuators: dict[str, Actuator] = field(default_factory=dict)
    """Those of the MJCF files' actuators that the plant has."""

    @property
    def descriptions(self) -> list[Description]:
        return list(self.robots.values())

    @property
    def urdf_text(self) -> str | None:
        """The main robot's description, if that is a URDF."""
        return self.robots[""].urdf_text if "" in self.robots else None


def read_plant(tables: Mapping[str, Any]) -> PlantFiles:
    """Read the descriptions, and the main robot's hardware file."""
    settings, descriptions, hardware = PlantTables.from_table(tables), {}, None
    problems = Problems()
    for name, (robot, _) in robots(settings).items():
        if robot.description is not None:
            with problems.gather(robot.place("description")):
                descriptions[name] = read_description(robot.description, robot.search, robot.mesh_root, robot.arguments)
    problems.raise_if_any()
    chosen, main = settings.plant.hardware, descriptions.get("")
    # Makers put NAME.xml beside NAME.urdf. A hardware file there is the URDF's, whose joints and links may differ.
    if main and (chosen or (chosen is None and not main.mjcf and main.hardware_path.is_file())):
        with located(settings.plant.place("hardware")):
            hardware = read_hardware(chosen or main.hardware_path, main)
    mjcf = mjcf_robots(settings, descriptions)
    return PlantFiles(descriptions, hardware, mjcf, {each.name: each for robot in mjcf for each in robot.actuators})


def build_plant(
    tables: Mapping[str, Any],
    armature: Mapping[str, float] | None = None,
    files: PlantFiles | None = None,
    *,
    step_s: float = 1e-3,
    scene: Scene | None = None,
) -> PlantSystem:
    """Build the plant that a rig file's tables describe.

    `tables` are those named in PLANT_TABLES. `armature` is added to the joints' own, and `step_s` is the integrator's.

    A `scene` that was built in Python takes the place of the main robot's description.
    """
    table = Table.of(tables)
    files = files or read_plant(table)
    if files.hardware:
        table = files.hardware.tables.only(*PLANT_TABLES).merged(table)
    settings = PlantTables.from_table(table)
    scenes = {name: description.scene for name, description in files.robots.items()} | ({"": scene} if scene else {})
    mounted = settings.plant.placed or settings.plant.given("base")
    if "" not in scenes and (mounted or not (scenes or settings.body)):
        raise ConfigError(
            "is missing; name a URDF, xacro, MJCF or scene file, or add [body] tables",
            settings.plant.place("description"),
        )
    scene_of = partial(build_scene, scenes=scenes, extra_frames=files.hardware.frames if files.hardware else ())
    if uses_mujoco(settings.plant, files.mjcf_robots):
        with located(settings.plant.place("engine")):
            require_mujoco('engine = "mujoco"')
        from rtsim.plant.mujoco_engine.files import MountedFile
        from rtsim.plant.mujoco_engine.system import MujocoPlant

        settings = PlantTables.from_table(with_starts(table, files.mjcf_robots))
        in_model = [MountedFile(robot, files.descriptions) for robot in files.mjcf_robots]
        return MujocoPlant(scene_of(settings), settings, armature or {}, step_s, in_model, files.actuators)
    if files.mjcf_robots:
        from rtsim.plant.mjcf.build import build_traced

        return build_traced(table, files.mjcf_robots, files.actuators.values(), scene_of, armature or {}, step_s)
    return PlantSystem(scene_of(settings), settings, armature or {}, step_s)
