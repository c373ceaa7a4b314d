"""The step of `talaria setup` for the currency and the daily cap."""

from collections.abc import Callable

from talaria.admin.job_costs import convert_job_costs
from talaria.admin.unpriced_model import describe_unpriced_model
from talaria.cli.common import echo
from talaria.cli.setup.prompts import prompt_for_text
from talaria.config.currency import build_currency_changes, parse_amount, parse_currency, round_amount
from talaria.config.settings import load_settings
from talaria.config.writer import change_settings
from talaria.core.errors import UsageError
from talaria.core.i18n import gettext, translate_text
from talaria.models.spending.limits import DEFAULT_CAPS_USD
from talaria.runtime.runtime import Runtime


async def set_up_currency(runtime: Runtime) -> None:
    """Ask for the currency, its exchange rate and the daily cap. Existing caps are converted."""
    spending = runtime.settings.spending
    question = gettext(t"Currency for costs and caps, such as USD, RUB or CNY")
    currency = _prompt_until_valid(question, spending.currency, parse_currency)
    rate = None
    if currency != "USD":
        echo(gettext(t"Providers' prices are mostly in dollars, and Talaria does not fetch exchange rates."))
        question = gettext(t"How many {currency} is one US dollar")
        rate = _prompt_for_amount(question, spending.get_rate(currency))
    change_settings(runtime.home, dict(build_currency_changes(spending, currency, rate).items()))
    previous_spending = spending
    settings = load_settings(runtime.home, runtime.secrets)
    spending = settings.spending
    if job_note := convert_job_costs(runtime.db, previous_spending, spending):
        echo(job_note)
    cap = spending.convert_amount(DEFAULT_CAPS_USD["day"], "USD") if spending.day_cost == "auto" else spending.day_cost
    if cap and (amount := _prompt_for_amount(gettext(t"The most to spend in a day, in {currency}"), cap)) != cap:
        change_settings(runtime.home, {"spending.day_cost": round_amount(amount)})
    if cap and (warning := await describe_unpriced_model(runtime, settings.model)):
        echo(translate_text(warning))


def _prompt_for_amount(question: str, default: float | None) -> float:
    default_text = str(round_amount(default)) if default else ""

    def parse_answer(text: str) -> float:
        if amount := default if text == default_text else parse_amount(text):
            return amount
        raise UsageError(t"The amount must be above zero.")

    return _prompt_until_valid(question, default_text, parse_answer)


def _prompt_until_valid[T](question: str, default: str, parse: Callable[[str], T]) -> T:
    while True:
        try:
            return parse(prompt_for_text(question, default))
        except UsageError as error:
            echo(translate_text(error), err=True)
