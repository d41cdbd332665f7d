"""The jobs of a run, in the batches in which producers send them."""

import random
from typing import NamedTuple

from chaos.rules import UNRELEASED_ACTORS

_ACTORS = {
    "pay": 10,
    "mail": 20,
    "notify": 10,
    "order": 10,
    "post": 5,
    "deliver": 10,
    "fail": 1,
    "apay": 10,
    "anotify": 10,
    "aorder": 10,
    "render": 2,
    "export": 2,
    "fulfil": 3,
    "afulfil": 3,
    "ifulfil": 0.5,
}
_RELEASED = {actor: share for actor, share in _ACTORS.items() if actor not in UNRELEASED_ACTORS}
_STYLES = {"transaction": 8, "after a rollback": 1, "one by one": 1}

# Metered jobs come in a rush, so that their lane's rate is really reached.
_RUSH, _RUSH_EVERY = 30, 1000


class Batch(NamedTuple):
    jobs: dict[int, str]  # each job's number and actor
    style: str = "transaction"


def batch_from(first, size, seed, *, released=False, without=()):
    """Give a seeded batch, in which `mail` takes the place of any actor in `without`."""
    actors = _RELEASED if released else _ACTORS
    chance = random.Random(f"{seed} {first}")
    jobs = {
        n: "text" if n % _RUSH_EVERY < _RUSH else _pick(chance, actors)
        for n in range(first, first + size)
    }
    style = "after a rollback" if first == 1 else _pick(chance, _STYLES)  # even in a short run
    return Batch({n: "mail" if actor in without else actor for n, actor in jobs.items()}, style)


def meant_to_complete(*, released=False):
    return set(_RELEASED if released else _ACTORS) - {"fail"}


def _pick(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]
