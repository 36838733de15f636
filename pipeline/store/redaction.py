"""Removing paths and user names from names, settings and messages."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

REMOVED = "(removed)"
HOME_DIRECTORY_PATTERN = r"(?i)(?:^|[/\\])(?:home|users)[/\\]+([^/\\\x22]+)"  # group 1: user name
_PATH_KEYS = ("path", "weights", "class_folders")
_PROSE_KEYS = ("title", "notes")
_SECRET_KEY = re.compile(r"(?i)token|secret|password|(^|_)key$")
_FILE_EXTENSION = (
    r"\.(pth?|ckpt|safetensors|onnx|bin|pkl|h5|np[yz]|[ct]sv|jsonl?|toml|ya?ml|txt|py|zip|tar|gz"
    r"|parquet|jpe?g|png|webp|avif|gif|tiff?|bmp|hei[cf])\b"
)
_PATH_START = r"(?<![^\s=:'\"(])(?:~?/|\.\.?/|[A-Za-z]:[/\\]|\\\\)(?=[^\s/])"
_PATH_PATTERN = re.compile(rf"(?i){_PATH_START}|\\|/[^/]*/|{_FILE_EXTENSION}")
_PATH_IN_PROSE = re.compile(rf"{_PATH_START}[^\s'\")]*")
_SCHEME = re.compile(r"\w\w+:")


class Redactor:
    """Replaces each private name with a neutral one, consistently across all occurrences."""

    def __init__(self, names: Mapping[str, Iterable[str]], users: Iterable[str]) -> None:
        """`names` maps a type of entity, such as `source`, to its stored names."""
        self._user_pattern = _compile_word_pattern(users, re.IGNORECASE)
        self.renamed: dict[str, str] = {}
        used_names = {name for entity_names in names.values() for name in entity_names}
        for kind, entity_names in names.items():
            for name in entity_names:
                if name not in self.renamed and self._is_private(name):
                    scheme = match[0] if (match := _SCHEME.match(name)) else ""
                    candidates = (f"{scheme}{kind}-{n}" for n in range(1, len(used_names) + 2))
                    self.renamed[name] = next(new for new in candidates if new not in used_names)
                    used_names.add(self.renamed[name])
        self._name_pattern = _compile_word_pattern(self.renamed)

    def redact_text(self, text: str) -> str:
        """Redact a name, a model id or a sentence."""
        text = self._name_pattern.sub(lambda match: self.renamed[match[0]], text)
        return self._user_pattern.sub(REMOVED, _PATH_IN_PROSE.sub(REMOVED, text))

    def redact_settings(self, value: Any, key: str = "", in_args: bool = False) -> Any:
        """Redact a JSON value.

        A custom detector's `args` can hold anything, so only their single words are kept.
        """
        if isinstance(value, dict):
            children_in_args = in_args or key == "args"
            return {
                self._redact_key(k): self.redact_settings(v, k, children_in_args)
                for k, v in value.items()
            }
        if isinstance(value, list):
            return [self.redact_settings(item, key, in_args) for item in value]
        if not isinstance(value, str):
            return value
        if key in _PATH_KEYS or (
            in_args and (_SECRET_KEY.search(key) or re.search(r"[/@\s]", value))
        ):
            return REMOVED
        if value in self.renamed or (key in _PROSE_KEYS and not in_args):
            return self.redact_text(value)
        return REMOVED if _PATH_PATTERN.search(value) else self.redact_text(value)

    def _redact_key(self, key: str) -> str:
        return self.renamed.get(key, REMOVED if _PATH_PATTERN.search(key) else key)

    def _is_private(self, name: str) -> bool:
        return bool(_PATH_PATTERN.search(name) or self._user_pattern.search(name))


def _compile_word_pattern(words: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    """Return a pattern for any of `words`, longest first, with no adjacent letter or digit."""
    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])", flags)
