"""The robot in ROS 2's standard messages, so that a viewer that knows nothing of rtsim draws it.

`/tf` holds the moving frames, `/tf_static` the rest, `/robot_description` the URDF, and `/scene` every shape that is
not a mesh, which also covers scenes that have no URDF.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsim.telemetry.cdr import Encoder, schema_text
from rtsim.telemetry.info import RunInfo
from rtsim.telemetry.mcap_writer import MESSAGE_HEAD, McapWriter
from rtsim.telemetry.rows import Integers, Rows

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
_MOST_MESSAGES = 500
"""In a chunk."""
_CUBE, _SPHERE, _CYLINDER = 1, 2, 3


class RobotChannels:
    def __init__(self, writer: McapWriter, info: RunInfo, divisor: int) -> None:
        from rtsim.multibody.scene import Scene
        from rtsim.telemetry.transforms import Transforms

        self._writer, self._divisor, self._urdf = writer, divisor, info.urdf
        self._last_tick: int | None = None
        self._scene = Scene.from_dict(info.scene or {})
        self._transforms = Transforms(self._scene, info.signals)
        self._template, self._stamps, self._poses = _transform_message(self._transforms.frames)
        self._tf = writer.channel("/tf", *_TRANSFORMS)
        self._static = writer.channel("/tf_static", *_TRANSFORMS)
        self._shapes = writer.channel("/scene", *_MARKERS)
        self._description = self._urdf and writer.channel("/robot_description", "std_msgs/msg/String", "string data\n")

    def write(self, rows: Rows) -> None:
        if self._last_tick is None:
            self._write_fixed(int(rows.times_ns[0]))
        due = rows[rows.due(self._divisor, self._last_tick)]
        self._last_tick = int(rows.ticks[-1])
        for start in range(0, len(due) if self._transforms.frames else 0, _MOST_MESSAGES):
            self._write_moving(due[start : start + _MOST_MESSAGES])

    def _write_moving(self, rows: Rows) -> None:
        table = np.empty((len(rows), MESSAGE_HEAD.itemsize + len(self._template)), np.uint8)
        payloads = table[:, MESSAGE_HEAD.itemsize :]
        payloads[:] = self._template
        stamps = np.column_stack(np.divmod(rows.times_ns, 10**9)).astype("<u4")
        payloads[:, self._stamps] = stamps.view(np.uint8)[:, None]
        payloads[:, self._poses] = _as_bytes(self._transforms.at(rows.values))
        self._writer.table(self._tf, rows.times_ns, table)

    def _write_fixed(self, time_ns: int) -> None:
        frames, moving = list(self._scene.frames.values()), set(self._transforms.frames)
        still = [frame for frame in frames[1:] if frame not in moving]
        message, _, places = _transform_message(still)
        for frame, at in zip(still, places, strict=True):
            pose = frame.pose @ frame.joint.motion(frame.joint.neutral) if frame.joint else frame.pose
            message[at] = _as_bytes([*pose.translation, *pose.quaternion])
        self._writer.messages(self._static, [(time_ns, message.tobytes())])
        self._writer.messages(self._shapes, [(time_ns, _marker_message(frames))])
        if self._description and self._urdf:
            self._writer.messages(self._description, [(time_ns, bytes(Encoder().string(self._urdf).data))])


def _as_bytes(numbers: ArrayLike) -> NDArray[np.uint8]:
    return np.ascontiguousarray(numbers, "<f8").view(np.uint8)


def _transform_message(frames: list[Frame]) -> tuple[NDArray[np.uint8], Integers, Integers]:
    """A message of zeros, with the indices of the bytes of each frame's stamp and of its pose."""
    encoder, ends = Encoder().put("I", len(frames)), np.zeros((2, len(frames), 1), np.int64)
    for number, frame in enumerate(frames):
        ends[0, number] = len(encoder.put("I", 0, 0).data)
        ends[1, number] = len(encoder.string(frame.parent).string(frame.name).put("d", *[0.0] * 7).data)
    return np.array(encoder.data), ends[0] + np.arange(-8, 0), ends[1] + np.arange(-56, 0)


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
