"""The planning process: a line of JSON in, a line of JSON out, until its input closes."""

import asyncio
import os
import sys
import traceback

import msgspec

from sublet.model.errors import SubletError
from sublet.planner.online.messages import Advice, NoAdvice, Question
from sublet.planner.online.planning import ObjectivePlanner

_NICENESS = 10


def main() -> None:
    os.nice(_NICENESS)
    planners: dict[tuple[str, frozenset[str]], ObjectivePlanner] = {}
    for line in sys.stdin.buffer:
        question = msgspec.json.decode(line, type=Question)
        # An objective that names other entry services is about other traces.
        key = question.uid, frozenset(request.service for request in question.spec.requests)
        others = set(question.known_uids) - {question.uid}
        planners = {each: planner for each, planner in planners.items() if each == key or each[0] in others}
        answer: Advice | NoAdvice
        try:
            answer = asyncio.run(planners.setdefault(key, ObjectivePlanner()).advise(question))
        except SubletError as error:
            answer = NoAdvice(str(error))
        except Exception:  # one tenant's traces must not cost the others what was learnt for them
            traceback.print_exc()
            del planners[key]
            answer = NoAdvice("planning failed on these traces; report the error in Sublet's log")
        sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
