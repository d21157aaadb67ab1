"""An encoder's tokenizer, as the JSON that the `tokenizers` library reads."""

import tokenizers

from rnncore_jax.errors import InputError
from rnncore_jax.text.hub import Repository

_BERT_MARKS = {
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "pad_token": "[PAD]",
    "mask_token": "[MASK]",
}
_MPNET_MARKS = {
    "unk_token": "[UNK]",
    "cls_token": "<s>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "mask_token": "<mask>",
}
_WORD_PIECE_MARKS = {"bert": _BERT_MARKS, "distilbert": _BERT_MARKS, "mpnet": _MPNET_MARKS}


def read_tokenizer(repository: Repository) -> str:
    if path := repository.find("tokenizer.json"):
        return path.read_text("utf-8", "replace")
    if (vocabulary := repository.find("vocab.txt")) is None:
        raise InputError(f"{repository.name}: the model has no tokenizer.json or vocab.txt")
    settings = repository.settings("special_tokens_map.json") | repository.settings("tokenizer_config.json")
    kind = str(settings.get("tokenizer_class") or repository.settings("config.json")["model_type"])
    usual_marks = _WORD_PIECE_MARKS.get(kind.removesuffix("Fast").removesuffix("Tokenizer").lower())
    if usual_marks is None:
        raise InputError(f"{repository.name}: its vocab.txt is for a {kind}, which needs a tokenizer.json")
    lines = vocabulary.read_text("utf-8").removesuffix("\n").split("\n")
    tokenizer = tokenizers.BertWordPieceTokenizer(
        {piece: index for index, piece in enumerate(lines)},
        lowercase=settings.get("do_lower_case", True),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        **{name: _text_of(settings.get(name) or usual) for name, usual in usual_marks.items()},
    )
    return tokenizer.to_str()


def _text_of(mark: object) -> object:
    return mark["content"] if isinstance(mark, dict) else mark
