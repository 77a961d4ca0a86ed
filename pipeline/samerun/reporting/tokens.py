"""Recognise the API tokens of well-known services by their shape, and tell them from placeholders.

The shapes were checked against the rules of gitleaks. A checksum, as in GitHub's tokens, is not
required to be right: a token with one wrong letter still gives the real one away.
"""

import re
from collections.abc import Iterator

# By issuer. Each pattern starts with fixed text and has one group, which is the random part. Every
# repetition has a bound, so that a search takes linear time.
_SHAPES = {
    "1Password": [r"ops_eyJ([A-Za-z0-9+/]{250})[A-Za-z0-9+/]{0,1500}"],
    "Anthropic": [r"sk-ant-[a-z]{3,5}\d\d-([\w-]{80,200})"],
    "Artifactory": [r"AKCp([A-Za-z0-9]{69})", r"cmVmdGtu([A-Za-z0-9]{56})"],
    "AWS": [r"A[KS]IA([A-Z2-7]{16})", r"ABSKQmVkcm9ja0FQSUtleS([A-Za-z0-9+/]{80,250})"],
    "Databricks": [r"dapi([0-9a-f]{32})"],
    "DigitalOcean": [r"do[opr]_v1_([0-9a-f]{64})"],
    "Docker Hub": [r"dckr_[po]at_([\w-]{27,32})"],
    "GitHub": [r"gh[pousr]_([A-Za-z0-9]{36,251})", r"github_pat_(\w{82})"],
    "GitLab": [r"gl(?:pat|ptt|dt|rt|oas|soat|agent)-([\w-]{20,300})"],
    "Google": [r"AIza([\w-]{35})", r"GOCSPX-([\w-]{28})", r"ya29\.(?:c\.)?([\w-]{60,1500})"],
    "Grafana": [r"glsa_([A-Za-z0-9]{32})_[0-9a-f]{8}", r"glc_eyJ([A-Za-z0-9+/]{60,400})"],
    "Groq": [r"gsk_([A-Za-z0-9]{52})"],
    "Hugging Face": [r"hf_([A-Za-z0-9]{34})", r"api_org_([A-Za-z]{34})"],
    "LangSmith": [r"lsv2_(?:pt|sk)_([0-9a-f]{32})_[0-9a-f]{10}"],
    "npm": [r"npm_([A-Za-z0-9]{36})"],
    "OpenAI": [
        r"sk-(?:proj|svcacct|admin)-([\w-]{48,250})",
        r"sk-([A-Za-z0-9]{20}T3BlbkFJ[A-Za-z0-9]{20})",
    ],
    "OpenRouter": [r"sk-or-v1-([0-9a-f]{64})"],
    "Perplexity": [r"pplx-([A-Za-z0-9]{48})"],
    "PyPI": [r"pypi-AgE(?:IcHlwaS5vcmc|NdGVzdC5weXBpLm9yZw)([\w-]{50,1500})"],
    "Replicate": [r"r8_([A-Za-z0-9]{37})"],
    "RubyGems": [r"rubygems_([0-9a-f]{48})"],
    "SendGrid": [r"SG\.[\w-]{22}\.([\w-]{43})"],
    "Sentry": [r"sntryu_([0-9a-f]{64})", r"sntrys_eyJ[A-Za-z0-9+/=]{40,400}_([A-Za-z0-9+/]{43})"],
    "Shopify": [r"shp(?:at|ca|pa|ss)_([0-9a-fA-F]{32})"],
    "Slack": [
        r"xox[abeprs]-(?:\d{1,14}-){1,3}([A-Za-z0-9]{24,200})",
        r"xapp-\d-[A-Z0-9]{9,13}-\d{10,14}-([0-9a-f]{64})",
        r"hooks\.slack\.com/services/T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/([A-Za-z0-9]{24})",
    ],
    "Stripe": [r"sk_live_([A-Za-z0-9]{24,247})", r"rk_live_([A-Za-z0-9]{24,247})"],
    "Vault": [r"hv[sb]\.([\w-]{90,500})"],
    "xAI": [r"xai-([A-Za-z0-9]{80})"],
}
_PATTERNS = [(issuer, shape) for issuer, shapes in _SHAPES.items() for shape in shapes]
_SHAPED = re.compile(f"(?:{'|'.join(shape for _, shape in _PATTERNS)})(?![A-Za-z0-9])".encode())
# To keep the search fast, it looks only at long words. This table marks the bytes that words have.
_WORD_BYTES = bytes(ord("x" if re.match(rb"[\w.+/=-]", bytes([n])) else " ") for n in range(256))
_LONG_WORD = re.compile(b"xxxxxxxxxxxxxxxxxxxx+")
# An escape such as \n or %3D, or a colour, may touch a token. More letters make it part of a hash.
_INSIDE_A_WORD = re.compile(rb"(?<=[A-Za-z0-9]{6})")

# These have no mark of their own, so only the name before them tells. They match in lower case.
_NAMED = {
    "AWS": re.compile(
        rb"secret(?:[_-]?access|(?<=aws_secret))[_-]?key"
        rb"""[\\"'\] \t]{0,20}[=:>,][\\"' \t]{0,20}([a-z0-9+/]{40})(?![\w+/=])"""
    ),
    "Azure": re.compile(rb"accountkey=([a-z0-9+/]{86})=="),
}

_PLACEHOLDER_WORD = re.compile(
    rb"example|sample|placeholder|redacted|xxxxxx|(?:^|[_-])(?:your|fake|dummy|test)[_-]",
    re.IGNORECASE,
)
# The starts of the samples in GitHub's manual, and of the fixed key of Azure's storage emulator.
_DOCUMENTED = (b"16C7e42F292c", b"1B4a2e778383", b"Eby8vdM02xNO")


def tokens_in(text: bytes) -> Iterator[tuple[str, int, bytes]]:
    """Yield the issuer, the offset and the random part of each token in `text`."""
    for word in _LONG_WORD.finditer(text.translate(_WORD_BYTES)):
        for found in _SHAPED.finditer(text, *word.span()):
            assert found.lastindex
            value = found[found.lastindex]
            if not (_INSIDE_A_WORD.match(text, found.start()) or _is_placeholder(value)):
                yield _PATTERNS[found.lastindex - 1][0], found.start(), value
    lowered = text.lower()
    for issuer, pattern in _NAMED.items():
        for found in pattern.finditer(lowered):
            value = text[found.start(1) : found.end(1)]
            if not _is_placeholder(value):
                yield issuer, found.start(), value


def _is_placeholder(value: bytes) -> bool:
    """Whether a person made `value` up: it says so, or mostly repeats or counts, as in a1b2c3."""
    if value.startswith(_DOCUMENTED) or _PLACEHOLDER_WORD.search(value):
        return True
    start = value[:48].lower()
    unforeseen = set()
    for position in range(2, len(start)):
        second_last, last, character = start[position - 2 : position + 1]
        if character not in (last, last + 1, second_last + 1):
            unforeseen.add((last, character))
    return len(unforeseen) < len(start) / 3
