"""Planning runs in a process of its own, because a thread would take the interpreter lock from admission."""

import asyncio
import contextlib
import sys
from asyncio.subprocess import PIPE, Process

import msgspec

from sublet.planner.online.messages import Advice, NoAdvice, Question

_PATIENCE_S = 300
_LONGEST_ANSWER_BYTES = 16 << 20
_DECODER: msgspec.json.Decoder[Advice | NoAdvice] = msgspec.json.Decoder(Advice | NoAdvice)


class PlanningProcess:
    """Started by the first question, and again after it dies or hangs."""

    def __init__(self) -> None:
        self._process: Process | None = None

    async def ask(self, question: Question) -> Advice | NoAdvice:
        if self._process is None:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "sublet.planner.online.worker"),
                stdin=PIPE,
                stdout=PIPE,
                limit=_LONGEST_ANSWER_BYTES,
            )
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_PATIENCE_S):
                if self._process.returncode is None:
                    requests.write(msgspec.json.encode(question) + b"\n")
                if (line := await answers.readline()).endswith(b"\n"):
                    return _DECODER.decode(line)
        await self.stop()
        return NoAdvice("the planning process ended or took too long, and is started again; see Sublet's log")

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
