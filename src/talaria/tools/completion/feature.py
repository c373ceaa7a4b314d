"""Runs the completion checks on a turn's final answer."""

import re
from collections.abc import Sequence
from typing import override

from talaria.runtime.feature import Feature
from talaria.runtime.scope import Scope


class CompletionFeature(Feature):
    @override
    async def review_answer(self, scope: Scope) -> Sequence[str]:
        turn = scope.state.turn
        texts = (turn.answer, *(entry.user_text for entry in scope.state.window.current_inputs))
        may_name_file = any(re.search(r"\w\.[a-zA-Z]", text) for text in texts)
        if not may_name_file and not turn.call_counts["terminal"]:
            return ()
        from talaria.tools.completion.deliverables import check_deliverables
        from talaria.tools.completion.reported_tests import check_test_claim
        from talaria.tools.completion.turn_record import TurnRecord

        record = TurnRecord(scope)
        findings = await check_deliverables(scope, record) if may_name_file else []
        return [*findings, *check_test_claim(turn.answer, record)]
