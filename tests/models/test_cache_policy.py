"""A model reports its cache price ratios, which decide when results are masked."""

import pytest

from support.scripted import ScriptedModel
from talaria.core.model import CachePolicy
from talaria.store.conversations import ConversationOptions


@pytest.mark.parametrize(
    ("prices", "expected"),
    [
        ("{input: 4, output: 8, cache_read: 1, cache_write: 5}", CachePolicy(0.25, 1.25)),
        ("{input: 4, output: 8}", CachePolicy(1, 1)),
        ("{input: 0, output: 0}", CachePolicy()),
    ],
)
async def test_cache_policy_follows_prices(harness, prices, expected):
    model = ScriptedModel("Done.")
    runtime = harness.open_runtime(model=model, config=f"spending: {{prices: {{{model.info.name}: {prices}}}}}")
    await harness.run_turn()
    assert (await runtime.models.get_model(ConversationOptions())).info.cache == expected
