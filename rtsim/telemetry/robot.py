"""The robot in ROS 2's standard messages, so that a viewer that knows nothing of rtsim draws it.

`/tf` holds the moving frames, `/tf_static` the rest, `/robot_description` the URDF, and `/scene` every shape that is
not a mesh, which also covers scenes that have no URDF. Quaternions are x, y, z, w along the last axis.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rtsim.systems.signal import Signal
from rtsim.telemetry.cdr import Encoder, schema_text
from rtsim.telemetry.info import RunInfo
from rtsim.telemetry.mcap_writer import MESSAGE_HEAD, McapWriter
from rtsim.telemetry.rows import Floats, Rows

if TYPE_CHECKING:
    from rtsim.multibody.scene import Frame, Geometry

_XYZ = "float64 x\nfloat64 y\nfloat64 z"
_COMMON = {
    "std_msgs/Header": "builtin_interfaces/Time stamp\nstring frame_id",
    "builtin_interfaces/Time": "int32 sec\nuint32 nanosec",
    "geometry_msgs/Vector3": _XYZ,
    "geometry_msgs/Quaternion": _XYZ + "\nfloat64 w",
}
_TRANSFORMS = (
    "tf2_msgs/msg/TFMessage",
    schema_text(
        "geometry_msgs/TransformStamped[] transforms",
        {
            "geometry_msgs/TransformStamped": (
                "std_msgs/Header header\nstring child_frame_id\ngeometry_msgs/Transform transform"
            ),
            "geometry_msgs/Transform": "geometry_msgs/Vector3 translation\ngeometry_msgs/Quaternion rotation",
            **_COMMON,
        },
    ),
)
_MARKERS = (
    "visualization_msgs/msg/MarkerArray",
    schema_text(
        "visualization_msgs/Marker[] markers",
        {
            "visualization_msgs/Marker": (
                "std_msgs/Header header\nstring ns\nint32 id\nint32 type\nint32 action\ngeometry_msgs/Pose pose\n"
                "geometry_msgs/Vector3 scale\nstd_msgs/ColorRGBA color\nbuiltin_interfaces/Duration lifetime\n"
                "bool frame_locked\ngeometry_msgs/Point[] points\nstd_msgs/ColorRGBA[] colors\nstring text\n"
                "string mesh_resource\nbool mesh_use_embedded_materials"
            ),
            "geometry_msgs/Pose": "geometry_msgs/Point position\ngeometry_msgs/Quaternion orientation",
            "geometry_msgs/Point": _XYZ,
            "std_msgs/ColorRGBA": "float32 r\nfloat32 g\nfloat32 b\nfloat32 a",
            "builtin_interfaces/Duration": _COMMON["builtin_interfaces/Time"],
            **_COMMON,
        },
    ),
)
_CUBE, _SPHERE, _CYLINDER = 1, 2, 3


class RobotChannels:
    def __init__(self, writer: McapWriter, info: RunInfo, divisor: int) -> None:
        from rtsim.multibody.scene import Scene

        self._writer, self._divisor, self._urdf = writer, divisor, info.urdf
        self._last_tick: int | None = None
        scene = Scene.from_dict(info.scene or {})
        signals = {signal.name: signal for signal in info.signals}
        self._frames = list(scene.frames.values())
        self._moving: list[tuple[Frame, Signal, float, float]] = []
        self._still: list[Frame] = []
        for frame in self._frames[1:]:
            leader = scene.leader(frame.joint.name) if frame.joint and frame.joint.moves else None
            if leader and (signal := signals.get(f"joint.{leader.joint}.position")):
                self._moving.append((frame, signal, leader.multiplier, leader.offset))
            else:
                self._still.append(frame)
        self._template, self._stamps, self._poses = _transform_message([frame for frame, *_ in self._moving])
        self._tf = writer.channel("/tf", *_TRANSFORMS)
        self._static = writer.channel("/tf_static", *_TRANSFORMS)
        self._shapes = writer.channel("/scene", *_MARKERS)
        self._description = self._urdf and writer.channel("/robot_description", "std_msgs/msg/String", "string data\n")

    def write(self, rows: Rows) -> None:
        if self._last_tick is None:
            self._write_fixed(int(rows.times_ns[0]))
        due = rows[rows.due(self._divisor, self._last_tick)]
        self._last_tick = int(rows.ticks[-1])
        if not (len(due) and self._moving):
            return
        table = np.empty((len(due), MESSAGE_HEAD.itemsize + len(self._template)), np.uint8)
        payloads = table[:, MESSAGE_HEAD.itemsize :]
        payloads[:] = np.frombuffer(self._template, np.uint8)
        stamp = np.column_stack(np.divmod(due.times_ns, 10**9)).astype("<u4").view(np.uint8)
        with np.errstate(all="ignore"):  # a run that diverged is logged too
            for (frame, signal, scale, offset), at, pose_at in zip(
                self._moving, self._stamps, self._poses, strict=True
            ):
                poses = _in_parent(frame, scale * due.values[:, signal.columns] + offset)
                payloads[:, at : at + 8] = stamp
                payloads[:, pose_at : pose_at + 56] = poses.view(np.uint8)
        self._writer.table(self._tf, due.times_ns, table)

    def _write_fixed(self, time_ns: int) -> None:
        message, _, starts = _transform_message(self._still)
        for frame, at in zip(self._still, starts, strict=True):
            position = np.array([frame.joint.neutral if frame.joint else ()])
            message[at : at + 56] = _in_parent(frame, position).tobytes()
        self._writer.messages(self._static, [(time_ns, bytes(message))])
        self._writer.messages(self._shapes, [(time_ns, _marker_message(self._frames))])
        if self._description and self._urdf:
            self._writer.messages(self._description, [(time_ns, bytes(Encoder().string(self._urdf).data))])


def _transform_message(frames: list[Frame]) -> tuple[bytearray, list[int], list[int]]:
    """A message of zeros, with where each frame's stamp and pose go."""
    encoder, stamps, poses = Encoder().put("I", len(frames)), [], []
    for frame in frames:
        stamps.append(len(encoder.put("I", 0, 0).data) - 8)
        poses.append(len(encoder.string(frame.parent).string(frame.name).put("d", *[0.0] * 7).data) - 56)
    return encoder.data, stamps, poses


def _marker_message(frames: list[Frame]) -> bytes:
    shapes = [(f.name, shape) for f in frames for shape in f.geometries if shape.visual and shape.shape != "mesh"]
    encoder = Encoder().put("I", len(shapes))
    for number, (frame, shape) in enumerate(shapes):
        kind, scale = _marker_shape(shape)
        encoder.put("I", 0, 0).string(frame).string("scene").put("i", number, kind, 0)
        encoder.put("d", *shape.pose.translation, *shape.pose.quaternion, *scale)
        encoder.put("f", *(shape.color or (0.7, 0.7, 0.7, 1.0))).put("I", 0, 0).put("B", 1)
        encoder.put("I", 0, 0).string("").string("").put("B", 0)
    return bytes(encoder.data)


def _marker_shape(shape: Geometry) -> tuple[int, tuple[float, ...]]:
    """Markers have no cone, capsule or grid: the cylinder or the slab around them stands in."""
    size = shape.size
    if shape.shape == "box":
        return _CUBE, size
    if shape.shape == "grid":
        return _CUBE, (2 * size[0], 2 * size[1], size[4])
    if shape.shape == "sphere":
        return _SPHERE, (2 * size[0],) * 3
    width = 2 * max(size[:-1])
    return _CYLINDER, (width, width, size[-1] + (width if shape.shape == "capsule" else 0))


def _in_parent(frame: Frame, positions: Floats) -> Floats:
    """`frame.pose @ joint.motion(position)` for many positions at once, as rows of translation and quaternion."""
    from rtsim.multibody.scene import Pose

    pose = np.tile([*frame.pose.translation, *frame.pose.quaternion], (len(positions), 1))
    for step in frame.joint.chain() if frame.joint else ():
        move = np.zeros_like(pose)
        if isinstance(step, Pose):
            move[:] = [*step.translation, *step.quaternion]
        else:
            q, positions = positions[:, : step.nq], positions[:, step.nq :]
            if step.type == "prismatic":
                move[:, :3], move[:, 6] = (q + step.offset) * step.axis, 1.0
            elif step.nq == 1:
                move[:, 3:6], move[:, 6:] = np.sin((q + step.offset) / 2) * step.axis, np.cos((q + step.offset) / 2)
            else:
                move[:, -step.nq :] = q
        pose = _compose(pose, move)
    return pose.astype("<f8")


def _compose(a: Floats, b: Floats) -> Any:
    u, w = a[:, 3:6], a[:, 6:]
    twice = 2 * np.cross(u, b[:, :3])
    translation = a[:, :3] + b[:, :3] + w * twice + np.cross(u, twice)
    vector = w * b[:, 3:6] + b[:, 6:] * u + np.cross(u, b[:, 3:6])
    return np.hstack([translation, vector, w * b[:, 6:] - (u * b[:, 3:6]).sum(axis=1, keepdims=True)])
