"""The keys that declare a binary protocol's fields and checksum."""

from __future__ import annotations

import struct

from rtsim.devices.binary import Crc, make_crc
from rtsim.params import Param, Parameterized
from rtsim.params.errors import ConfigError
from rtsim_drivers._fields import Field
from rtsim_drivers.frames.codec import FLOAT, SIGNED, SUM, UNSIGNED, XOR

TYPES = dict(zip(["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f32", "f64"], "BbHhIiQqfd", strict=True))
SUMS = {"sum8": (SUM, 1), "sum16": (SUM, 2), "xor8": (XOR, 1)}
"""Their kind and bytes."""
CRCS = {
    "crc8": (8, 0x07, 0, False, 0),
    "crc8-maxim": (8, 0x31, 0, True, 0),
    "crc16-ccitt-false": (16, 0x1021, 0xFFFF, False, 0),
    "crc16-xmodem": (16, 0x1021, 0, False, 0),
    "crc16-kermit": (16, 0x1021, 0, True, 0),
    "crc16-modbus": (16, 0x8005, 0xFFFF, True, 0),
    "crc32": (32, 0x04C11DB7, 0xFFFFFFFF, True, 0xFFFFFFFF),
    "crc32-mpeg2": (32, 0x04C11DB7, 0xFFFFFFFF, False, 0),
}
"""Width, polynomial, initial value, whether reflected, and final XOR."""


class BinaryField(Field):
    """One number of a frame, or several in a row."""

    type = Param.choice(*TYPES, default="f32", description="On the wire. An integer is rounded, and saturates.")

    @property
    def kind(self) -> int:
        return {"u": UNSIGNED, "i": SIGNED, "f": FLOAT}[self.type[0]]

    @property
    def bytes(self) -> int:
        return struct.calcsize("<" + TYPES[self.type])

    @property
    def bounds(self) -> tuple[int, int]:
        """Of an integer that is sent."""
        bits = 8 * self.bytes - (self.kind == SIGNED)
        return -(self.kind == SIGNED) << bits, (1 << min(bits, 63)) - 1


class CrcParameters(Parameterized):
    """Any CRC, as catalogues list it."""

    width = Param.integer(minimum=3, maximum=32, description="Its bits. It takes whole bytes on the wire.")
    poly = Param.integer(minimum=1, description="The polynomial, unreflected and without its top bit.")
    init = Param.integer(default=0, minimum=0, description="The initial value, unreflected.")
    reflect_in = Param.boolean(default=False, description="Each byte goes in low bit first.")
    reflect_out = Param.boolean(default=None, description="The result is reflected; by default, as reflect_in.")
    xor_out = Param.integer(default=0, minimum=0, description="The final XOR.")

    def check(self) -> None:
        for key in ("poly", "init", "xor_out"):
            if getattr(self, key) >> self.width:
                raise ConfigError(f"has more than {self.width} bits; leave out the top one", self.place(key))

    @classmethod
    def named(cls, name: str) -> CrcParameters:
        return cls(**dict(zip(("width", "poly", "init", "reflect_in", "xor_out"), CRCS[name], strict=True)))

    @property
    def reflects_out(self) -> bool:
        return bool(self.reflect_in if self.reflect_out is None else self.reflect_out)

    def table(self) -> Crc:
        return make_crc(self.width, self.poly, self.init, self.reflect_in, self.reflects_out, self.xor_out)
