"""BLEU and ROUGE, which count the words that a reply shares with the ground truth. Both block.

Left to itself, sacrebleu takes a Chinese sentence for one word, and rouge-score drops every letter
outside ASCII. So the text is split here.
"""

import unicodedata
from types import SimpleNamespace

import regex  # type: ignore[import-untyped]

from holodeck.evaluation.grading import GraderResult

_UNSPACED = regex.compile(
    r"(?=[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])\X"
)


def bleu(reply: str, truth: str) -> GraderResult:
    from sacrebleu.metrics.bleu import BLEU

    found = BLEU(effective_order=True).sentence_score(_spaced(reply), [_spaced(truth)])
    return GraderResult(min(found.score / 100, 1.0))


def rouge(reply: str, truth: str) -> GraderResult:
    from rouge_score.rouge_scorer import RougeScorer  # type: ignore[import-untyped]

    words = SimpleNamespace(tokenize=lambda text: regex.findall(r"[^\W_]+", _spaced(text).lower()))
    found = RougeScorer(["rouge1", "rouge2", "rougeL"], tokenizer=words).score(truth, reply)
    scores = {name: float(score.fmeasure) for name, score in found.items()}
    return GraderResult(scores["rougeL"], details=scores)


def _spaced(text: str) -> str:
    """In a script that has no spaces, each character stands for a word."""
    return str(_UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", text)))
