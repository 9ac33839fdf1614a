"""Idioms for tables that are held as numpy columns."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A numpy array. Its own type is lost in most expressions, so it would only call for casts."""
NONE = -1
"""In a column of row numbers: no row."""


def changes(*columns: Array) -> Array:
    """True in the first row, and wherever one of the columns differs from the row before."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def latest(mask: Array) -> Array:
    """For each row, the last row up to and including it where the mask holds."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask), dtype=np.int32), NONE))


def previous(mask: Array, group: Array) -> Array:
    """For each row, the last earlier row of its group where the mask holds. A group's rows are adjacent."""
    rows = np.full(len(mask), NONE, np.int32)
    rows[1:] = latest(mask)[:-1]
    rows[group[rows] != group] = NONE
    return rows


def ranks(first: Array) -> Array:
    """Counts 0, 1, 2 and so on from each row that is marked as a first."""
    return np.arange(len(first)) - latest(first)


def find(keys: Array, wanted: Array) -> Array:
    """The position of each wanted value among distinct keys."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = np.argsort(keys, kind="stable")
    found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[found] == wanted, found, NONE)


def groups(keys: Array) -> list[Array]:
    """The rows of each key, in their order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(changes(keys[order])))[1:]
