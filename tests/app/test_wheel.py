"""What a newcomer does: install the package elsewhere, start the demo, and paste the README's curl lines."""

import base64
import json
import re
import subprocess
import sys

import httpx
from hatchling.builders.wheel import WheelBuilder

from tests.support.programs import ROOT, Process, free_port, program
from tests.support.waiting import wait_until


def test_the_readmes_curl_lines_answer_from_a_wheel(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site, port = tmp_path / "site", free_port()
    install = ["install", "--quiet", "--no-index", "--no-deps", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    (lines,) = re.findall(r"```sh\n(POD=.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    script = lines.replace(":8000", f":{port}").replace("curl", f"echo; {program('curl')} --noproxy '*'")

    command = [site / "bin/sublet", "serve", "--demo", "--port", port]
    with Process(command, tmp_path / "log", {"PYTHONPATH": str(site)}) as demo:
        wait_until(
            lambda: (
                demo.check_running()
                or httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success
            )
        )
        assert "node-1" in httpx.get(f"http://127.0.0.1:{port}/", trust_env=False, timeout=60).text
        answers = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
        assert demo.stop() == 0
    filtered, scores, review = map(json.loads, answers.strip().splitlines())
    assert filtered["NodeNames"] == ["node-1", "node-2"]
    assert max(scores, key=lambda each: each["Score"])["Host"] in filtered["NodeNames"]
    assert b'"kubernetes.io/mid-cpu":"500"' in base64.b64decode(review["response"]["patch"])
