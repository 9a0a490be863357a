"""What the Dockerfile says about the image, so that the one assembled for the guest cannot drift from it."""

import json
import re

from tests.support.programs import ROOT


def _arguments(instruction):
    return re.findall(rf"^{instruction}(.+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def packages():
    [names] = _arguments("ARG PACKAGES=")
    return json.loads(names).split()


def image_config():
    [user] = _arguments("USER ")
    [entrypoint] = _arguments("ENTRYPOINT ")
    return {"Env": _arguments("ENV "), "User": user, "Entrypoint": json.loads(entrypoint)}
