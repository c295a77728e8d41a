"""The kernels are valid CUDA, to NVRTC and to plain nvcc."""

import subprocess

import pytest

from harness.support import ROOT, program

KERNELS = sorted(path.stem for path in (ROOT / "kernels").glob("*.cu"))


def test_each_stage_is_a_file():
    assert set(KERNELS) >= {"decode", "letterbox", "nms"}


@pytest.mark.parametrize("architecture", [75, 87, 90, 120])
@pytest.mark.parametrize("name", KERNELS)
def test_nvrtc_compiles_it_without_warnings_or_spills(name, architecture):
    pytest.importorskip("cupy")
    from harness.nvrtc import resources

    used = resources(name, architecture)
    assert used["registers"] <= 96 and not used["spilled"] and used["shared"] <= 48 * 1024


@pytest.mark.parametrize("name", KERNELS)
def test_plain_nvcc_compiles_it(name, tmp_path):
    command = [program("nvcc"), "-cubin", "-Werror=all-warnings", ROOT / "kernels" / f"{name}.cu"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    assert name.encode() in (tmp_path / f"{name}.cubin").read_bytes()
