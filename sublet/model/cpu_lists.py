"""Lists of CPUs as the kernel prints them, and as people write them: `0-3,8`."""

import re

from sublet.model.errors import SubletError, quoted

_SPAN = re.compile(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*")


def parse_cpus(text: str) -> frozenset[int]:
    bits = 0  # so that repeated spans cost nothing
    for part in text.split(",") if text.strip() else ():
        span = _SPAN.fullmatch(part)
        if span is None or int(span[1]) > int(span[2] or span[1]):
            raise SubletError(f"{quoted(text)} is not a list of CPUs such as 0-3,8")
        bits |= (2 << int(span[2] or span[1])) - (1 << int(span[1]))
    return frozenset(cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1)
