"""Creates a runtime with the default parts."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from talaria.app.features import BUILT_IN_FEATURES
from talaria.config.home import Home
from talaria.config.settings import Settings
from talaria.core.model import Model
from talaria.models.factory import ModelFactory
from talaria.policy.engine import Policy
from talaria.policy.saved_rules import SavedRuleStore
from talaria.runtime.crash_recovery import CrashLoopGuard
from talaria.runtime.delivery import Delivery
from talaria.runtime.feature import Feature
from talaria.runtime.runtime import Runtime, RuntimeParts

if TYPE_CHECKING:
    from talaria.sandbox.launcher import Launcher


def _create_models(runtime: Runtime, override: Model | None = None) -> ModelFactory:
    return ModelFactory(runtime.home, runtime.settings, runtime.secrets, runtime.db, override)


def _create_policy(runtime: Runtime) -> Policy:
    return Policy(runtime.home, runtime.settings, runtime.secrets, SavedRuleStore(runtime.db))


def _create_launcher(runtime: Runtime) -> Launcher:
    from talaria.tools.approvals.guarded_launcher import GuardedLauncher

    return GuardedLauncher(runtime)


DEFAULT_PARTS = RuntimeParts(
    built_in_features=BUILT_IN_FEATURES,
    create_models=_create_models,
    create_policy=_create_policy,
    create_launcher=_create_launcher,
    create_delivery=Delivery,
)


def create_runtime(
    home: Home,
    *,
    settings: Settings | None = None,
    model: Model | None = None,
    features: Iterable[Callable[[Runtime], Feature]] = (),
    crash_loop_guard: CrashLoopGuard | None = None,
) -> Runtime:
    """Open `home`. `model` replaces the main model of the settings, and `features` follow the built-in ones."""
    parts = replace(DEFAULT_PARTS, create_models=partial(_create_models, override=model))
    return Runtime(home, parts, settings=settings, features=features, crash_loop_guard=crash_loop_guard)
