"""The steps from pinned requirements to a layer's `python/` folder."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import BuildError, binaries
from .slim import remove, slim
from .target import MACHINES, Target, find_uv, python_for

SOURCE = Path(__file__).resolve().parents[1]
PACKAGE = "langgraph_dynamodb"
# Lambda quotas: a function and its layers together, unzipped.
LAMBDA_LIMIT = 250 * 2**20

_GUARD = '''\
"""Written by the layer's build: refuses a function that the layer's binaries do not fit."""

import os
import sys

_here = ("%d.%d" % sys.version_info[:2], os.uname().machine.replace("aarch64", "arm64"))
if _here != {built!r}:
    raise ImportError(
        "the langgraph-dynamodb layer was built for {target}, but this function runs python%s on %s;"
        " rebuild the layer with LAYER_PYTHON=%s LAYER_ARCH=%s, or change the function" % (_here * 2)
    )
'''


def build(folder: Path, target: Target) -> int:
    """Replace `folder`/python with the layer, and return its size. A failed build leaves no layer."""
    root = folder / "python"
    remove(root)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            uv = find_uv(Path(scratch))
            python = python_for(target.python, uv)
            _install(root, target, uv, python)
            if target.linux:
                binaries.check_platform(root, target)
            slim(root)
            add_package(root, target)
            _save_generated_code(root, Path(scratch, "rehearsal"), uv, python)
        _compile(root, python)
        return check_size(root)
    except BaseException:
        remove(root)
        raise


def _install_command(folder: Path, uv: str, python: str) -> list[str]:
    """Installs the pinned packages, from wheels only."""
    command = [uv, "pip", "install", "--quiet", "--target", str(folder), "--python", python]
    return [*command, "--only-binary", ":all:", "-r", str(SOURCE / "requirements.txt")]


def _install(root: Path, target: Target, uv: str, python: str) -> None:
    platform = ["--python-platform", f"{MACHINES[target.arch]}-manylinux_2_28"] if target.linux else []
    # Copies, because slimming a hard link would change uv's cache.
    command = [*_install_command(root, uv, python), *platform, "--link-mode", "copy"]
    if subprocess.run([*command, "--", *target.extras]).returncode:
        raise BuildError(
            f"uv could not install the packages (its reason is above). Each needs a wheel for {target}"
            " (pure Python, or manylinux up to 2_28), and LAYER_EXTRAS must agree with layer/requirements.txt"
        )


def add_package(root: Path, target: Target) -> None:
    """Copy the package in, with a record of its target that it checks on import."""
    package = root / PACKAGE
    shutil.copytree(SOURCE / PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "_built_for.py").write_text(_GUARD.format(built=(target.python, target.arch), target=target))
    with (package / "__init__.py").open("a") as init:
        init.write("\n\nfrom . import _built_for\n")
    (package / "layer.json").write_text(json.dumps({"python": target.python, "arch": target.arch}))


def _save_generated_code(root: Path, scratch: Path, uv: str, python: str) -> None:
    """The layer's binaries may not run here, so this imports a copy of the pinned packages that does."""
    install = _install_command(scratch, uv, python)
    rehearse = [python, "-I", "-S", "-B", str(SOURCE / "builder/rehearsal.py")]
    rehearse += map(str, [root / PACKAGE / "startup", SOURCE, scratch])
    if subprocess.run(install).returncode or subprocess.run(rehearse).returncode:
        print("The pinned packages do not run on this machine, so the layer will start a little slower.")


def _compile(root: Path, python: str) -> None:
    # SAM's zip resets file times, which would make bytecode of the default kind stale.
    options = ["-f", "-j0", "--invalidation-mode", "unchecked-hash", "-s", str(root), "-p", "/opt/python"]
    # An extra may ship templates that are not valid Python, so only our own package must compile.
    subprocess.run([python, "-I", "-W", "ignore", "-m", "compileall", "-qq", *options, root])
    subprocess.run([python, "-I", "-m", "compileall", "-q", *options, root / PACKAGE], check=True)


def check_size(root: Path) -> int:
    sizes = {entry.name: _size(entry) for entry in root.iterdir()}
    total = sum(sizes.values())
    if total > LAMBDA_LIMIT:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:5]
        raise BuildError(
            f"the layer is {total / 1e6:.0f} MB unzipped, and Lambda allows a function and its layers"
            f" {LAMBDA_LIMIT / 1e6:.0f} MB (250 MiB); shorten LAYER_EXTRAS. Largest: "
            + ", ".join(f"{name} {sizes[name] / 1e6:.0f} MB" for name in largest)
        )
    return total


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
