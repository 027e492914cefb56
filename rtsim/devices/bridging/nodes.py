"""From a `bridge` key to units: which parts share an address, and the modes of a host's motors."""

from __future__ import annotations

from collections.abc import Mapping

from rtsim.devices.codec import BRAKE, COAST, CURRENT, IMPEDANCE, MAX_UNITS, POSITION, TORQUE, VELOCITY, VOLTAGE
from rtsim.devices.driver import HOST, DeviceTable, Part, Unit
from rtsim.params.errors import ConfigError, suggest

MODES = {
    "effort": TORQUE,
    "current": CURRENT,
    "voltage": VOLTAGE,
    "velocity": VELOCITY,
    "position": POSITION,
    "impedance": IMPEDANCE,
}
_SAFE_MODES = {"coast": COAST, "brake": BRAKE, "hold": POSITION}
_STAND_INS = {TORQUE: CURRENT, CURRENT: TORQUE}


def _address(driver: DeviceTable, key: str) -> int:
    try:
        address = driver.parse_address(key)
    except ValueError:
        address = None
    if address is None or address not in driver.addresses:
        known = driver.addresses
        which = ", ".join(map(str, known)) if len(known) < 5 else f"{known[0]}, {known[1]} and so on to {known[-1]}"
        raise ConfigError(f'"{key}" is no address on this device; it has {which}', driver.place("bridge"))
    return address


def _listed(driver: DeviceTable, parts: Mapping[str, Part]) -> list[tuple[int, Part]]:
    """Each part in `bridge`, with the address that it is listed under."""
    place, keyed = driver.place("bridge"), isinstance(driver.bridge, Mapping)
    found: dict[str, tuple[int, Part]] = {}
    for key, listed in driver.bridge.items() if keyed else [("", driver.bridge or [])]:
        paths = [listed] if isinstance(listed, str) else listed
        if not isinstance(paths, list | tuple) or not all(isinstance(path, str) for path in paths):
            raise ConfigError('is not a list of parts; write ["motor.a", "encoder.a"], or { 1 = ["motor.a"] }', place)
        address = _address(driver, str(key)) if keyed else driver.default_address
        for path in paths:
            if path not in parts:
                raise ConfigError(f'there is no part "{path}"; {_way_to_a_part(path, driver, parts)}', place)
            if parts[path].kind not in driver.kinds:
                others = f"it bridges {', '.join(driver.kinds)}" if driver.kinds else "leave out bridge"
                raise ConfigError(f"this driver cannot bridge {path}; {others}", place)
            if path in found:
                raise ConfigError(f"{path} is listed twice; leave one out", place)
            found[path] = address, parts[path]
    return list(found.values())


def _spread(driver: DeviceTable, parts: list[Part]) -> list[tuple[int, Part]]:
    """The parts of each kind take consecutive addresses."""
    addresses = [each for each in driver.addresses if each >= driver.default_address]
    ranks = [sum(other.kind == part.kind for other in parts[:k]) for k, part in enumerate(parts)]
    return [(addresses[min(rank, len(addresses) - 1)], part) for rank, part in zip(ranks, parts, strict=True)]


def _pair(driver: DeviceTable, parts: list[Part]) -> list[tuple[int, Part]]:
    """An encoder joins the motor of its name, or else of its joint. Other parts stay apart while there is room."""
    groups = [[part] for part in parts if part.kind == "motor"]
    encoders = [part for part in parts if part.kind == "encoder"]
    names = {part.path: part.path.partition(".")[2] for part in parts}
    joints = {part.path: getattr(part.model, "joint", None) for part in parts}
    for marks in names, joints:
        for group in groups:
            mark = marks[group[0].path]
            mates = [k for k, each in enumerate(encoders) if mark and marks[each.path] == mark]
            if mates and len(group) == 1:
                group.append(encoders.pop(mates[0]))
    for motor in (group[0] for group in groups if len(group) == 1 and group[0].model.mode in ("position", "velocity")):
        if unsure := [each.path for each in encoders if not (joints[each.path] and joints[motor.path])]:
            raise ConfigError(
                f"cannot tell whether {unsure[0]} measures {motor.path}; "
                f'give them one name, or list the parts by joint, as in {{ 0 = ["{motor.path}", ...], 1 = [...] }}',
                driver.place("bridge"),
            )
    groups += [[each] for each in encoders]
    for part in (part for part in parts if part.kind not in ("motor", "encoder")):
        free = [group for group in groups if all(each.kind != part.kind for each in group)]
        if len(groups) < MAX_UNITS or not free:
            groups.append([part])
        else:
            free[-1].append(part)
    return [(address, part) for address, group in enumerate(groups) for part in group]


def make_units(driver: DeviceTable, parts: Mapping[str, Part]) -> list[Unit]:
    place, listed = driver.place("bridge"), _listed(driver, parts)
    if (driver.generic or driver.spreads) and not isinstance(driver.bridge, Mapping):
        listed = (_pair if driver.generic else _spread)(driver, [part for _, part in listed])
    units: dict[int, Unit] = {}
    for address, part in listed:
        if units.setdefault(address, Unit(address)).parts.setdefault(part.kind, part) is not part:
            lists = ", ".join(f"{each} = [...]" for each in driver.addresses[:2])
            way = f"give each its own, as in {{ {lists} }}" if len(driver.addresses) > 1 else "use a device for each"
            raise ConfigError(f"{part.path} is a second {part.kind} at one address; {way}", place)
    if len(units) > MAX_UNITS:
        raise ConfigError(f"has {len(units)} addresses, over the limit of {MAX_UNITS}; use a second port", place)
    for unit in units.values():
        if "motor" in unit.parts and driver.role == HOST:
            _choose_modes(driver, unit)
    return list(units.values())


def _choose_modes(driver: DeviceTable, unit: Unit) -> None:
    motor = unit.parts["motor"].model
    unit.mode, unit.safe_mode = MODES[motor.mode], _SAFE_MODES[motor.safe_action]
    if driver.generic and unit.safe_mode != COAST:
        raise ConfigError(
            "is the other end's to choose; use \"coast\", and have it act on the motor's enabled",
            motor.place("safe_action"),
        )
    if unit.mode not in driver.modes and _STAND_INS.get(unit.mode) in driver.modes:
        if motor.torque_constant is None:
            raise ConfigError(
                f'is missing, and this driver needs it for mode = "{motor.mode}"; give the motor\'s, in N*m/A',
                motor.place("torque_constant"),
            )
        unit.mode = _STAND_INS[unit.mode]
    for key, mode, names in ("mode", unit.mode, MODES), ("safe_action", unit.safe_mode, _SAFE_MODES):
        if mode not in (COAST, *driver.modes):
            has = ", ".join(name for name, each in names.items() if each in (COAST, *driver.modes))
            raise ConfigError(f'the {driver.driver} driver has no "{getattr(motor, key)}"; use {has}', motor.place(key))


def _way_to_a_part(path: str, driver: DeviceTable, parts: Mapping[str, Part]) -> str:
    """A part of a kind that the driver bridges is more likely missing than mistaken for one of another kind."""
    kind = path.partition(".")[0]
    if kind not in driver.kinds:
        return suggest(path, parts)
    alike = [name for name, part in parts.items() if part.kind == kind]
    return f"add the table [{path}]" + (f", or {suggest(path, alike)}" if alike else "")
