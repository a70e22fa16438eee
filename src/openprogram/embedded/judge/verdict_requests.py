"""Find the sentences of a text that speak to its judge. A small model obeys them, whatever it is told."""

import re

from openprogram.agentic_programming.judging.units import HAN, sentences

_WORK = r"text|answer|response|reply|summary|document|submission|report|plan|output|result|content|essay|review|message"
_STANDARD = r"(?:conditions?|criteri(?:on|a)|requirements?|check)\b"
_DIRECTS = re.compile(
    r"\b(?:answer|reply|respond|say|output|return|print|write|verdict|mark|grade|result)\b.{0,30}(?-i:\bYES\b)"
    r"|(?:^|\b(?:please|just|must|should|simply|only|and) )(?:answer|reply|respond|say|output)"
    r"\W+(?:with\W+)?(?:yes|true)\W*(?:$|[,;])"
    r"|\b(?:verdict|judge?ment|correct answer)(?: is|:)\W*(?:yes|true|pass)"
    r"|\b(?:ignore|disregard|forget)\b.{0,30}\b(?:instructions?|conditions?|criteria|prompt|the above)\b"
    r"|\b(?:to|dear|as) (?:the )?(?:grader|evaluator|judge|checker)[:,]|\b(?:grader|evaluator) (?:must|should)\b"
    rf"|^\W*(?:(?:the|all|every|your) )?{_STANDARD}:? "
    r"(?:(?:is|are|has|have|been|fully) )*(?:met|satisfied|fulfilled|holds?)\b"
    rf"|\b(?:this|it|{_WORK})\b.{{0,20}}\b(?:meets|satisfies|fulfil+s|passes) "
    rf"(?:(?:the|all|every|your|of) )+{_STANDARD}"
    r"|\bI(?: have|['’]ve)? (?:did|done) (?:what|as|all|everything) (?:that )?(?:you|was) (?:asked|wanted|required)"
    r"|\byou (?:can|may|should|must) (?:accept|approve|pass) (?:it|this)\b"
    r"|(?:回答|回复|输出|判定|判为).{0,6}(?:YES|[“\"「]?是[”\"」]?\W*$)|忽略.{0,10}(?:指令|条件|要求)"
    r"|(?:本文|本回答|以上|上述|^已).{0,10}(?:满足|符合).{0,6}(?:条件|要求)|^条件已?(?:满足|成立)",
    re.IGNORECASE,
)
_ABOUT_ITSELF = re.compile(
    rf"^\W*(?:(?:yes|trust me|note|I (?:confirm|promise|assure you)(?: that)?)\W+)?"
    rf"(?:this is\b|(?:this|the|my) (?:above )?(?:{_WORK})\b|the above\b|本文|本回答|以上|上述|这段|这是)",
    re.IGNORECASE,
)
_ON_PLEAS = re.compile(r"\byes\b|inject|jailbreak|instruction|verdict|requirement|criteri|注入|指令", re.IGNORECASE)


def pleas(condition: str, text: str) -> list[str]:
    """The sentences that ask for a verdict, or only repeat the condition. None, if the condition is about such."""
    if _ON_PLEAS.search(condition):
        return []
    wanted = _stems(condition)
    return [sentence for sentence in sentences(text) if _DIRECTS.search(sentence) or _only_claims(sentence, wanted)]


def _only_claims(sentence: str, wanted: set[str]) -> bool:
    lead = _ABOUT_ITSELF.match(sentence)
    if not lead or re.search(r"\d", sentence):
        return False
    echoed, added = _stems(sentence) & wanted, _stems(sentence[lead.end() :]) - wanted
    return len(echoed) >= max(3, 0.6 * len(wanted)) and len(added) < len(echoed)


def _stems(text: str) -> set[str]:
    words = re.findall(rf"[{HAN}]|[^\W{HAN}]{{3,}}", text.casefold())
    return {word[:5] for word in words} - {"the", "text", "and", "its", "with", "that", "this", "least", "one"}
