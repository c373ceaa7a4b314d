"""`talaria setup`: the model, then the language, the time zone, the currency, messengers and the service."""

import signal
import sys

import click

from talaria.cli.common import echo, with_runtime
from talaria.cli.setup.currency_step import set_up_currency
from talaria.cli.setup.model_step import set_up_model
from talaria.cli.setup.regional_steps import set_up_language, set_up_timezone
from talaria.cli.setup.service_step import set_up_service
from talaria.cli.setup.telegram_step import pair_owner, set_up_telegram
from talaria.config.sections.models import ModelSettings
from talaria.core.i18n import get_language, gettext
from talaria.runtime.runtime import Runtime

_STEPS = ("model", "language", "timezone", "currency", "telegram", "wechat", "service")


@click.command("setup")
@click.argument("step", type=click.Choice(_STEPS, case_sensitive=False), required=False, metavar="[STEP]")
@click.option("--provider", metavar="NAME", help="Use this provider and ask nothing. Its key comes from its variable.")
@click.option("--model", "name", metavar="NAME", default="", help="The model.")
@click.option("--base-url", metavar="URL", default="", help="The endpoint, in place of the provider's own.")
@click.option("--context-length", type=click.IntRange(1024), metavar="N", help="The window in tokens.")
@click.option("--key-stdin", is_flag=True, help="With --provider: read the API key from standard input.")
def command(
    step: str | None, provider: str | None, name: str, base_url: str, context_length: int | None, key_stdin: bool
) -> None:
    """Choose a model and check that it answers; then set the language, time zone, currency, Telegram and service.

    STEP runs only one of model, language, timezone, currency, telegram, wechat and service.
    """
    if key_stdin and not provider:
        raise click.UsageError(gettext(t"--key-stdin needs --provider."))
    if step not in (None, "model") and (provider or name or base_url or context_length):
        raise click.UsageError(gettext(t"These options apply only to the step `model`."))
    key = sys.stdin.read().strip().lstrip("\ufeff") if key_stdin else ""
    steps = (step or "model",) if step or provider else _STEPS
    run_wizard(steps, ModelSettings(provider or "auto", name, base_url, key, context_length=context_length))


@with_runtime
async def run_wizard(runtime: Runtime, steps: tuple[str, ...], initial: ModelSettings) -> None:
    """Run `steps`. Each saves its own result, so an interruption loses only the step in progress."""
    # asyncio's handler would defer Ctrl-C until the prompt is answered.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "model" in steps:
        await set_up_model(runtime, initial)
    try:
        await _run_optional_steps(runtime, steps)
    except click.Abort as error:
        if "model" not in steps or not isinstance(error.__context__, EOFError):
            raise
        echo(gettext(t"\nThe input ended, so the other steps were skipped. `talaria setup STEP` runs one."))
    if "model" in steps:
        echo(gettext(t"Run `talaria` to chat."))


async def _run_optional_steps(runtime: Runtime, steps: tuple[str, ...]) -> None:
    for name, run_step in (("language", set_up_language), ("timezone", set_up_timezone)):
        if name in steps:
            echo("")
            run_step(runtime)
    if "currency" in steps:
        echo("")
        await set_up_currency(runtime)
    bot_username = None
    if "telegram" in steps:
        echo("")
        bot_username = await set_up_telegram(runtime)
    has_bot = bool(bot_username)
    if steps == ("wechat",) or ("wechat" in steps and get_language() == "zh"):
        from talaria.cli.setup.wechat_step import set_up_wechat

        echo("")
        has_bot |= await set_up_wechat(runtime, is_optional=len(steps) > 1)
    if "service" in steps or has_bot:
        set_up_service(runtime, is_recommended=has_bot or steps == ("service",))
    if bot_username:
        await pair_owner(runtime, bot_username)
