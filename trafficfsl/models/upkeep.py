"""Forgets and renames what a model has enrolled."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from trafficfsl.errors import TrafficError, UsageError, list_some, suggest
from trafficfsl.models.data.labels import class_names, tidy_label
from trafficfsl.models.enrolling import state_of
from trafficfsl.models.state import ModelState


def forget(state: ModelState, labels: Collection[str], enrolment: int | None) -> ModelState:
    if not labels and enrolment is None:
        raise UsageError("Name the classes to forget, or give --batch N for one enrolment.")
    leaving = {*_classes_named(state, labels)}
    numbers = [number for number, name in enumerate(state.classes) if name in leaving]
    contents = state.contents
    if enrolment is not None and enrolment not in contents.enrolments:
        listed = list_some(map(str, contents.enrolments), 40)
        raise UsageError(f"The model has no batch {enrolment}. `inspect` lists them: {listed}.")
    contents = contents.without(np.isin(contents.members.labels, numbers))
    if enrolment is not None:
        contents = contents.without_enrolment(enrolment)
    if not contents.classes:
        raise TrafficError("That would leave no class. Use `enroll --replace` to swap them all.")
    return state_of(state.base, contents, state.false_alarms)


def rename(state: ModelState, new_names: Mapping[str, str]) -> ModelState:
    """All names change at once, so two can be swapped. Classes that get one name are merged."""
    wanted = dict(zip(_classes_named(state, new_names), map(str, new_names.values())))
    staying = [name for name in state.classes if name not in wanted]
    spelled = class_names(wanted.values(), staying)
    names = {name: name for name in staying}
    for old, new in wanted.items():
        if (name := spelled[new]) is None:
            raise UsageError(f"{new!r} is no name for a class.")
        names[old] = name
    trained_on = collections.Counter[str]()
    for name, count in state.base.trained_on.items():
        trained_on[names.get(name, name)] += count
    base = dataclasses.replace(state.base, trained_on=dict(trained_on))
    contents = state.contents.renaming(names)
    is_merged = len(contents.classes) < len(state.classes)
    if is_merged or contents.retired != state.contents.retired:
        return state_of(base, contents, state.false_alarms)
    return dataclasses.replace(state, base=base, contents=contents)


def _classes_named(state: ModelState, labels: Iterable[object]) -> list[str]:
    exact = {name: name for name in state.classes}
    by_spelling = {tidy_label(name): name for name in state.classes}
    found = []
    for text in map(str, labels):
        name = exact.get(text, by_spelling.get(tidy_label(text)))
        if name is None:
            raise UsageError(f"The model has no class {text!r}. {suggest(text, state.classes)}")
        found.append(name)
    return found
