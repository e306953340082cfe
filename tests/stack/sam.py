"""The SAM CLI, pointed at an emulator and nowhere else."""

import json
import subprocess
import time

from tests.support.emulator import ROOT, isolated_environment


class Sam:
    def __init__(self, endpoint, folder):
        self.folder = folder
        # Without a recent check on record, SAM looks for a newer release of itself.
        (folder / "metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
        self.environment = isolated_environment(endpoint) | {
            "SAM_CLI_TELEMETRY": "0",
            "__SAM_CLI_APP_DIR": str(folder),
            "UV": str(ROOT / ".tools/uv/bin/uv"),
        }

    def __call__(self, *arguments, cwd=ROOT):
        command = [ROOT / ".tools/sam/bin/sam", *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr[-1000:]
        return done.stdout
