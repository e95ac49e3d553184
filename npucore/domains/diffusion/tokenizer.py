"""Read CLIP's tokenizer, from either of the forms in which `transformers` saves one."""

from pathlib import Path

from npucore.contracts.errors import InputError
from npucore.host.files import read_text
from npucore.importers.foreign_json import Foreign, read_optional_json

_START, _END = "<|startoftext|>", "<|endoftext|>"
_WORDS = (
    r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d"
    r"|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
)
_MOST_BYTES = 64 << 20


class _Token(Foreign):
    content: str


class _Config(Foreign):
    pad_token: str | _Token | None = None


def clip_tokenizer(folder: Path) -> str:
    """Return the tokenizer as the JSON of the `tokenizers` library, with its token for padding."""
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

    files = "tokenizer_config.json", "special_tokens_map.json"
    stated = (read_optional_json(folder / name, _Config).pad_token for name in files)
    padding = next(filter(None, stated), _END)
    pad = padding if isinstance(padding, str) else padding.content
    try:
        if (folder / "tokenizer.json").exists():
            tokenizer = Tokenizer.from_str(
                read_text(folder / "tokenizer.json", max_bytes=_MOST_BYTES)
            )
        else:
            vocabulary, merges = (str(folder / name) for name in ("vocab.json", "merges.txt"))
            pairs = models.BPE.from_file(
                vocabulary, merges, end_of_word_suffix="</w>", unk_token=_END
            )
            tokenizer = Tokenizer(pairs)
            spaces = normalizers.Replace(Regex(r"\s+"), " ")
            tokenizer.normalizer = normalizers.Sequence(
                [normalizers.NFC(), spaces, normalizers.Lowercase()]
            )
            words = pre_tokenizers.Split(Regex(_WORDS), "removed", invert=True)
            as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
            marks = [(token, tokenizer.token_to_id(token)) for token in (_START, _END)]
            tokenizer.post_processor = processors.TemplateProcessing(
                f"{_START} $A {_END}", None, marks
            )
        tokenizer.add_special_tokens([_START, _END, pad])
        tokenizer.enable_padding(pad_id=tokenizer.token_to_id(pad), pad_token=pad)
    except Exception as error:  # The library raises nothing more specific.
        raise InputError(
            f"{folder}: has no CLIP tokenizer ({error}). It needs tokenizer.json, or vocab.json "
            "and merges.txt."
        ) from error
    return str(tokenizer.to_str())
