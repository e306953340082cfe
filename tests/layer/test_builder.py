"""The build's steps, on small folders. test_built_layer.py runs the whole recipe."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard.backend_c

from builder import BuildError, binaries, recipe, sam, slim
from builder.target import Target, host_arch

HERE = Target("{}.{}".format(*sys.version_info), host_arch())
OTHER_ARCH = "arm64" if HERE.arch == "x86_64" else "x86_64"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs an ELF library")


def python_in(folder, code):
    return subprocess.run([sys.executable, "-S", "-c", code], cwd=folder, capture_output=True, text=True)


def test_settings():
    assert Target.from_settings({"LAYER_ARCH": ""}) == Target("3.13", "x86_64")
    settings = {"LAYER_PYTHON": "3.12", "LAYER_ARCH": "host", "LAYER_EXTRAS": "a>=1 'b @ file:///b.whl'"}
    assert Target.from_settings(settings) == Target("3.12", HERE.arch, ("a>=1", "b @ file:///b.whl"))


@pytest.mark.parametrize(
    ("name", "value"),
    [("LAYER_PYTHON", "3.9"), ("LAYER_PYTHON", "python3.13"), ("LAYER_ARCH", "i386"), ("LAYER_EXTRAS", "'a")],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(BuildError, match=name):
        Target.from_settings({name: value})


def test_a_local_build_falls_back_to_the_python_at_hand():
    local = Target("3.99", OTHER_ARCH).on_this_machine()
    assert (local.python, local.arch) == (HERE.python, HERE.arch)


@on_linux
def test_a_stripped_library_is_smaller_and_loads(tmp_path):
    library = Path(shutil.copy(zstandard.backend_c.__file__, tmp_path))
    before = library.stat().st_size
    binaries.strip(library)
    assert library.stat().st_size < before
    code = "import backend_c as z; print(z.ZstdDecompressor().decompress(z.ZstdCompressor().compress(b'hi')))"
    assert python_in(tmp_path, code).stdout == "b'hi'\n"


@on_linux
def test_a_module_for_another_platform_is_refused(tmp_path):
    shutil.copy(zstandard.backend_c.__file__, tmp_path)
    binaries.check_platform(tmp_path, HERE)
    with pytest.raises(BuildError, match=f"backend_c.* built for {HERE.arch}, not for Linux on {OTHER_ARCH}"):
        binaries.check_platform(tmp_path, Target("3.13", OTHER_ARCH))
    (tmp_path / "mac.cpython-313-darwin.so").write_bytes(b"\xcf\xfa\xed\xfe" + bytes(60))
    with pytest.raises(BuildError, match=r"mac.* another platform"):
        binaries.check_platform(tmp_path, HERE)


def test_a_layer_over_lambdas_limit_is_refused(tmp_path):
    (tmp_path / "huge").mkdir()
    with open(tmp_path / "huge/weights", "wb") as file:
        file.truncate(recipe.LAMBDA_LIMIT)
    assert recipe.check_size(tmp_path) == recipe.LAMBDA_LIMIT
    (tmp_path / "small.py").write_text("#")
    with pytest.raises(BuildError, match=r"shorten LAYER_EXTRAS\. Largest: huge 262 MB"):
        recipe.check_size(tmp_path)


def test_slimming_keeps_an_extras_program(tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("f2py", "ruff"):
        (tmp_path / "bin" / name).touch()
    slim.slim(tmp_path)
    assert [path.name for path in (tmp_path / "bin").iterdir()] == ["ruff"]


def test_minifying_keeps_a_member_called_documentation(tmp_path):
    path = tmp_path / "service-2.json.gz"
    model = {"documentation": "text", "members": {"documentation": {"shape": "S", "documentation": "text"}}}
    path.write_bytes(gzip.compress(json.dumps(model).encode()))
    slim.minify_model(path)
    assert json.loads(gzip.decompress(path.read_bytes())) == json.loads(json.dumps(model).replace("text", ""))


@pytest.mark.parametrize(
    "target", [HERE, Target("3.99", HERE.arch), Target(HERE.python, OTHER_ARCH)], ids=str
)
def test_the_layer_refuses_a_function_that_it_was_not_built_for(tmp_path, target):
    recipe.add_package(tmp_path, target)
    imported = python_in(tmp_path, "import langgraph_dynamodb")
    assert (imported.returncode == 0) == (target == HERE)
    if target != HERE:
        assert f"built for {target}, but this function runs {HERE}" in imported.stderr


def test_the_layer_and_the_stack_get_one_target():
    saved = ["Architecture=arm64", "Segments=8"]
    target, parameters = sam.plan(
        saved, {"LAYER_PYTHON": "3.12", "PARAMETERS": "SweepSchedule='rate(2 days)'"}
    )
    assert target == Target("3.12", "arm64")
    assert parameters == {
        "Architecture": "arm64",
        "PythonVersion": "3.12",
        "Segments": "8",
        "SweepSchedule": "rate(2 days)",
    }
    assert sam.plan(saved, {"LAYER_ARCH": "x86_64"})[1]["Architecture"] == "x86_64"


@pytest.mark.parametrize(
    ("parameters", "message"),
    [("Architecture=arm64", "set only one"), ("SweepSchedule=rate(2 days)", "Name=value"), ("A='", "split")],
)
def test_parameters_that_cannot_hold_are_refused(parameters, message):
    with pytest.raises(BuildError, match=message):
        sam.plan([], {"LAYER_ARCH": "x86_64", "PARAMETERS": parameters})


def test_saved_parameters_are_read_in_both_forms(tmp_path):
    config = tmp_path / "samconfig.toml"
    config.write_text(
        '[a.deploy.parameters]\nparameter_overrides = ["A=1", "B=rate(1 day)"]\n'
        '[b.deploy.parameters]\nparameter_overrides = \'A="1" B="rate(1 day)"\'\n'
    )
    assert sam.configured(config, "a") == sam.configured(config, "b") == ["A=1", "B=rate(1 day)"]
    with pytest.raises(BuildError, match="CONFIG_ENV"):
        sam.configured(config, "c")
