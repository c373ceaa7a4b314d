"""The word lists of the provenance check."""


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A name that ends with one of these is a link even without a scheme. So is any other two-letter suffix.
COMMON_TOP_LEVEL_DOMAINS = _parse_words("""
com org net edu gov mil biz info pro xyz top site online shop store app dev cloud tech club live link click page blog
news space website email icu vip win work fun art wiki world today zone host ninja onion example invalid рф рус
""")
# Two-letter suffixes that more often end a file name or an attribute in code.
FILE_EXTENSIONS = _parse_words("md py js ts rs go rb sh pl cs kt hs gz xz db so mk el id ps mo po tf in")

# Tokens of a URL or a request that say nothing about the owner.
GENERIC_REQUEST_WORDS = _parse_words("""
about accept api application article articles atom authorization bearer blob blog body changelog contact content data
doc docs documentation download en faq feed format guide health help htm html id index issues item items json key lang
latest limit list main master md message name news offset order p page per php posts pricing pull pulls q query raw
readme reference releases repos robots rss ru s search sitemap sort stable status tags text title token tree txt type
user users v1 v2 v3 v4 value wiki x xml zh
""")

# Words that a model adds when it turns a request into a fact or a reminder. They are compared by stem.
FRAMING_WORDS = """
user owner remember remind reminder note fact prefer preference like love use own want need name call named known
time today tomorrow daily weekly every day week morning evening short brief briefly tell current currently
пользователь владелец запомни помнить напомни напомнить напоминание пора предпочитает любит нравится использует
пользуется имеет хочет нужно надо зовут имя является сегодня завтра каждый день время кратко сообщи
用户 主人 记住 记得 提醒 喜欢 偏好 使用 拥有 名字 叫 该 请 要 需要 时间 到 今天 明天 每天 为 和 对
"""
NEGATION_PATTERN = r"(?i)\b(?:no|not|never|without|cannot|не|нет|никогда|без|нельзя)\b|n['’]t\b|[不没别无勿]"

# The words of a parameter's name that determine how its value is checked.
CREDENTIAL_WORDS = _parse_words("password passwd pwd passphrase passcode pin secret token otp credential key")
AMOUNT_WORDS = _parse_words("amount price total sum cost fee quantity qty balance budget salary")
PARTY_WORDS = _parse_words("""
to cc bcc recipient receiver addressee payee beneficiary destination participant attendee invitee guest member assignee
reviewer collaborator owner user username login contact customer email mail phone mobile account iban wallet card
channel chat room group team org organization repo repository bucket url uri link host domain endpoint webhook address
""")
MEASURE_WORDS = _parse_words("""
count limit max min page size length duration seconds minutes hours days nights weeks months offset index position
priority rating width height depth timeout
""")
IDENTIFIER_WORDS = _parse_words("id ids uid uuid guid number ref sha ts")
FREE_TEXT_WORDS = _parse_words("""
body content text message description subject title note notes comment summary caption details reason memo location
prompt query html markdown
""")
