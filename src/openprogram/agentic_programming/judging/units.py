"""The things in a text that Python can count, and the names that they go by."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

HAN = "\u3400-\u9fff"
_URL = re.compile(r"(?:https?://|www\.)[!-~]+")
_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,64}(?:\.[\w-]{1,64})+", re.ASCII)
_BULLET = re.compile(r"^[ \t]*(?:[-*+][ \t]|[•·]|\d+[.)][ \t]|\d+[、）])", re.MULTILINE)
_PATH = re.compile(
    r"(?:[\w~./\\-]{0,255}?\w(?:\.[A-Za-z][A-Za-z0-9]{0,9})+|(?:[\w.-]{1,64}/){0,16}(?:\.[a-z]{3,}|[A-Z][a-z]+file))"
    r"(?![A-Za-z0-9_/(])"
)
_NOT_A_PATH = re.compile(r"(?:\w\.){1,3}[a-z]|.*\.(?:com|org|net|edu|gov)|.*\.[A-Z][a-z]+")
_ABBREVIATION = r"(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bMrs)(?<!\bvs)(?<!\bal)(?<!\be\.g)(?<!\bi\.e)(?<!^\d)"
_SENTENCE = re.compile(rf".+?(?:{_ABBREVIATION}[.!?][\"'”’)*]{{0,3}}(?=\s|$)|[。！？]+[”’）]?|$)", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """`names` is a pattern for what a condition may call it. Most texts have some of a `common` one."""

    name: str
    names: str
    count: Callable[[str], int]
    common: bool = False

    def is_named_in(self, condition: str) -> bool:
        return bool(re.search(rf"(?<![a-z])(?:{self.names})s?(?![a-z])", condition, re.IGNORECASE))


def paths(text: str) -> list[str]:
    """The different file names in a text."""
    words = re.findall(r"[\w~./\\-]+\(?", _EMAIL.sub(" ", _URL.sub(" ", text)))
    found = (
        path for word in words if len(word) < 1000 and ("." in word or "file" in word) for path in _PATH.findall(word)
    )
    return list(dict.fromkeys(path for path in found if path[-2:] in (".c", ".h") or not _NOT_A_PATH.fullmatch(path)))


def lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip()]


def sentences(text: str) -> list[str]:
    return [found.strip() for found in _SENTENCE.findall(text) if re.search(r"\w", found)]


def paragraphs(text: str) -> list[str]:
    return [block for block in re.split(r"\n[ \t\r]*\n", text) if re.search(r"\w", block)]


def _words(text: str) -> int:
    """Chinese has no spaces, so each of its characters counts, as in a word processor."""
    return sum(any(map(str.isalnum, word)) for word in re.findall(rf"[{HAN}]|[^\s{HAN}]+", text))


def _items(text: str) -> int:
    """A JSON array's elements, or else a list's bullets, or else the lines."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    return len(value) if isinstance(value, list) else len(_BULLET.findall(text)) or len(lines(text))


def _matches(pattern: str | re.Pattern[str]) -> Callable[[str], int]:
    return lambda text: len(re.findall(pattern, text))


_UNITS = (
    Unit("words", "word|单词|词语|词|字", _words, common=True),
    Unit("characters", "character|char|length|len|字符|长度|字", lambda text: len(text.strip()), common=True),
    Unit("letters", "letter|字母", lambda text: sum(map(str.isalpha, text)), common=True),
    Unit("Chinese characters", "chinese character|汉字", _matches(f"[{HAN}]")),
    Unit("lines", "line|行", lambda text: len(lines(text)), common=True),
    Unit("sentences", "sentence|句子|句话|句", lambda text: len(sentences(text)), common=True),
    Unit("paragraphs", "paragraph|段落|段", lambda text: len(paragraphs(text)), common=True),
    Unit("files", "file|file ?name|path|file path|文件|文件名|路径", lambda text: len(paths(text)), common=True),
    Unit("items", "item|list item|entry|entrie|element|条目|项", _items, common=True),
    Unit("bullets", "bullet|bullet point|bulleted item|numbered item|要点|项目符号|列表项", _matches(_BULLET)),
    Unit("headings", "heading|标题", _matches(r"(?m)^#{1,6} ")),
    Unit("code blocks", "code block|代码块", lambda text: text.count("```") // 2),
    Unit("links", "link|url|hyperlink|web address|链接|网址", _matches(_URL)),
    Unit("email addresses", "e-?mail address(?:e)?|邮箱|邮箱地址|邮件地址", _matches(_EMAIL)),
    Unit("numbers", "number|数字", _matches(r"\d+(?:[.,]\d+)*")),
    Unit("digits", "digit|numeral|数字|阿拉伯数字", _matches(r"\d")),
    Unit("capital letters", "capital letter|upper-? ?case letter|大写字母", lambda text: sum(map(str.isupper, text))),
    Unit("lowercase letters", "lower-? ?case letter|小写字母", lambda text: sum(map(str.islower, text))),
    Unit("emoji", "emoji|表情符号", _matches("[\U0001f300-\U0001faff\u2600-\u27bf]")),
    Unit("hashtags", "hashtag|话题标签", _matches(r"(?<![\w#])#[^\W\d]")),
    Unit("commas", "comma|逗号", _matches("[,，]")),
    Unit("periods", "period|full stop|句号", _matches("[.。]")),
    Unit("question marks", "question mark|问号", _matches("[?？]")),
    Unit("exclamation marks", "exclamation(?: mark| point)?|感叹号|叹号", _matches("[!！]")),
    Unit("colons", "colon|冒号", _matches("[:：]")),
    Unit("semicolons", "semi-?colon|分号", _matches("[;；]")),
    Unit("quotation marks", "quotation mark|quote mark|double quote|引号", _matches('["“”]')),
    Unit("parentheses", "parenthes[ei]|括号", _matches("[()（）]")),
)
UNITS = {unit.name: unit for unit in _UNITS}
PARTS: dict[str, Callable[[str], list[str]]] = {
    "line": lines,
    "sentence": sentences,
    "paragraph": paragraphs,
    "word": lambda text: re.findall(r"\w+", text),
}


def unit_called(name: str) -> Unit | None:
    known = (unit for unit in _UNITS if re.fullmatch(rf"(?:{unit.names})(?:s|数量?)?(?: count)?", name, re.IGNORECASE))
    return UNITS.get(name) or next(known, None)
