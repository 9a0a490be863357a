"""The manual says what the code does."""

import re

import msgspec
import pytest
import yaml

from app.commands.serve import command as serve
from sublet.model.policy.colocation import COLOCATION, ColocationPolicy
from sublet.model.policy.sections import LivePolicy
from sublet.model.policy.thresholds import THRESHOLDS
from tests.support.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_lead_somewhere(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor
    for path in re.findall(
        r"`((?:app|agent|webhook|extender|sublet|manifests|tests|benchmarks)/[\w/.-]*)`", text
    ):
        assert (ROOT / path).exists(), path


def test_every_flag_of_the_service_is_listed():
    listed = set(re.findall(r"`--([\w-]+)`", (ROOT / "docs/configuration.md").read_text()))
    assert listed == {name.replace("_", "-") for name in serve.__annotations__ if name != "return"}


def test_every_colocation_setting_is_listed():
    words = set(re.findall(r"\w+", (ROOT / "docs/capacity.md").read_text()))
    assert {field.encode_name for field in msgspec.structs.fields(ColocationPolicy)} <= words


def test_the_tuning_examples_are_valid_policies():
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        for section in (COLOCATION, THRESHOLDS):
            policy = LivePolicy(section)
            default = policy.for_node({})
            policy.update(yaml.safe_load(example))
            assert (policy.problem, policy.for_node({}) != default) == (None, True)
