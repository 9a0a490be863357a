"""How `explain` and `doctor` print what they found."""

from collections.abc import Sequence

from app.output import plain
from sublet.operations.findings import Finding


def print_findings(findings: Sequence[Finding], *, with_levels: bool = False) -> None:
    headings = [f"{f'[{each.level}]':13}" * with_levels + plain(each.topic) for each in findings]
    width = max(map(len, headings), default=0) + 2
    for heading, finding in zip(headings, findings, strict=True):
        print(
            f"{heading:{width}}{plain(finding.message)}"
            + f" [{plain(finding.reason)}]" * bool(finding.reason)
        )
        if finding.remedy:
            print(f"{'':{width}}-> {plain(finding.remedy)}")
