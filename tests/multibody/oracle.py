"""Pinocchio as the judge, in rtsim's coordinates."""

import numpy as np
import pinocchio as pin

from tests.formats.robots import EXAMPLE_ROBOTS


def example(name):
    return next(EXAMPLE_ROBOTS.rglob(f"{name}.urdf"))


def load(path, base="fixed"):
    root = [pin.JointModelFreeFlyer()] if base == "floating" else []
    return pin.buildModelFromUrdf(str(path), *root)


def configuration(model, q):
    """Pinocchio keeps a continuous joint as a cosine and a sine."""
    rest, converted = list(q), []
    for joint in model.joints[1:]:
        if (joint.nq, joint.nv) == (2, 1):
            angle = rest.pop(0)
            converted += [np.cos(angle), np.sin(angle)]
        else:
            converted += [rest.pop(0) for _ in range(joint.nq)]
    return np.array(converted)


def random_state(plant, rng):
    """q, v, and one more vector of the size of v."""
    q = rng.uniform(-2, 2, plant.nq)
    for end in np.flatnonzero(plant.neutral) + 1:
        q[end - 4 : end] /= np.linalg.norm(q[end - 4 : end])
    return q, rng.uniform(-2, 2, plant.nv), rng.uniform(-2, 2, plant.nv)


def error(ours, theirs):
    return np.abs(np.subtract(ours, theirs)).max() / np.abs(theirs).max()
