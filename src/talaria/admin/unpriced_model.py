"""The warning that a cost cap has no effect on the default model."""

import time

from talaria.admin.model_catalog import fetch_prices, get_price_key
from talaria.config.sections.models import ModelSettings
from talaria.core.i18n import Text, lazy_gettext
from talaria.core.text import format_inline_code
from talaria.runtime.runtime import Runtime


async def describe_unpriced_model(runtime: Runtime, section: ModelSettings) -> Text:
    """Return the warning if `section` names a model whose price is unknown, and otherwise an empty string."""
    if not section.name or section.provider == "local":
        return ""
    [pricing] = await fetch_prices(runtime, [get_price_key(runtime, section, section.name)])
    if pricing.find_rate(0, time.time()):
        return ""
    name = format_inline_code(section.name)
    return lazy_gettext(
        t"Cost caps do not apply to {name}, because its price is unknown. Set it in a chat with `/price INPUT OUTPUT`."
    )
