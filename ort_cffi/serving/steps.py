"""A decoder's steps as requests: which of them share a run, and how a long prompt takes turns."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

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

# The most tokens of a prompt that run while other steps wait. With fewer, reading the weights for
# each piece would slow the prompt by more than the others gain.
_TURN_TOKENS = 32
# How often a run is made ready again for newcomers. Without a limit, a trickle could hold it up.
_MOST_REGROUPINGS = 2

type _Made = tuple[Outputs, State]


class Step(Request):
    """A step that makes the next state itself. That is `state`, once it has its outputs."""

    state: State


class Configured(Step):
    """A step whose options have settings, which would apply to the whole of a shared run."""

    def __init__(
        self,
        executor: Executor,
        control: RunControl,
        step: Callable[[CancellableRun | None], _Made],
    ) -> None:
        super().__init__(None)
        self._executor, self._control, self._step = executor, control, step
        self.runs[control] = ()  # So it is stopped if its caller goes.

    def may_run_here(self) -> bool:
        return False

    def next_job(self, waiting: Mapping[Hashable, Collection[Any]], most: int) -> Job:
        return Job([self], lambda: [(self, self.run_here(self._control))])

    def run_here(self, control: RunControl | None) -> Outputs:
        results, self.state = self._executor.timed(partial(self._control.run, self._step))
        return results


class TokenStep(Step):
    """A decoder's step. `others` are the requests that wait for the batcher."""

    def __init__(self, executor: Executor, step: DecoderStep, others: set[Request]) -> None:
        super().__init__((executor, *step.wanted) if together.may_join(step) else None)
        self.executor, self.step, self._others = executor, step, others
        self.regroupings, self._runs_seen = 0, executor.runs

    def may_run_here(self) -> bool:
        """Nobody could join a run on the caller's thread, or take turns with it."""
        return self.step.count <= _TURN_TOKENS and not together.is_in_company(self.step.state)

    def run_here(self, control: RunControl | None) -> Outputs:
        while not (made := control.run(self._advance) if control else self._advance(None)):
            pass
        results, self.state = made
        return results

    def next_job(self, waiting: Mapping[Hashable, Collection[TokenStep]], most: int) -> Job:
        steps = [self]
        if self.group is not None:
            others = [step for alike in waiting.values() for step in alike if not step.done]
            if len(companions := self._companions(others)) > 1 and self._may_merge():
                steps = companions
        if len(steps) > 1 or self._stays_in_block():
            return Job(steps, partial(self._run_together, steps))
        return Job(steps, self.take_turn)

    def _companions(self, others: list[TokenStep]) -> list[TokenStep]:
        """This step and those that can run with it."""
        steps, shortest = [self], self.step.after.length
        longest = shortest
        for other in sorted(others, key=lambda each: abs(each.step.after.length - shortest)):
            lengths = min(shortest, other.step.after.length), max(longest, other.step.after.length)
            has_room = len(steps) < self.executor.most_rows
            if has_room and together.may_share(self.step.decoder, *lengths):
                steps.append(other)
                shortest, longest = lengths
        return steps

    @property
    def _purpose(self) -> Purpose:
        decoder = self.step.decoder
        wanted = (*self.step.wanted, *decoder.pairs)
        is_all = decoder.model.output_types.keys() == set(wanted)
        return Purpose(None if is_all else wanted, decoder.supplied.switches)

    def _may_merge(self) -> bool:
        executor, purpose = self.executor, self._purpose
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

    def _stays_in_block(self) -> bool:
        step = self.step
        return bool(self.group) and step.decoder.is_in_place and type(step.state) is SlottedState

    def take_turn(self) -> Outcomes:
        try:
            made = run_for([self], self._advance)
        except Exception as error:
            return [(self, error)]
        return _answers([self], [made]) if made else [(self, None)]

    def _advance(self, call: CancellableRun | None) -> _Made | None:
        """Make this step's next run, by itself."""
        step, executor = self.step, self.executor
        if self._stays_in_block():
            with together.arranged([step]) as run:
                return executor.timed(partial(run, call))[0]
        step.state = together.by_itself(step.decoder, step.state, step.count)
        # A stream that has just had its turn is not waiting yet, but soon will be.
        most = _TURN_TOKENS if self._others or executor.runs != self._runs_seen else step.piece
        self._runs_seen = executor.runs + 1
        return executor.timed(partial(step.advance, call, most))

    def _run_together(self, steps: list[TokenStep]) -> Outcomes:
        verdicts = self.executor.verdicts
        try:
            return self._share_run(steps)
        except Exception as error:
            if len(steps) == 1:
                return [(self, error)]
            # Its traceback would hold on to the rows of the run.
            failure = error.with_traceback(None)
        outcomes = [outcome for each in steps if not each.done for outcome in each.take_turn()]
        if sum(isinstance(outcome, Outputs) for _, outcome in outcomes) == len(steps):
            verdicts.note_failure(self._purpose, False, failure)
        return outcomes

    def _share_run(self, steps: list[TokenStep]) -> Outcomes:
        with together.arranged([each.step for each in steps]) as run:
            if self._has_newcomers(steps):
                return [(each, None) for each in steps]
            made = self.executor.timed(partial(run_for, steps, run))
        if len(steps) > 1:
            self.executor.verdicts.note_success(self._purpose, False)
        return _answers(steps, made)

    def _has_newcomers(self, steps: list[TokenStep]) -> bool:
        """Whether steps have arrived while this run was made ready, and all of them can join it.

        They are mostly those of the streams that the last run answered. If they were left to the
        next run, two groups of streams would take turns for ever.
        """
        waiting = self._others.copy()
        alike = [each for each in waiting if type(each) is TokenStep and each.group == self.group]
        if not alike or max(each.regroupings for each in steps) >= _MOST_REGROUPINGS:
            return False
        for each in steps:
            each.regroupings += 1
        return len(self._companions([*steps[1:], *alike])) == len(steps) + len(waiting)


def _answers(steps: list[TokenStep], made: Sequence[_Made]) -> Outcomes:
    outcomes: Outcomes = []
    for step, (results, state) in zip(steps, made, strict=True):
        step.state = state
        outcomes.append((step, results))
    return outcomes
