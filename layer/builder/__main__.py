import argparse
import os
import subprocess
import sys
from pathlib import Path

from . import BuildError
from .recipe import build
from .target import Target


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m builder", description="Build the layer for LAYER_PYTHON, LAYER_ARCH and LAYER_EXTRAS."
    )
    parser.add_argument("folder", help="where to put python/")
    parser.add_argument("--local", action="store_true", help="build for a Python and system that are here")
    arguments = parser.parse_args()
    if not arguments.folder:
        parser.error("the folder is empty; set ARTIFACTS_DIR")
    # Lambda reads the layer as another user.
    os.umask(0o022)
    try:
        target = Target.from_settings(os.environ)
        if arguments.local:
            target = target.on_this_machine()
        size = build(Path(arguments.folder).resolve(), target)
    except (BuildError, subprocess.CalledProcessError) as error:
        sys.exit(f"Cannot build the layer: {error}")
    print(f"Built the layer for {target}: {size / 1e6:.0f} MB unzipped")
    if target.python == "3.11":
        print("This layer is for local use: numpy's wheel needs a newer glibc than Lambda's python3.11 has.")


if __name__ == "__main__":
    main()
