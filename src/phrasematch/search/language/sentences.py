"""Splits a patent's text into sentences."""

import re

from phrasematch.data.text import LINE_END, tidy

# A text with no full stop is cut here, so that a cell of a chart stays readable.
SENTENCE_LETTERS = 600
# Patents join whole clauses with semicolons. `FIG. 2`, `e.g. LEDs` and `1. A pump` end nothing.
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Za-z]\.)(?<!\b(?i:fig|pat|ser|ref)\.)(?<!\b(?i:no|vs)\.)(?<!(?i:figs)\.)"
    r"(?<!^\d\.)(?<!^\d\d\.)(?<!\. \d\.)(?<!\. \d\d\.) (?=[A-Z0-9\"“(\[])|(?<=;) "
)
_PARAGRAPH_END = re.compile(r"\n\s*\n")


def split_sentences(text: str) -> list[str]:
    sentences = []
    for paragraph in _PARAGRAPH_END.split(LINE_END.sub("\n", text)):
        for sentence in _SENTENCE_END.split(tidy(paragraph)):
            while len(sentence) > SENTENCE_LETTERS:
                opening = sentence[:SENTENCE_LETTERS]
                cut = opening.rfind(", ", 100) + 1 or opening.rfind(" ") + 1 or len(opening)
                sentences.append(sentence[:cut].strip())
                sentence = sentence[cut:].strip()
            sentences.append(sentence)
    return [sentence for sentence in sentences if re.search(r"[^\W\d_]", sentence)]
