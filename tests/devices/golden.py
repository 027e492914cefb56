import json

from rtsim.devices.inspection import bare_setup, decode
from rtsim.devices.registry import find_driver


def assert_golden_frames_decode(shared, protocol):
    frames = [
        each for each in json.loads((shared / "protocols/frames.json").read_text()) if each["protocol"] == protocol
    ]
    assert len(frames) > 10
    for frame in frames:
        sender = "host" if frame["direction"] == "to_device" else "device"
        (line,) = decode(find_driver(protocol)(role="host"), bare_setup(), bytes.fromhex(frame["hex"]), sender)
        assert line["ok"], frame
        rounded = json.loads(json.dumps([frame["meaning"], line]), parse_float=lambda text: round(float(text), 6))
        assert rounded[0].items() <= rounded[1].items(), line
