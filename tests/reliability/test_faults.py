"""Every mishap at every request of each public write and each job; then races at every request."""

import random

import pytest

from tests.reliability.cases import CASES, MISHAPS, every_shape, mishaps_for, races_for
from tests.reliability.effort import SOAK, scaled


def attempt(case, trials, tally, kind):
    for position, name, mishap in trials:
        try:
            case.run(position, mishap)
        except Exception as error:
            error.add_note(f"at request {position}: {name}")
            raise
        tally[kind] += 1


@pytest.mark.parametrize("half", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", cases := every_shape() if SOAK else CASES)
def test_a_fault_at_every_request(name, half, tally):
    """Each half meets every request, with a different half of the mishaps at each."""
    rng, trials = random.Random(name), []
    for position, operation in enumerate(cases[name].requests()):
        mishaps = mishaps_for(operation)
        chosen = rng.sample(mishaps, len(mishaps))[1 - half :: 2]
        trials += [(position, mishap, MISHAPS[mishap]) for mishap in chosen]
    attempt(cases[name], trials, tally, "faults")


@pytest.mark.parametrize("name", cases)
def test_a_rival_at_any_request(name, tally):
    case = cases[name]
    trials = [(position, *race) for position in range(len(case.requests())) for race in races_for(case)]
    attempt(case, random.Random(name).sample(trials, min(scaled(4, 100), len(trials))), tally, "races")
