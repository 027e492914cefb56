"""Code for other processors than this one: older x86-64 ones, whose code runs here too, and 64-bit Arm."""

import re

import llvmlite.binding as llvm
import numpy as np
import pinocchio as pin
import pytest

import rtsim
from rtsim.compiler import Graph, Store, compile_functions, load_array, machine_code
from rtsim.compiler.emit import emit_module
from tests.compiler.test_lanes import assert_each_lane_is_as_alone, every_kind_of_operation
from tests.compiler.test_packing import robot
from tests.multibody.oracle import error, example, load, random_state

OLDER = {"SSE2 only": "+sse2", "AVX": "+avx", "FMA without AVX2": "+avx,+fma"}


@pytest.fixture(params=OLDER)
def older_processor(request, monkeypatch):
    triple, _, own = machine_code.processor()
    if not set(OLDER[request.param].split(",")) <= set(own.split(",")):
        pytest.skip("this processor cannot run that one's code")
    monkeypatch.setattr(machine_code, "processor", lambda: (triple, "x86-64", OLDER[request.param]))


def test_a_quadrupeds_dynamics_are_pinocchios(older_processor):
    plant, model = rtsim.Plant.from_file(example("solo12"), base="floating"), load(example("solo12"), "floating")
    q, v, effort = random_state(plant, np.random.default_rng(1))
    assert error(plant.forward_dynamics(q, v, effort), pin.aba(model, model.createData(), q, v, effort)) < 1e-9


def test_each_lane_is_as_alone(older_processor):
    assert_each_lane_is_as_alone(every_kind_of_operation(), 30, 4)


def product(weights):
    return [Store(70 + i, value) for i, value in enumerate(weights @ load_array(Graph(), 0, 70))]


def test_a_matrix_product_is_numpys(older_processor):
    weights, mem = np.random.default_rng(0).normal(size=(70, 70)), np.linspace(-1, 1, 140)
    code = compile_functions({"f": product(weights)})
    code.run("f", mem)
    assert "@product0" in code.source
    assert mem[70:] == pytest.approx(weights @ mem[:70], abs=1e-12)


def test_nothing_that_is_emitted_is_only_for_x86():
    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine("cortex-a53", opt=2)
    weights = np.random.default_rng(0).normal(size=(70, 70))
    for stores, lanes in [(every_kind_of_operation(), 4), (robot(0, 4), 1), (product(weights), 1)]:
        text = emit_module({"f": stores}, True, lanes)
        assert "llvm.x86" not in text  # LLVM would end the process
        assert re.search(r"fmla\s+v\d+\.2d", arm.emit_assembly(llvm.parse_assembly(text)))
