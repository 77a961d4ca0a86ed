"""Random strings in the shapes of well-known API tokens."""

import random
import string

LETTERS_AND_DIGITS = string.ascii_letters + string.digits


def made_up_tokens(seed):
    """Pairs of an issuer and a token."""
    choices = random.Random(seed).choices

    def some(length, alphabet=LETTERS_AND_DIGITS):
        return "".join(choices(alphabet, k=length))

    url_safe, digits, hexadecimal = LETTERS_AND_DIGITS + "-_", string.digits, "0123456789abcdef"
    return [
        ("GitHub", f"ghp_{some(36)}"),
        ("Google", f"AIza{some(35, url_safe)}"),
        ("AWS", f"AKIA{some(16, string.ascii_uppercase + '234567')}"),
        ("AWS", f'AWS_SECRET_ACCESS_KEY = "{some(40, LETTERS_AND_DIGITS + "+/")}"'),
        ("AWS", f'"SecretAccessKey": "{some(40)}"'),
        ("Azure", f"AccountKey={some(86)}=="),
        ("GitHub", f"github_pat_{some(22)}_{some(59)}"),
        ("GitLab", f"glpat-{some(20, url_safe)}"),
        ("OpenAI", f"sk-proj-{some(74, url_safe)}T3BlbkFJ{some(74, url_safe)}"),
        ("OpenAI", f"sk-{some(20)}T3BlbkFJ{some(20)}"),
        ("Anthropic", f"sk-ant-api03-{some(93, url_safe)}AA"),
        ("PyPI", f"pypi-AgEIcHlwaS5vcmc{some(150, url_safe)}"),
        ("Slack", f"xoxb-{some(12, digits)}-{some(13, digits)}-{some(24)}"),
        ("Hugging Face", f"hf_{some(34, string.ascii_letters)}"),
        ("Databricks", f"dapi{some(32, hexadecimal)}"),
        ("Stripe", f"sk_live_{some(24)}"),
        ("npm", f"npm_{some(36)}"),
    ]
