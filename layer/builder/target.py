"""What a layer is built for, and the programs that build it."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from . import BuildError

# The defaults of template.yaml, since SAM does not tell a makefile what it builds for.
DEFAULT_PYTHON = "3.13"
DEFAULT_ARCH = "x86_64"
UV_REQUIREMENT = "uv==0.14.0"
# Lambda's name for each architecture, and Linux's.
MACHINES = {"x86_64": "x86_64", "arm64": "aarch64"}
_HOST_NAMES = {"aarch64": "arm64", "amd64": "x86_64"}


@dataclass(frozen=True)
class Target:
    python: str
    arch: str
    extras: tuple[str, ...] = ()
    linux: bool = True

    @classmethod
    def from_settings(cls, settings: Mapping[str, str]) -> Self:
        python = settings.get("LAYER_PYTHON") or DEFAULT_PYTHON
        if not re.fullmatch(r"3\.(1[1-9]|[2-9][0-9])", python):
            raise BuildError(f"LAYER_PYTHON must be a version such as 3.13, from 3.11 on, not {python!r}")
        arch = settings.get("LAYER_ARCH") or DEFAULT_ARCH
        arch = host_arch() if arch == "host" else arch
        if arch not in MACHINES:
            raise BuildError(f"LAYER_ARCH must be x86_64, arm64 or host, not {arch!r}")
        try:
            return cls(python, arch, tuple(shlex.split(settings.get("LAYER_EXTRAS", ""))))
        except ValueError as error:
            raise BuildError(f"LAYER_EXTRAS cannot be split into requirements: {error}") from error

    def on_this_machine(self) -> Self:
        """The nearest target that can run here."""
        python = self.python if installed_python(self.python) else "{}.{}".format(*sys.version_info)
        return type(self)(python, host_arch(), self.extras, linux=sys.platform == "linux")

    def __str__(self) -> str:
        return f"python{self.python} on {self.arch}"


def host_arch() -> str:
    machine = platform.machine().lower()
    return _HOST_NAMES.get(machine, machine)


def installed_python(version: str) -> str | None:
    """The path of a working interpreter of that minor version."""
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    for folder in os.get_exec_path():
        if candidate := shutil.which(f"python{version}", path=folder):
            # A pyenv shim fails until a version is selected.
            found = _executable([candidate], os.environ | {"PYENV_VERSION": version})
            if found:
                return found
    return None


def python_for(version: str, uv: str) -> str:
    """An interpreter of that minor version, which uv supplies if none is on PATH."""
    found = installed_python(version) or _executable(
        [uv, "run", "--no-project", "--managed-python", "--python", version, "python"], os.environ
    )
    if not found:
        raise BuildError(
            f"the layer's bytecode needs Python {version}, which is not on PATH and which uv could not"
            " download; install it, or set LAYER_PYTHON to a version that you have"
        )
    return found


def find_uv(scratch: Path) -> str:
    """The uv named by UV or on PATH, or else one installed under `scratch`."""
    if found := shutil.which(os.environ.get("UV") or "uv"):
        return found
    subprocess.run([sys.executable, "-m", "venv", scratch], check=True)
    subprocess.run([scratch / "bin/pip", "install", "--quiet", UV_REQUIREMENT], check=True)
    return str(scratch / "bin/uv")


def _executable(command: list[str], environment: Mapping[str, str]) -> str | None:
    asked = subprocess.run(
        [*command, "-c", "import sys; print(sys.executable)"], env=environment, capture_output=True, text=True
    )
    return asked.stdout.strip() if asked.returncode == 0 else None
