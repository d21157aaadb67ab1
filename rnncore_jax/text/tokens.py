"""Tokens and sentences of raw text, with their offsets in code points."""

import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise

import regex
import sentencex

# One code point for one, so that offsets hold.
_PLAIN = str.maketrans("“”„‟«»‘’‚‛ʼ‐‑\u00a0", '""""""\'\'\'\'\'-- ')
_TREEBANK = {"``": '"', "''": '"', "`": "'", "-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]"}
_LETTER = r"[[\p{L}\p{N}\p{M}_\u00ad\u200c\u200d]--[\p{Han}\p{Hiragana}\p{Katakana}]]"
_CLITIC = rf"(?i:n't|'(?:s|m|d|ll|re|ve))(?!{_LETTER})"
_ABBREVIATIONS = "Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Inc|Ltd|Corp|Co|vs|etc|al|cf|ca|Fig|Vol|pp|Jan|Feb|Aug|Sept|Oct|Nov|Dec"
_TOKEN = rf"""
    (?:https?://|www\.)[^\s<>"]{{0,2000}}[^\s<>".,;:!?)\]']
  | [\w.+-]{{1,64}}@[\w-]{{1,64}}(?:\.[\w-]{{1,64}})+
  | (?:\p{{L}}\.){{2,}} | (?:{_ABBREVIATIONS}|\p{{Lu}})\.(?=\s+\S|[,;:)])
  | \d+(?:[.,:/]\d+)+
  | {_CLITIC}
  | (?i:can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b))
  | (?:(?!{_CLITIC})(?:{_LETTER}|(?<={_LETTER})[JOINERS](?={_LETTER})))+
  | \.{{2,}} | -{{2,}} | [!?]+ | `` | ''
  | (?=\S)\X
"""
_PATTERNS = {
    split: regex.compile(_TOKEN.replace("JOINERS", "'&" if split else r"'&\-"), regex.VERBOSE | regex.V1)
    for split in (False, True)
}
_LINE_BREAKS = regex.compile(r"\r\n|[\r\u2028\u0085]")
_PARAGRAPH_END = regex.compile(r"\n[^\S\n]*+\n|\u2029")
_BLOCK = 20_000  # Characters given to the sentence splitter at once, which keeps its time linear.


def normalize(word: str) -> str:
    """The spelling that models see: composed accents and straight quotes."""
    word = word if word.isascii() else unicodedata.normalize("NFC", _encodable(word)).translate(_PLAIN)
    return _TREEBANK.get(word, word)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()  # A lone surrogate becomes one question mark.


def tokenize(text: str, split_hyphens: bool = False) -> tuple[list[str], list[int]]:
    """Treebank-style tokens, and the offset at which each starts.

    >>> tokenize("We didn’t re-run it.")
    (['We', 'did', "n't", 're-run', 'it', '.'], [0, 3, 6, 10, 17, 19])
    """
    tokens, offsets = [], []
    for match in _PATTERNS[split_hyphens].finditer(text.translate(_PLAIN)):
        tokens.append(match[0])
        offsets.append(match.start())
    return tokens, offsets


def sentence_offsets(text: str) -> list[int]:
    """The offset of each sentence's first visible character. A blank line always ends a sentence.

    >>> sentence_offsets("Dr. Oak left.  It rained.")
    [0, 15]
    """
    plain = _LINE_BREAKS.sub(lambda match: "\n".rjust(len(match[0])), _encodable(text).translate(_PLAIN))
    offsets: list[int] = []
    for start, end in pairwise([0, *(match.end() for match in _PARAGRAPH_END.finditer(plain)), len(plain)]):
        continued = False  # Whether the block opens in the middle of a sentence.
        while start < end:
            block = plain[start : min(start + _BLOCK, end)].replace("\n", " ")
            found = [
                start + span["end_index"] - len(span["text"].lstrip())
                for span in sentencex.get_sentence_boundaries("en", block)
                if span["text"].strip()
            ]
            offsets += found[continued:]
            # The last sentence of a block may go on in the next, so it is read again.
            again = start + _BLOCK < end and len(found) > 1
            start, continued = found[-1] if again else start + _BLOCK, continued or bool(found)
    return sorted(set(offsets))


def split_sentences(text: str) -> list[str]:
    return [text[start:end].strip() for start, end in pairwise([*sentence_offsets(text), len(text)])]


def sentence_starts(text: str, offsets: Sequence[int]) -> list[int]:
    """The index of each sentence's first token, given the tokens' offsets."""
    starts = {0, *(bisect_left(offsets, offset) for offset in sentence_offsets(text))}
    return sorted(start for start in starts if start < len(offsets))


def spaced(tokens: Sequence[str]) -> tuple[str, list[int]]:
    """The tokens joined by spaces, and their offsets."""
    return " ".join(tokens), list(accumulate((len(token) + 1 for token in tokens), initial=0))[:-1]
