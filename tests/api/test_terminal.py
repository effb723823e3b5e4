import os
import subprocess
import sys

from label_files import yolo

import growdet


def test_a_console_that_cannot_show_a_name_gets_an_escape(tmp_path):
    words = [sys.executable, "-m", "growdet", "check", yolo(tmp_path, settings="names: [猫]")]
    done = subprocess.run(
        words, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert b"\\u732b" in done.stdout


def test_the_version_is_shown(cli):
    assert cli("--version")[:2] == (0, f"growdet {growdet.__version__}\n")
