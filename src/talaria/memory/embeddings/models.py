"""The built-in embedding models, and the language detection that selects between them."""

import re
from collections.abc import Collection

from msgspec import Struct, structs

from talaria.config.sections.memory import EmbeddingSettings

_ALPHABETIC_CHAR = re.compile(r"[^\W\d_]")
_NON_ENGLISH_CHAR = re.compile(r"[^\W\d_A-Za-z]")
_MIN_NON_ENGLISH_CHAR_RATIO = 0.01  # French, German and Spanish texts have about 2%
_MAX_NON_ENGLISH_TEXT_RATIO = 0.1
# Texts with no topic, English first. Stored vectors depend on them, so a change requires `talaria memory reindex`.
_NEUTRAL_TEXTS = (
    "Okay, thanks.|That sounds good to me!|What was it again?|Can you do this for me?|I did it yesterday."
    "|We have a new one now.|Here is the result.|how does it work|some things"
    "|It is not there any more, so I will try later.|Tell me about my stuff|They were there for a while",
    "Хорошо, спасибо.|Звучит отлично!|Что это было?|Можешь это сделать?|Я сделал это вчера.|У нас теперь новый."
    "|Вот результат.|как это работает|разные вещи|Этого там больше нет, попробую позже.|Расскажи про мои дела"
    "|Они пробыли там какое-то время",
    "好的，谢谢。|听起来不错！|那是什么来着？|你能帮我做这个吗？|我昨天做了。|我们现在有一个新的。|结果如下。"
    "|这个怎么用|一些东西|那里已经没有了，稍后再试。|说说我的事情|他们在那里待了一阵",
)


class EmbeddingModel(Struct, frozen=True):
    name: str
    query_prefix: str = ""
    passage_prefix: str = ""
    min_similarity: float = 0.5  # cosine similarity at which a hit is relevant without a keyword match
    english_only: bool = False
    is_local: bool = True

    @property
    def key(self) -> str:
        """Identifies the vector space. Stored vectors are valid only for the same key."""
        local_suffix = f"{self.query_prefix}local" if self.is_local else ""
        return f"{self.name} {self.passage_prefix}{local_suffix}"

    @property
    def neutral_texts(self) -> list[list[str]]:
        """For each language and prefix, texts whose mean vector is the component that all texts share."""
        languages = _NEUTRAL_TEXTS[: 1 if self.english_only else None]
        prefixes = {self.query_prefix, self.passage_prefix}
        return [[prefix + text for text in texts.split("|")] for texts in languages for prefix in sorted(prefixes)]

    def get_prefix(self, is_query: bool) -> str:
        return self.query_prefix if is_query else self.passage_prefix

    def apply_settings(self, settings: EmbeddingSettings) -> EmbeddingModel:
        return structs.replace(
            self,
            query_prefix=settings.query_prefix or self.query_prefix,
            passage_prefix=settings.passage_prefix or self.passage_prefix,
            min_similarity=self.min_similarity if settings.min_similarity is None else settings.min_similarity,
        )


# benchmarks/meaning.py measures the true and false recalls at these thresholds.
ENGLISH_MODEL = EmbeddingModel("intfloat/e5-small-v2", "query: ", "passage: ", min_similarity=0.42, english_only=True)
MULTILINGUAL_MODEL = EmbeddingModel("ibm-granite/granite-embedding-97m-multilingual-r2", min_similarity=0.46)


def get_configured_model(settings: EmbeddingSettings) -> EmbeddingModel:
    if settings.provider != "local":
        return EmbeddingModel(settings.model, is_local=False)
    return next(
        (model for model in (ENGLISH_MODEL, MULTILINGUAL_MODEL) if model.name == settings.model),
        EmbeddingModel(settings.model),
    )


def compute_non_english_ratio(text: str) -> float:
    """Return the fraction of the letters in `text` that are not in the English alphabet."""
    return 0 if text.isascii() else len(_NON_ENGLISH_CHAR.findall(text)) / (len(_ALPHABETIC_CHAR.findall(text)) or 1)


def are_english(texts: Collection[str]) -> bool:
    non_english_count = sum(compute_non_english_ratio(text) >= _MIN_NON_ENGLISH_CHAR_RATIO for text in texts)
    return non_english_count <= _MAX_NON_ENGLISH_TEXT_RATIO * len(texts)
