"""What a report says, apart from its format, and the formats. All text in it is literal."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# Also what would start a list, a formula or a link that GitHub makes by itself.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&#~$@]|^[-+](?=\s)|:(?=//)|(?<=www)\.")


@dataclass(frozen=True)
class Table:
    caption: str
    columns: Sequence[str]
    """Empty for a list of names and values, which has no header."""
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Plot:
    name: str
    """The stem of its file."""
    description: str
    svg: str

    @property
    def data_uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()
    tables: Sequence[Table] = ()
    plot: Plot | None = None


@dataclass(frozen=True)
class Document:
    title: str
    text: Sequence[str]
    sections: Sequence[Section]
    warnings: Sequence[str] = field(default_factory=list)
    command: str | None = None

    def html(self) -> str:
        """One page that loads nothing and runs nothing."""
        import jinja2

        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("metatgn.reporting", ""),
            autoescape=True,
            finalize=lambda value: printable(str(value)),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        return templates.get_template("page.html").render(document=self)

    def markdown(self) -> str:
        """Refers to each plot as a file beside it."""
        return "\n\n".join(self._markdown_blocks()) + "\n"

    def _markdown_blocks(self) -> Iterator[str]:
        yield f"# {_escaped(self.title)}"
        yield from (f"> **{_escaped(warning)}**" for warning in self.warnings)
        if self.command:
            yield f"    {printable(self.command)}"
        yield from map(_escaped, self.text)
        for section in self.sections:
            yield f"## {_escaped(section.title)}"
            yield from map(_escaped, section.text)
            for table in section.tables:
                yield f"**{_escaped(table.caption)}**"
                yield _markdown_table(table)
            if section.plot:
                yield f"![{_escaped(section.plot.description)}]({section.plot.name}.svg)"


def printable(text: str) -> str:
    """Text on one line, with what XML cannot hold spelt out."""
    return _UNPRINTABLE.sub(lambda code: ascii(code[0])[1:-1], text)


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text).strip())


def _markdown_table(table: Table) -> str:
    header = table.columns or ["", ""]
    rule = ["---", *["---:" if table.columns else "---"] * (len(header) - 1)]
    lines = [map(_escaped, header), rule, *(map(_escaped, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
