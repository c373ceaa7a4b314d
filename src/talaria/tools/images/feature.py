"""Registers the image tools, and lets a vision model describe images for a main model without vision."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, override

from talaria.config.settings import Settings
from talaria.core.model import Model
from talaria.core.tools import Tool
from talaria.runtime.feature import Feature, Toolset, get_tool
from talaria.runtime.scope import Scope
from talaria.tools.images.advice import get_vision_advice

if TYPE_CHECKING:
    from talaria.core.turn import TurnLog

_GENERATION_PATTERN = r"image|picture|photo|\bdraw|illustrat|dall|картин|изображ|фото|рису|图|画|照片"
_OTHER_TOOL_PATTERN = r"screenshot|browser|docker|скриншот|截图"  # a hint would replace the search for these tools
_VISION_PATTERN = r"(?<![a-z])vision|describe.(image|picture|photo)|зрени|视觉"
_GENERATION_HINT = (
    "No image model is set up. To generate or edit pictures, change_settings sets images.provider to openai, "
    'openrouter or gemini, and the owner saves its key with /secret. read_manual(page="images") has the steps. '
    "read_file opens an existing picture; a chart or diagram can be drawn with code."
)


class ImagesFeature(Feature):
    _availability: tuple[Settings, bool] | None = None  # cached, because each step asks several times

    @override
    def toolsets(self) -> Iterable[Toolset]:
        yield Toolset("images", "draw, edit", ("generate_image",), _load_tool, when=lambda _: self._can_generate())
        yield Toolset(
            "vision",
            "ask about a picture",
            ("ask_about_image",),
            _load_tool,
            when=lambda _: self.runtime.settings.auxiliary.vision is not None,
        )

    def _can_generate(self) -> bool:
        settings = self.runtime.settings
        if self._availability is None or self._availability[0] is not settings:
            from talaria.models.images.selection import select_image_model

            self._availability = settings, select_image_model(settings, self.runtime.secrets) is not None
        return self._availability[1]

    @override
    def get_setup_hint(self, keywords: str) -> str:
        settings = self.runtime.settings
        if re.search(_OTHER_TOOL_PATTERN, keywords):
            return ""
        if re.search(_VISION_PATTERN, keywords) and not settings.auxiliary.vision:
            return f"read_file shows a picture to a model with vision. If you have none, {get_vision_advice(settings)}"
        if self._can_generate() or not re.search(_GENERATION_PATTERN, keywords):
            return ""
        if settings.terminal.confined:
            return "No image model is set up. Only the operator can add one. read_file opens an existing picture."
        return _GENERATION_HINT

    @override
    def wrap_model(self, scope: Scope, log: TurnLog, model: Model) -> Model:
        from talaria.tools.images.describing_model import ImageDescribingModel

        return ImageDescribingModel(model, scope, log)


def _load_tool(name: str) -> Tool:
    from talaria.tools.images import tools

    return get_tool(tools, name)
