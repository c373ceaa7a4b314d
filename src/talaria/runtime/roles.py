"""Compares roles by rank."""

from talaria.core.events import Actor, Role

_RANKS: dict[Role, int] = {"guest": 0, "member": 1, "owner": 2}


def has_role(actor: Actor, minimum_role: Role) -> bool:
    return _RANKS[actor.role] >= _RANKS[minimum_role]
