"""The tutorial's commands and edits, in its order, with the output that it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text(encoding="utf-8")


def edit(folder, diff):
    old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", diff, re.M)) for sign in "-+")
    (file,) = [path for path in folder.glob("*.py") if old in path.read_text()]
    file.write_text(file.read_text().replace(old, new))


def test_it_can_be_followed_to_its_end(project):
    folder, output, compared = project.folder, "", 0
    variables = project.environment(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.S):
        if language == "python":
            (folder / "train.py").write_text(block)
        elif language == "diff":
            edit(folder, block)
        elif language == "sh":
            shell = {"shell": True, "capture_output": True, "text": True}
            done = subprocess.run(block, cwd=folder, env=variables, **shell)
            output = done.stdout + done.stderr
        else:
            for line in block.replace("…\n", "").splitlines():
                assert re.sub(r"\d+ KB", "", line) in re.sub(r"[\d.]+ KB", "", output), output
            compared += 1
    assert compared == 3
