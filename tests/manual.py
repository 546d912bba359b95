"""The code blocks of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page):
    """Each block's language and code."""
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def register(name):
    """Run the block of extending.md that registers this part, less the training at its end."""
    (code,) = (code for _, code in blocks("extending.md") if f'register("{name}")' in code)
    exec(code.rpartition("\n\n")[0], {})
    return name
