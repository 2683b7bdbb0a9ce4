"""From the engines' log, with its dead ends and second attempts, to one tree of steps for each case."""

import numpy as np

from nnverify.ir.proof import Entry
from nnverify.ir.steps import CHILDREN, SPLIT, Steps, ranges_from
from nnverify.native.arrays import Indices


def assemble(entries: list[Entry], cases: int, variables: Indices, inputs: int) -> Steps | None:
    """None if a case has no whole proof. `variables` are the free ones among so many `inputs`.

    The log may take gigabytes, so it is emptied once it has been copied.
    """
    if not entries:
        return None
    goals, children, steps = _joined(entries)
    entries.clear()
    _, dense = np.unique(np.concatenate([np.arange(cases), goals, children.ravel()]), return_inverse=True)
    goals, children = dense[cases : cases + len(goals)], dense[cases + len(goals) :].reshape(-1, 2)
    children[np.arange(2) >= CHILDREN[steps.kinds, None]] = -1
    step_of = _whole_steps(goals, children, dense.max() + 1)
    if np.any(step_of[:cases] < 0):
        return None
    levels = [step_of[:cases]]
    while len(below := children[levels[-1]].ravel()):
        levels.append(step_of[below[below >= 0]])
    steps = _taken(steps, np.concatenate(levels))

    def renumbered(own: Indices) -> Indices:
        return np.where(
            own < len(variables), np.append(variables, 0).take(own, mode="clip"), own + inputs - len(variables)
        )

    subjects = np.where(steps.kinds == SPLIT, renumbered(steps.subjects), steps.subjects)
    return steps._replace(subjects=subjects, indices=renumbered(steps.indices))


def _joined(entries: list[Entry]) -> Entry:
    goals, children, parts = zip(*entries, strict=True)
    steps, pools = Steps._make(map(np.concatenate, zip(*parts, strict=True))), np.array([len(p.indices) for p in parts])
    shifts = np.repeat(pools.cumsum() - pools, [len(part.supports) for part in parts])
    return Entry(np.concatenate(goals), np.concatenate(children), steps._replace(supports=steps.supports + shifts))


def _whole_steps(goals: Indices, children: Indices, count: int) -> Indices:
    """For each goal, its latest step whose children are all proved, or -1. From the leaves up."""
    parents, places = np.nonzero(children >= 0)
    own = children[parents, places]
    parents, counts = parents[np.argsort(own, kind="stable")], np.bincount(own, minlength=count)
    firsts, missing, step_of = counts.cumsum() - counts, (children >= 0).sum(axis=1), np.full(count, -1)
    whole = np.flatnonzero(missing == 0)
    while len(whole):
        proved = np.unique(goals[whole][step_of[goals[whole]] < 0])
        np.maximum.at(step_of, goals[whole], whole)
        waiting = parents[ranges_from(firsts[proved], counts[proved])]
        np.subtract.at(missing, waiting, 1)
        whole = waiting[missing[waiting] == 0]
    return step_of


def _taken(steps: Steps, order: Indices) -> Steps:
    """These steps, with only the rows and the indices that they use."""
    rows = ranges_from((steps.row_counts.cumsum() - steps.row_counts)[order], steps.row_counts[order])
    lengths, supports = steps.lengths[rows], steps.supports[rows]
    ends = steps.lengths.cumsum()[rows]
    values = np.concatenate([np.zeros(0), *map(steps.values.__getitem__, map(slice, ends - lengths, ends))])
    starts, stops = (np.bincount(end, minlength=len(steps.indices) + 1) for end in (supports, supports + lengths))
    is_used = (starts - stops).cumsum()[:-1] > 0
    supports = np.append(0, is_used.cumsum())[supports]
    of_steps = (table[order] for table in (steps.kinds, steps.subjects, steps.points, steps.row_counts))
    return Steps._make([*of_steps, steps.labels[rows], lengths, supports, steps.indices[is_used], values])
