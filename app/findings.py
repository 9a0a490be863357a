"""How `explain` and `doctor` print what they found."""

from collections.abc import Sequence

from app.output import plain
from sublet.operations.findings import Finding


def print_findings(findings: Sequence[Finding], *, with_levels: bool = False) -> None:
    headings = [f"{f'[{each.level}]':13}{each.topic}" if with_levels else each.topic for each in findings]
    width = max(map(len, headings), default=0) + 2
    for heading, finding in zip(headings, findings, strict=True):
        reason = f" [{finding.reason}]" if finding.reason else ""
        print(plain(f"{heading:{width}}{finding.message}{reason}"))
        if finding.remedy:
            print(plain(f"{'':{width}}-> {finding.remedy}"))
