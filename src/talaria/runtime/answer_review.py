"""Lets the features compare a turn's final answer with the facts before the turn ends."""

import logging
from collections.abc import Sequence

from talaria.runtime.scope import Scope

logger = logging.getLogger(__name__)


async def review_answer(scope: Scope) -> Sequence[str]:
    """Return what contradicts the answer, according to `Feature.review_answer`."""
    findings: list[str] = []
    if scope.state.turn.input.call:  # no model wrote the answer
        return findings
    for feature in scope.runtime.features:
        try:
            findings += await feature.review_answer(scope)
        except Exception:  # a failing check must not prevent the answer
            logger.exception("%s could not review the answer", type(feature).__name__)
    return findings
