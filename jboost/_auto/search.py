"""The fits of `auto_fit`, in their order: a pilot, each setting on each fold, and the kept ones on all rows."""

import functools
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jboost._auto import portfolio
from jboost._auto.batches import can_batch, grow_together
from jboost._auto.columns import Gains, candidates, columns_for, own_columns, summed
from jboost._auto.folds import AutoFolds, reseeded
from jboost._auto.growing import FoldFit, Trees, grow
from jboost._auto.portfolio import Effort, Setting
from jboost._auto.task import AutoTask
from jboost._auto.workers import Workers
from jboost._columns.encoder import Column
from jboost._config.params import Params
from jboost._train.progress import ProgressBar
from jboost._train.statistics.fold_tables import FoldTables

T = TypeVar("T")

# Shares of the time limit, at which each stage is cut off.
PILOT_ENDS, FOLDS_END, REFITS_END = 0.9, 0.75, 0.92
SLACK = 0.02  # the share of the time limit by which a fit may overrun its stage
MAX_OVERRUN = 4  # a fit may take so many times the rounds that it should come to
ENSEMBLE_GROWTH = 1.2  # A mean of fits overfits later than each does alone.
MAX_MODEL_NODES = 2**25  # about 1 GB
MAX_REFIT_SHARE = 0.95  # A lone fold that trains on a larger share of the rows is not worth fitting again.


class Candidate(NamedTuple):
    """A setting that has been fitted on every fold, and may become a member of the model."""

    setting: Setting
    rate: float
    folds: list[FoldFit]
    final: Trees | None = None  # its part of the model, if it needs no fit on all rows


class AutoSearch:
    """Schedules the fits of one call of `auto_fit`."""

    def __init__(self, task: AutoTask, folds: AutoFolds, effort: Effort, workers: Workers, bar: ProgressBar) -> None:
        splits, whole, date_column = folds
        self.splits, self.whole, self.task, self.effort = splits, whole, task, effort
        self.workers, self.clock, self.bar = workers, workers.clock, bar
        self.refits = len(splits) > 1 or len(splits[0].train) <= MAX_REFIT_SHARE * len(whole.train)
        self.refits |= date_column is not None  # The latest rows are the most useful ones.
        self.needs_trees = self.clock.limit < np.inf or not self.refits  # those of the folds
        is_batched = workers.is_gpu and not self.needs_trees and can_batch(self.task, len(splits))
        self.batch = len(splits) if is_batched else 1  # the folds of one job
        self.screened: list[Future[Gains]] = []
        self.fits_done, self.is_out_of_time = 0, False

    def members(self) -> list[Candidate]:
        """Return the settings that finished on all folds. If none had the time, return the pilot on the last fold."""
        before = self.clock.seconds()
        pilot = self._result(self.workers.submit(self._pilot))
        rounds = min(self.effort.rounds, self._affordable_rounds(pilot, self.clock.seconds() - before))
        started: list[tuple[Setting, float, list[Future[Any]]]] = []
        folds = range(len(self.splits))
        for setting in _distinct(self.effort.settings, self.task):
            if setting.generates and not self.screened:
                self.screened = [self.workers.submit(self._screen, i, started[0][2]) for i in folds]
            rate = portfolio.rate_for(setting, self.effort, pilot.rounds, rounds)
            batches = (folds[first : first + self.batch] for first in folds[:: self.batch])
            jobs = [self.workers.submit(self._folds, setting, rate, rounds, batch) for batch in batches]
            started.append((setting, rate, jobs))
        smooth = self.workers.submit(self._networks, started[0][2], pilot) if self.effort.has_networks else None
        finished = [
            (setting, rate, [grown for job in jobs for grown in self._result(job, self.batch)])
            for setting, rate, jobs in started
        ]
        members = [Candidate(*member) for member in finished if all(member[2])]
        members += self._result(smooth, len(folds)) if smooth else []
        if not members:
            self.splits, self.refits = self.splits[-1:], False
        return members or [Candidate(portfolio.PILOT, portfolio.PILOT_RATE, [pilot])]

    def has_room_for(self, fits: Sequence[Candidate]) -> bool:
        """Whether one model can surely hold a last fit of each of these."""
        nodes = sum(self._refit_rounds(member) * max(fold.nodes for fold in member.folds) for member in fits)
        return nodes * self.task.n_outputs <= MAX_MODEL_NODES

    def recipe(self, member: Candidate) -> tuple[Params | None, tuple[Column, ...]]:
        """Return the parameters and the columns of a member's fit on all rows. Networks have only columns."""
        if member.final:
            return None, member.final.columns[: -self.task.n_outputs]
        columns = columns_for(member.setting, self.task, summed(future.result() for future in self.screened))
        rounds = self._refit_rounds(member)
        params = portfolio.params_for(member.setting, self.task, len(columns), member.rate, rounds, stops_early=False)
        return params, columns

    def final_parts(
        self, members: Sequence[Candidate], weights: np.ndarray
    ) -> tuple[list[tuple[Trees, float]], FoldTables]:
        """Return the model's trees with their weights, and the fold whose statistics go with them.

        Trees that saw all rows predict better than those of the folds, which serve only if there is no time for them.
        """
        kept = [(member, weight) for member, weight in zip(members, weights.tolist()) if weight and not member.final]
        ready = [(member.final, weight) for member, weight in zip(members, weights.tolist()) if weight and member.final]
        bags, split = self._refitted(kept) if self.refits else [[]], self.whole
        if not all(bags):
            bags, split = [member.folds for member, _ in kept], max(self.splits, key=lambda split: len(split.train))
        parts = [(grown.trees, weight / len(bag)) for bag, (_, weight) in zip(bags, kept) for grown in bag]
        return parts + ready, split  # type: ignore[return-value]

    def _refitted(self, kept: list[tuple[Candidate, float]]) -> list[list[FoldFit]]:
        """Fit the kept members on all rows. Every member has its first fit before any has a second."""
        counts = [round(weight * self.effort.refits) or 1 for _, weight in kept]
        turns = sorted((turn, i) for i, count in enumerate(counts) for turn in range(count))
        while len(turns) > len(kept) and not self.has_room_for([kept[i][0] for _, i in turns]):
            turns.pop()
        screened = summed(future.result() for future in self.screened)
        jobs = [(i, self.workers.submit(self._refit, kept[i][0], screened, seed)) for seed, (_, i) in enumerate(turns)]
        self.bar.rounds = self.fits_done + len(jobs)
        results = [(i, self._result(job)) for i, job in jobs]
        return [[grown for i, grown in results if grown and i == member] for member in range(len(kept))]

    def _pilot(self) -> FoldFit:
        return self._grow(
            portfolio.PILOT, portfolio.PILOT_RATE, portfolio.PILOT_ROUNDS, self.splits[-1], own_columns(self.task),
            ends=PILOT_ENDS, stops_early=True, max_rows=portfolio.PILOT_ROWS,
        )  # fmt: skip

    def _affordable_rounds(self, pilot: FoldFit, seconds: float) -> float:
        """Estimate the number of rounds with which the first two settings would finish in time."""
        sampled = min(len(self.splits[-1].train), portfolio.PILOT_ROWS)
        a_round = seconds / (pilot.rounds + 20) * sum(len(split.train) for split in self.splits) / sampled
        at_once = 1 if self.workers.is_gpu else min(self.workers.count, 2 * len(self.splits))
        return max((FOLDS_END * self.clock.limit - self.clock.seconds()) * at_once / (4 * a_round), 25)

    def _screen(self, fold: int, first: list[Future[list[FoldFit | None]]]) -> Gains:
        """Measure what each proposed column gains beside the table's own, on one fold's training rows alone."""
        split, grown = self.splits[fold], first[fold // self.batch].result()[fold % self.batch]
        if not grown or not (tried := candidates(self.task, grown.gains)):
            return {}
        screened = self._grow(
            portfolio.SCREEN, portfolio.PILOT_RATE, portfolio.SCREEN_ROUNDS, split, own_columns(self.task) + tried,
            ends=FOLDS_END, stops_early=False, max_rows=portfolio.SCREEN_ROWS,
        )  # fmt: skip
        split.forget(tried)
        return {column: screened.gains[column] for column in tried}

    def _networks(self, first: list[Future[list[FoldFit | None]]], pilot: FoldFit) -> list[Candidate]:
        """Train networks after the first setting. The list is empty if they do not suit the task, or time is up."""
        from jboost._auto.networks import fitting, training  # They import optax, which takes a while.

        trees = [grown for job in first for grown in job.result() if grown]
        must_stop = functools.partial(self._must_stop, FOLDS_END)
        if len(trees) < len(self.splits) or not fitting.can_have_networks(self.task, len(trees)) or must_stop():
            return []
        assert pilot.trees is not None
        fitted = fitting.fit_networks(self.task, self.splits, trees, pilot.trees.model, must_stop)
        return [Candidate(portfolio.NETWORKS, training.RATE, *fitted)] if fitted else []

    def _folds(self, setting: Setting, rate: float, rounds: float, folds: range) -> Sequence[FoldFit | None]:
        """Fit a setting on some folds. If they cannot run as a batch they run alone, and so raise their own errors."""
        splits = [self.splits[i] for i in folds]
        gains = [self.screened[i].result() if setting.generates else {} for i in folds]
        columns = [columns_for(setting, self.task, own) for own in gains]
        most = int(MAX_OVERRUN * rounds if self.clock.limit == np.inf or rate < portfolio.MAX_RATE else rounds)
        if len(folds) > 1:
            params = portfolio.params_for(setting, self.task, min(map(len, columns)), rate, most, stops_early=True)
            if batch := grow_together(
                self.task, params, splits, columns, self.whole, lambda: self._must_stop(FOLDS_END)
            ):
                return batch
        return [self._fold(setting, rate, most, *given) for given in zip(splits, columns)]

    def _fold(
        self, setting: Setting, rate: float, most: int, split: FoldTables, columns: tuple[Column, ...]
    ) -> FoldFit | None:
        if self._must_stop(FOLDS_END):
            return None
        grown = self._grow(setting, rate, most, split, columns, ends=FOLDS_END, stops_early=True)
        return None if grown.was_stopped else grown if self.needs_trees else grown._replace(trees=None)

    def _refit(self, member: Candidate, screened: Gains, seed: int) -> FoldFit | None:
        if self._must_stop(REFITS_END):
            return None
        rounds = self._refit_rounds(member)
        columns, split = columns_for(member.setting, self.task, screened), reseeded(self.whole, seed)
        grown = self._grow(member.setting, member.rate, rounds, split, columns, ends=REFITS_END, stops_early=False)
        return None if grown.was_stopped else grown

    def _refit_rounds(self, member: Candidate) -> int:
        if self.task.predicts_spread:  # Further rounds would narrow the intervals, which no held-out row has checked.
            return round(float(np.mean([grown.rounds for grown in member.folds])))
        # A larger training set overfits later, so scale the rounds up, though not quite in proportion.
        growth = np.minimum([len(self.whole.train) / len(split.train) for split in self.splits], 2) ** 0.8
        return round(float(np.mean(growth * ENSEMBLE_GROWTH * [grown.rounds for grown in member.folds])))

    def _grow(
        self,
        setting: Setting,
        rate: float,
        rounds: int,
        split: FoldTables,
        columns: tuple[Column, ...],
        *,
        ends: float,
        stops_early: bool,
        max_rows: int | None = None,
    ) -> FoldFit:
        params = portfolio.params_for(setting, self.task, len(columns), rate, rounds, stops_early=stops_early)
        must_stop = functools.partial(self._must_stop, ends)
        params = params.replace(nthread=self.workers.threads_each)
        return grow(self.task, params, split, columns, must_stop, SLACK * self.clock.limit, max_rows)

    def _must_stop(self, share: float) -> bool:
        if is_late := self.clock.is_past(share):
            self.is_out_of_time = True
        return is_late or self.workers.is_closing

    def _result(self, future: Future[T], fits: int = 1) -> T:
        result = future.result()
        self.fits_done += fits
        self.bar.update(self.fits_done, True, {})
        return result


def _distinct(settings: Sequence[Setting], task: AutoTask) -> list[Setting]:
    """Drop the settings that, on this table, could only repeat an earlier one."""
    found = dict[object, Setting]()
    possible = dict.fromkeys(candidates(task, dict.fromkeys(own_columns(task), 1.0)), 1.0)
    for setting in settings:
        found.setdefault((*sorted(setting.params.items()), columns_for(setting, task, possible)), setting)
    return list(found.values())
