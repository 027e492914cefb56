"""The tables of a rig file that describe the plant."""

from __future__ import annotations

from rtsim.multibody.dynamics import GRAVITY
from rtsim.multibody.loops import LOOP_TYPES
from rtsim.multibody.parts import JOINT_TYPES, Pose
from rtsim.params import Param, Parameterized
from rtsim.params.errors import ConfigError
from rtsim.params.param import GeometryTable

ORDERS = ("position", "velocity", "acceleration")


class PoseTable(Parameterized):
    """A position and an orientation."""

    position = Param.vector("m", default=(0, 0, 0), description="Of the origin, in the frame that it is attached to.")
    orientation = Param.quaternion(
        default=(0, 0, 0, 1), description="Of the axes, in the frame that it is attached to."
    )

    @property
    def pose(self) -> Pose:
        return Pose.at(self.position, quaternion=self.orientation)

    @property
    def placed(self) -> bool:
        return self.given("position") or self.given("orientation")


class RobotFileSettings(PoseTable):
    """A robot from a file. Its position and orientation are where a fixed base is mounted, or a floating one starts."""

    description = Param.file(description="A URDF, xacro, MJCF or scene file.")
    base = Param.choice("fixed", "floating", default="fixed", description="Whether the root link can move.")
    search = Param.list(Param.file(), default=(), description="Folders that hold ROS packages or meshes.")
    mesh_root = Param.file(default=None, description="A folder that replaces the start of every mesh's path.")
    arguments = Param.mapping(Param.string(), default={}, description="Values for a xacro file's arguments.")
    keyframe = Param.string(default=None, description="The keyframe of an MJCF file at which the run starts.")


class PlantSettings(RobotFileSettings):
    """The main robot, and what holds for the whole plant."""

    description = Param.file(default=None, description="A URDF, xacro, MJCF or scene file.")
    engine = Param.choice(
        "traced",
        "mujoco",
        default=None,
        description='What simulates the plant. Left out: "mujoco" if a robot is MJCF, and else "traced".',
    )
    hardware = Param.either(
        Param.choice(False),
        Param.file(),
        default=None,
        description="A Jiminy hardware file, or false for none. By default NAME_hardware.toml beside the description, "
        "unless that is MJCF.",
    )
    gravity = Param.vector("m/s^2", default=GRAVITY, description="In the world's axes.")
    joint_stops = Param.boolean(default=True, description="Whether the joints' limits act as end stops.")
    signals = Param.list(
        Param.string(), default=(), description='More of the plant\'s ports to log, such as "frame.tool.position".'
    )


class RobotSettings(RobotFileSettings):
    """One more robot or fixture."""

    parent = Param.reference("frame", default="world", description="What it is attached to.")
    prefix = Param.string(default=None, description="Put before its links' and joints' names. By default NAME_.")


class ShapeSettings(GeometryTable, PoseTable):
    """A shape on a body, centred on its position, with its axis along z."""

    visual = Param.boolean(default=True, description="Whether it is drawn.")
    collision = Param.boolean(default=True, description="Whether it makes contact.")


class BodySettings(PoseTable):
    """Changes a link or frame, or with `parent` adds one."""

    parent = Param.reference("frame", default=None, description="The frame that it is attached to.")
    mass = Param("kg", non_negative=True, default=None, description="Changing it leaves the inertia as it is.")
    center_of_mass = Param.vector("m", default=None, description="In the body's frame.")
    inertia = Param.inertia(judged=False, default=None, description="In the body's axes.")
    inertia_about = Param.choice(
        "center_of_mass", "frame", default="center_of_mass", description="The point that `inertia` is taken about."
    )
    products = Param.choice(
        "tensor",
        "integrals",
        default="tensor",
        description='"tensor": xy is the matrix entry, as in URDF. "integrals": its negative, as in much CAD software.',
    )
    geometry = Param.list(ShapeSettings, default=(), description="Shapes to add.")
    friction = Param(
        non_negative=True,
        default=None,
        description="Coulomb's coefficient for its contacts, in place of contact.friction. Of two, the larger counts.",
    )
    tunable = Param.boolean(default=False, description="Lets mass, center_of_mass and inertia be set during a run.")


def _source(unit: str, what: str) -> Param:
    return Param.either(
        Param.choice(True),
        Param.vector(unit, None, scalar=True),
        Param.reference("signal"),
        default=None,
        description=f"The {what}: a signal or a constant; or true, for an input that is connected in Python.",
    )


class PrescribedSettings(Parameterized):
    """Motion that is given. Lower derivatives that are left out are integrated, and higher ones estimated."""

    position = _source("rad|m", "position")
    velocity = _source("rad/s|m/s", "velocity")
    acceleration = _source("rad/s^2|m/s^2", "acceleration")
    axes = Param.list(
        Param.integer(minimum=0), min_length=1, default=None, description="Which of the joint's axes, from 0; else all."
    )
    bandwidth = Param("Hz", positive=True, default=50.0, description="Of the filter that estimates derivatives.")
    rate = Param("Hz", positive=True, default=None, description="How often the signal is new, if not at every step.")

    def check(self) -> None:
        if not any(map(self.given, ORDERS)):
            raise ConfigError("prescribes nothing; give a position, a velocity or an acceleration")
        if self.axes and len(set(self.axes)) != len(self.axes):
            raise ConfigError("names an axis twice; name each once", self.place("axes"))


class MimicSettings(Parameterized):
    """position = multiplier * (the other joint's position) + offset."""

    joint = Param.reference("joint", description="The joint to follow.")
    multiplier = Param(default=1.0, description="This joint's motion for a unit of the other's.")
    offset = Param("rad|m", default=0.0, description="This joint's position when the other's is zero.")


class PartSettings(Parameterized):
    """A joint's mechanics. What is left out stays as the description has it."""

    type = Param.choice(*JOINT_TYPES, default=None, description='A new joint is "revolute" by default.')
    axis = Param.vector(default=None, description="To turn about or slide along; a planar joint's normal. Else z.")
    axes = Param.array("", (None, 3), default=None, description="A universal joint's two, or a gimbal's three.")
    limits = Param.limits(default=None, description="Of the position, on each axis.")
    damping = Param("N*m*s/rad|N*s/m", non_negative=True, default=None, description="Viscous friction, on each axis.")
    friction = Param("N*m|N", non_negative=True, default=None, description="Dry friction, on each axis.")
    armature = Param("kg*m^2|kg", non_negative=True, default=None, description="Extra inertia, on each axis.")
    child_offset = Param.table(PoseTable, default=None, description="Where the joint is, in what it moves.")


class JointSettings(PartSettings):
    """Sets up a joint, or with `child` adds one."""

    position = Param.vector("rad|m", None, scalar=True, default=None, description="At the start.")
    orientation = Param.quaternion(default=None, description="Of a ball or free joint, at the start.")
    velocity = Param.vector("rad/s|m/s", None, scalar=True, default=None, description="At the start.")
    child = Param.reference("frame", default=None, description="The body that the joint moves.")
    parent = Param.reference("frame", default=None, description="The body that carries the joint.")
    parent_offset = Param.table(PoseTable, default=None, description="Where the joint is, in the parent.")
    parts = Param.list(PartSettings, max_length=24, default=None, description="A composite joint's, from the parent.")
    mimic = Param.either(
        Param.choice(False), Param.table(MimicSettings), default=None, description="The joint to follow, or false."
    )
    prescribed = Param.table(PrescribedSettings, default=None, description="Where its motion comes from.")
    stops = Param.boolean(default=None, description="Whether its limits are end stops; else as plant.joint_stops.")
    stop_stiffness = Param("N*m/rad|N/m", positive=True, default=None, description="Makes the stops springs.")
    stop_damping = Param("N*m*s/rad|N*s/m", non_negative=True, default=None, description="Of stops that are springs.")
    tunable = Param.boolean(default=False, description="Lets damping, friction and armature be set during a run.")

    def check(self) -> None:
        if self.type == "locked" and self.prescribed:
            raise ConfigError("a locked joint cannot also be prescribed; leave out one", self.place("prescribed"))


class LoopSettings(Parameterized):
    """Closes a loop, by holding two frames together."""

    frames = Param.list(Param.reference("frame"), min_length=2, max_length=2, description="Their origins meet.")
    type = Param.choice(*LOOP_TYPES, default="ball", description="What the connection leaves free.")
    axis = Param.vector(default=(0, 0, 1), description="Of a revolute connection, in each of the frames.")
    tolerance = Param("m", positive=True, default=0.01, description="A wider gap during the run is a fault.")


class TransmissionSettings(Parameterized):
    """A shaft that is geared to several joints. Motors and sensors give its name as their joint."""

    joints = Param.mapping(Param(), description="For each joint, the shaft's motion for a unit of that joint's.")

    def check(self) -> None:
        if not self.joints or not all(self.joints.values()):
            message = "must give each joint a ratio that is not zero, as in { pitch = 1, roll = -1 }"
            raise ConfigError(message, self.place("joints"))


class ActuatorSettings(Parameterized):
    """An actuator of an MJCF file."""

    command = Param.any(default=None, description="Its control: a signal or a constant. Else the keyframe's, or zero.")
    enabled = Param.boolean(default=True, description="false leaves it out.")


class ContactSettings(Parameterized):
    """Turns contact on. With neither `bodies` nor `points`, every link that can move takes part."""

    bodies = Param.list(Param.reference("frame"), default=(), description="Links whose shapes make contact.")
    points = Param.list(Param.reference("frame"), default=(), description="Frames whose origins make contact.")
    friction = Param(non_negative=True, default=1.0, description="Coulomb's coefficient, where no body gives one.")
    stiffness = Param("N/m", positive=True, default=None, description="Of each point; else one that suits its body.")
    damping = Param(
        "N*s/m", non_negative=True, default=None, description="Of each point; else one that suits its body."
    )
    meshes = Param.choice(
        "box", "hull", default="box", description='A mesh touches as its box or its hull. Left out on MuJoCo: "hull".'
    )
    ground = Param.boolean(default=True, description="Whether there is a ground plane.")
    ground_frame = Param.reference(
        "frame", default="world", description="A fixed frame whose z is the ground's normal."
    )
    ground_height = Param("m", default=0.0, description="Along that frame's z.")
    pairs = Param.list(
        Param.list(Param.reference("frame"), min_length=2, max_length=2),
        default=(),
        description="Links of one robot that can touch each other. Those of different robots and fixtures always can.",
    )


class PlantTables(Parameterized):
    """All of them, under their names in the rig file."""

    plant = Param.table(PlantSettings, default={}, description="The main robot, gravity and joint stops.")
    robot = Param.mapping(RobotSettings, default={}, description="More robots and fixtures.")
    body = Param.mapping(BodySettings, default={}, description="Bodies and frames to add or change.")
    joint = Param.mapping(JointSettings, default={}, description="Initial states, and joints to add or change.")
    loop = Param.mapping(LoopSettings, default={}, description="Closed loops.")
    transmission = Param.mapping(TransmissionSettings, default={}, description="Shafts that couple joints.")
    actuator = Param.mapping(ActuatorSettings, default={}, description="The actuators of MJCF files.")
    contact = Param.either(
        Param.choice(False),
        Param.table(ContactSettings),
        default=None,
        description="Contact; false drops a hardware file's.",
    )
