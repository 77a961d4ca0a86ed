import re


def initials(name: str) -> str:
    return re.sub(r"(\w)\w*", r"\1.", name)
