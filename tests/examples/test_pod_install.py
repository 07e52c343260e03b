"""The pod script's install step, run for real on a stand-in host with a stand-in package."""

import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import uv

SCRIPT = Path(__file__).parents[2] / "examples" / "tpu_pod.sh"
WHEEL = "pdrl-0.1.0-py3-none-any.whl"
# The host's python3 can do nothing but fetch uv, as if it were too old for pdrl.
STAND_INS = {
    "gcloud": 'cd "$HOST"; if [ "$4" = scp ]; then cp "$5" .; else bash -c "${@: -1}"; fi',
    "python3": f'if [ "$3" = wheel ]; then cp "$HOST/../{WHEEL}" "${{@: -2:1}}"; '
    f"else mkdir -p pdrl-uv/bin; ln -sf {shlex.quote(uv.find_uv_bin())} pdrl-uv/bin/uv; fi",
}


def write_wheel(path, output):
    details = {
        "METADATA": "Metadata-Version: 2.1\nName: pdrl\nVersion: 0.1.0\nProvides-Extra: tpu\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\npdrl = stand_in:main\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("stand_in.py", f"def main(): print({output!r})")
        for name, text in details.items():
            wheel.writestr(f"pdrl-0.1.0.dist-info/{name}", text)


def test_changed_code_with_the_same_version_reaches_the_hosts(tmp_path):
    (tmp_path / "host").mkdir()
    for name, line in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{line}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "HOST": str(tmp_path / "host"),
        "PYTHON": sys.executable,
        "UV_OFFLINE": "1",
        "UV_CACHE_DIR": str(tmp_path / "cache"),
    }
    for code in ("first", "changed"):
        write_wheel(tmp_path / WHEEL, code)
        output = subprocess.check_output([SCRIPT, "pod", "zone", "out"], env=environment, text=True)
        assert output == f"{code}\n"
