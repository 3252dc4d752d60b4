"""The words that a model reads for an anchor, a context and a target."""

import re

from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.parts import ModelPart

# Phrases reach a template in lower case, so none of them can hold these.
MASK, SEPARATOR = "[MASK]", "[SEP]"
PLAIN = "plain"
_FIELD = re.compile(r"\{(\w*)\}")


class Template(ModelPart):
    """Leaves each phrase as it is. A subclass rewrites any of the three.

    `context` is in words, and empty if the pair has none. In the result, `[MASK]` and `[SEP]`
    stand for the backbone's own tokens.
    """

    setting = "template"

    def anchor(self, anchor: str, context: str) -> str:
        return anchor

    def context(self, anchor: str, context: str) -> str:
        return context

    def target(self, target: str) -> str:
        return target


class TextTemplate(Template):
    """Such as `{anchor} [SEP] in the field of {context} [SEP] {target}`."""

    def __init__(self, text: str) -> None:
        sections = [section.strip() for section in text.split(SEPARATOR)]
        self.of_target = sections.pop() if "{target}" in sections[-1] else "{target}"
        self.of_anchor = sections[0] if sections else ""
        self.of_context = f" {SEPARATOR} ".join(sections[1:])
        before_target = set(_FIELD.findall(self.of_anchor + self.of_context))
        if (
            "{anchor}" not in self.of_anchor
            or not before_target <= {"anchor", "context"}
            or set(_FIELD.findall(self.of_target)) != {"target"}
        ):
            raise PhraseMatchError(
                f"the template {quoted(text)} does not have a sequence's order.",
                "All targets follow one anchor and context, so write it as "
                "'{anchor} [SEP] {context} [SEP] {target}', with your words around each.",
            )

    def anchor(self, anchor: str, context: str) -> str:
        return _filled(self.of_anchor, anchor=anchor, context=context)

    def context(self, anchor: str, context: str) -> str:
        if "{context}" in self.of_context and not context:
            return ""
        return _filled(self.of_context, anchor=anchor, context=context)

    def target(self, target: str) -> str:
        return _filled(self.of_target, target=target)


def _filled(text: str, **phrases: str) -> str:
    """Not `str.format`, whose fields can reach into objects: the text may be a stored model's."""
    return _FIELD.sub(lambda field: phrases[field[1]], text)
