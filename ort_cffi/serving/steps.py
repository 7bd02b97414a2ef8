"""A decoder's steps as requests: which of them share a run, and how a long prompt takes turns."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence, Sized
from functools import partial
from time import perf_counter, sleep
from typing import Any, NamedTuple

from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running.control import RunControl
from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.execution import Executor
from ort_cffi.serving.feeds import Purpose
from ort_cffi.serving.requests import Job, Outcomes, Request, run_for
from ort_cffi.streams import together
from ort_cffi.streams.pieces import DecoderStep
from ort_cffi.streams.state import State
from ort_cffi.streams.together import SlottedState

# The most tokens of a prompt that run while other steps wait.
_TURN_TOKENS = 64
# Callers get this share of a run's time to come back with their next tokens. See `Company`.
_RETURN_SHARE = 1 / 4
_POLL_SECONDS = 1e-4

type _Made = tuple[Outputs, State]


class Pace:
    """When a stream's last step ended."""

    answered = -math.inf


class _Due(NamedTuple):
    """When a stream should be back, and its length after the step that it will then ask for."""

    deadline: float
    length: int


class Company:
    """The streams of a batcher that carry the same state.

    If the next run started the moment that one ended, it would leave out the streams that have just
    been answered, and theirs would leave out the rest: two runs for each token, for ever. So a run's
    turn lasts until its streams are back. That is only for those that came back quickly the time
    before, and for a share of the run's own time at most. A stream by itself never waits.
    """

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self._due: dict[Pace, _Due] = {}

    def run[T](
        self, action: Callable[[CancellableRun | None], T], call: CancellableRun | None
    ) -> T:
        counts, start = self.executor.counters.own(), perf_counter()
        counts.runs += 1
        try:
            return action(call)
        finally:
            counts.run_seconds += perf_counter() - start

    def note_answers(self, steps: Sequence[TokenStep], start: float) -> None:
        now = perf_counter()
        patience = (now - start) * _RETURN_SHARE
        for step in steps:
            step.pace.answered = now
            if step.pause < patience:
                self._due[step.pace] = _Due(now + patience, step.step.after.length + 1)

    def returning(self, present: Sequence[TokenStep]) -> list[_Due]:
        """The streams that are about to come back, besides those of these steps."""
        for step in present:
            self._due.pop(step.pace, None)
        now = perf_counter()
        for pace, due in self._due.copy().items():
            if due.deadline < now:
                self._due.pop(pace, None)
        return list(self._due.copy().values())


class Step(Request):
    """A step that makes the next state itself. That is `state`, once it has its outputs."""

    state: State

    def may_run_here(self) -> bool:
        return False

    @abstractmethod
    def run_here(self, control: RunControl | None) -> Outputs:
        """Make the whole step on this thread."""


class Configured(Step):
    """A step whose options have settings, which would apply to the whole of a shared run."""

    def __init__(
        self, company: Company, control: RunControl, step: Callable[[CancellableRun | None], _Made]
    ) -> None:
        super().__init__(None)
        self._control, self._step = control, partial(company.run, step)
        self.runs[control] = ()  # So it is stopped if its caller goes.

    def next_job(self, waiting: Mapping[Hashable, Collection[Any]], most: int) -> Job:
        return Job([self], lambda: [(self, self.run_here(self._control))])

    def run_here(self, control: RunControl | None) -> Outputs:
        results, self.state = self._control.run(self._step)
        return results


class TokenStep(Step):
    """A decoder's step. `others` are the requests that wait for the batcher."""

    def __init__(self, company: Company, step: DecoderStep, pace: Pace, others: Sized) -> None:
        super().__init__((company, *step.wanted) if together.may_join(step) else None)
        self.company, self.step, self.pace, self._others = company, step, pace, others
        self.pause = self.made - pace.answered
        self._waits_until = math.inf

    def may_run_here(self) -> bool:
        return self.step.count <= _TURN_TOKENS and not self.company.returning([self])

    def run_here(self, control: RunControl | None) -> Outputs:
        start = perf_counter()
        while not (made := control.run(self._advance) if control else self._advance(None)):
            pass
        self.company.note_answers([self], start)
        results, self.state = made
        return results

    def next_job(self, waiting: Mapping[Hashable, Collection[TokenStep]], most: int) -> Job:
        if self.group is not None:
            others = [step for alike in waiting.values() for step in alike if not step.done]
            if self._expects_company(others):
                return Job([self, *others], partial(_pass_turn, [self, *others]))
            if (steps := self._companions(others)) and self._may_merge():
                return Job(steps, partial(self._run_together, steps))
        return Job([self], self._take_turn)

    def _expects_company(self, others: list[TokenStep]) -> bool:
        """Whether a stream that could join this step's run is about to come back."""
        executor, decoder, own = self.company.executor, self.step.decoder, self.step.after.length
        deadlines = [
            due.deadline
            for due in self.company.returning([self, *others])
            if together.may_share(decoder, *sorted([own, due.length]))
        ]
        if not (deadlines and self.group) or len(others) + 1 >= executor.most_rows:
            return False
        # Later runs do not prolong the wait, or steps that never join this one could starve it.
        self._waits_until = min(self._waits_until, max(deadlines))
        is_merging = not executor.verdicts.has_stopped(self._purpose)
        return is_merging and perf_counter() < self._waits_until

    def _companions(self, others: list[TokenStep]) -> list[TokenStep]:
        """This step and those that can run with it, if there are any."""
        steps, shortest = [self], self.step.after.length
        longest = shortest
        for other in sorted(others, key=lambda each: abs(each.step.after.length - shortest)):
            lengths = min(shortest, other.step.after.length), max(longest, other.step.after.length)
            has_room = len(steps) < self.company.executor.most_rows
            if has_room and together.may_share(self.step.decoder, *lengths):
                steps.append(other)
                shortest, longest = lengths
        return steps if len(steps) > 1 else []

    @property
    def _purpose(self) -> Purpose:
        decoder = self.step.decoder
        wanted = (*self.step.wanted, *decoder.pairs)
        is_all = decoder.model.output_types.keys() == set(wanted)
        return Purpose(None if is_all else wanted, decoder.supplied.switches)

    def _may_merge(self) -> bool:
        executor, purpose = self.company.executor, self._purpose
        if executor.verdicts.has_stopped(purpose):
            return False
        reason = together.obstacle(self.step.decoder)
        if executor.layout.fixed_rows:
            reason = "the decoder's batch is fixed"
        elif not reason:
            verdict = executor.verdicts.verdict(purpose)
            if not verdict.may_merge or all(verdict.axes.get(n) == 0 for n in self.step.wanted):
                return verdict.may_merge
        executor.verdicts.stop(purpose, False, reason or "an output does not have its rows first")
        return False

    def _take_turn(self) -> Outcomes:
        start = perf_counter()
        try:
            made = run_for([self], self._advance)
        except Exception as error:
            return [(self, error)]
        return self._answer([self], [made], start) if made else [(self, None)]

    def _advance(self, call: CancellableRun | None) -> _Made | None:
        """Make this step's next run, by itself."""
        step, company = self.step, self.company
        if self.group and step.decoder.is_in_place and isinstance(step.state, SlottedState):
            return company.run(partial(together.run_together, [step]), call)[0]
        step.state = together.by_itself(step.decoder, step.state, step.count)
        is_awaited = step.count > _TURN_TOKENS and (self._others or company.returning([self]))
        return company.run(
            partial(step.advance, most=_TURN_TOKENS if is_awaited else step.piece), call
        )

    def _run_together(self, steps: list[TokenStep]) -> Outcomes:
        verdicts, start = self.company.executor.verdicts, perf_counter()
        action = partial(together.run_together, [each.step for each in steps])
        try:
            made = run_for(steps, partial(self.company.run, action))
        except Exception as error:
            # Its traceback would hold on to the rows of the run.
            failure = error.with_traceback(None)
        else:
            verdicts.note_success(self._purpose, False)
            return self._answer(steps, made, start)
        outcomes = [outcome for each in steps if not each.done for outcome in each._take_turn()]
        if sum(isinstance(outcome, Outputs) for _, outcome in outcomes) == len(steps):
            verdicts.note_failure(self._purpose, False, failure)
        return outcomes

    def _answer(self, steps: list[TokenStep], made: Sequence[_Made], start: float) -> Outcomes:
        self.company.note_answers(steps, start)
        outcomes: Outcomes = []
        for step, (results, state) in zip(steps, made, strict=True):
            step.state = state
            outcomes.append((step, results))
        return outcomes


def _pass_turn(steps: list[TokenStep]) -> Outcomes:
    sleep(_POLL_SECONDS)
    return [(step, None) for step in steps]
