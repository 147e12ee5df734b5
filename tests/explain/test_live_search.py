"""A search inside a running program, with no pytest and no second run."""

import json
import subprocess
import sys

from leakcheck.explain import explain_findings
from leakcheck.result import Result

PROGRAM = """
import json
from leakcheck.worker.probes.search import HolderSearch

{definitions}

for step, item in enumerate({source}):
    {step}
    if step == 50:
        search = HolderSearch(__file__)
    elif step == 100:
        search.advance(50)
    elif step == 300:
        print(json.dumps(search.finish(200)))
        break
"""


def explained(tmp_path, definitions, step="pass", source="range(1000)", slope=1050, **fields):
    script = tmp_path / "train.py"
    script.write_text(PROGRAM.format(definitions=definitions, step=step, source=source))
    output = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True, timeout=200)
    result = Result("train.py", verdict="leak", signal="heap", slope=slope, **fields)
    return explain_findings(result, json.loads(output))


def test_the_holder_and_the_line_come_from_the_same_run(tmp_path):
    summary = explained(tmp_path, "kept = []", "kept.append(bytes(1000))")["summary"]
    assert summary.startswith("kept → list → 301 bytes")
    assert "train.py:8 `kept.append(bytes(1000))`" in summary
