"""The requests for which a catalog skill is suggested. Matching reads no skill file, so it can run on every message."""

import re
from collections.abc import Iterator
from functools import cache

_MAX_MESSAGE_CHARS = 600
_FIRST_CJK_CHARACTER = "\u2e80"
_WORD_PATTERN = r"[a-z][a-z0-9]*|[а-яё]+|[^\x00-\u2e7f]+"
_MAIL = "mail|email|inbox|почт|письм|писем|входящи|邮件|邮箱|收件箱"
_MEETING = "meeting|a_call$|встреч|созвон|совещани|会议|开会|通话"
_CREATE = (
    "make$|create$|prepare$|write$|build$|edit$|fill$|сделай|созда|подготов|составь|оформи|заполни|做|生成|制作|写"
)
_DRAW = f"draw$|plot$|нарисуй|построй|画|绘制|{_CREATE}"
_WATCH = (
    "watch$|monitor$|track$|follow$|subscribe$|alert_me|notify_me|tell_me_when|tell_me_if|let_me_know"
    "|следи|отслежива|подпиши|сообщи$|监控|关注|订阅|盯|通知我|提醒我"
)
_SERVER = "server$|vps$|сервер|服务器"

# A trigger matches a sentence that has one alternative from each of its space-separated groups. An alternative matches
# the start of a word, or the whole word if it ends in `$`. `_` stands for a space.
TRIGGERS: dict[str, tuple[str, ...]] = {
    "arxiv-search": ("arxiv",),
    "charts": (f"{_DRAW} chart$|charts$|histogram|гистограмм|график_по$|图表|柱状图|折线图|饼图", "построй график"),
    "daily-briefing": ("briefing|morning_brief|брифинг|早报|每日简报", "утр|ежедневн сводк", "早上|今天 简报"),
    "database-queries": (
        "postgres|mysql|sqlite|базе_данных|数据库 query_the|how_many|count$|сколько|посчитай|запрос_к|多少|查询|统计",
    ),
    "deep-research": ("deep_research|research_in_depth|исследуй$|调研|深入研究", "research$ sources|citations|report$"),
    "dependency-upgrades": ("upgrade$|update$|bump$|обнови$|升级|更新 dependencies|зависимости|依赖",),
    "diagrams": (f"{_DRAW} diagram|flowchart|блок_схем|схему_архитектур|流程图|架构图",),
    "excel-workbooks": (f"{_CREATE} excel$|xlsx|эксел",),
    "feed-monitoring": (f"{_WATCH} rss$|feed$|feeds$|blog|лент|блог|博客",),
    "file-translation": (
        "translate$|localize$|переведи|локализуй|翻译 file$|files$|readme|json$|md$|po$|yaml$|docx|pptx|файл|文件",
    ),
    "github-ci-failures": ("ci$|github_actions fail|red$|broke|упал|пада|красн|失败|挂了",),
    "github-issues": ("github|гитхаб issue|ишью|тикет|工单",),
    "google-workspace": (
        "google_drive|google_doc|google_sheet|google_calendar|google_task|google_workspace",
        "google|гугл|谷歌 диск|таблиц|календар|云端硬盘|表格|日历|文档",
    ),
    "home-assistant": (
        "home_assistant|smart_home|умный_дом|умном_доме|智能家居|开灯|关灯",
        "turn$|switch_on$|switch_off$|dim$ lights$|lamp|heating$|kitchen_light|bedroom_light|room_light",
        "включи|выключи|打开|关掉|关闭 свет$|ламп|отоплени|кондиционер|灯|空调",
    ),
    "linear": ("linear$ issue|ticket|cycle|задач|тикет|工单|任务",),
    "listing-monitoring": (f"{_WATCH} price|cheaper|listings|in_stock|цен|подешеве|объявлени|价格|降价|房源|到货",),
    "mail-follow-up": (
        f"{_MAIL} unanswered|t_replied|not_replied|follow_up|не_ответил|без_ответа|неотвеченн|未回复|没回复",
    ),
    "mail-receipts": (f"{_MAIL} receipts|expenses|чеки$|чеков$|чекам$|квитанци|расход|发票|收据|报销",),
    "mail-triage": (
        "triage$|sort$|clean_up$|go_through$|разбери|рассортируй|整理 inbox$|my_mail$|email|почту|входящие|收件箱|邮箱",
    ),
    "media-conversion": ("compress$|trim$|convert$|сожми|обрежь|конвертируй|压缩|剪 video|mp4$|mov$|видео|视频",),
    "meeting-preparation": (f"{_MEETING} prepare_me|prepare_for|prep$|brief_me|подготовь_меня|подготовиться|准备",),
    "meeting-scheduling": (f"{_MEETING} schedule_a|book$|find_a_time|назначь|найди_время|подбери_время|安排|约",),
    "notion": ("in_notion$|to_notion$|my_notion$|from_notion$|ноушен|ноушн", "notion$ page|database|баз|страниц|页|库"),
    "ocr": ("ocr$", "распознай|识别 скан|текст|扫描|文字", "scan searchable"),
    "office-conversion": ("convert$|конвертируй|сохрани|转成|转换 docx|pptx|xlsx|odt$|word$|ворд pdf$",),
    "pdf-operations": (
        "pdf merge$|split$|rotate$|compress$|watermark|объедини|склей|раздели|сожми|合并|拆分|压缩|水印",
    ),
    "powerpoint-slides": (f"{_CREATE} ppt|powerpoint|slides$|presentation$|презентаци|幻灯片|演示文稿",),
    "release-notes": (f"{_CREATE}|напиши release_notes|заметки_к_релизу|список_изменений|发布说明|更新日志",),
    "server-health": (f"{_SERVER} health$|disk_space|is_slow$|тормозит|нагрузк|健康|很慢|磁盘|负载",),
    "subtitles": ("subtitles|srt$|vtt$|субтитр|字幕",),
    "system-updates": (
        f"{_SERVER} security_updates|system_updates|обнови_систему|обновления_системы|обнови_пакеты|系统更新|安全更新",
    ),
    "tls-certificates": ("certificate|сертификат|证书 ssl$|tls$|https$|expire|истека|过期",),
    "word-documents": (f"{_CREATE} docx|word_document|in_word$|в_word$|документ_word|ворд|word_文档",),
}


def find_triggered_skills(text: str) -> Iterator[str]:
    """Yield the name of each skill that has a trigger for a sentence at the start of `text`."""
    sentences = [
        f" {' '.join(re.findall(_WORD_PATTERN, sentence))} "
        for sentence in re.split(r"[.!?]\s|[\n。！？]", text[:_MAX_MESSAGE_CHARS].lower())
    ]
    all_words = "".join(sentences)
    for name, triggers in TRIGGERS.items():
        candidates = (trigger for trigger in triggers if _matches_trigger(all_words, trigger))
        if any(_matches_trigger(sentence, trigger) for trigger in candidates for sentence in sentences):
            yield name


def _matches_trigger(sentence: str, trigger: str) -> bool:
    return all(any(map(sentence.__contains__, group)) for group in _parse_trigger(trigger))


@cache
def _parse_trigger(trigger: str) -> list[list[str]]:
    """Return the substrings that each group of `trigger` looks for in a sentence."""
    return [
        [
            alternative if alternative[0] >= _FIRST_CJK_CHARACTER else f" {alternative}"
            for alternative in group.replace("_", " ").replace("$", " ").split("|")
        ]
        for group in trigger.split()
    ]
