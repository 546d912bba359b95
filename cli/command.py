"""What all commands share in parsing their flags."""

from typing import Any

from typer.core import TyperCommand, TyperOption


class Command(TyperCommand):
    """Refuses a flag that is given two values. The parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [param for param in self.get_params(ctx) if isinstance(param, TyperOption)]
        by_flag = {flag: o for o in options for flag in (*o.opts, *o.secondary_opts)}
        given: dict[TyperOption, str] = {}
        words = iter(args)
        for word in words:
            flag, equals, value = word.partition("=")
            if (option := by_flag.get(flag)) is None:
                continue
            said = flag if option.is_flag else f"{flag} {value if equals else next(words, '')}"
            if not option.multiple and given.setdefault(option, said) != said:
                ctx.fail(f"{given[option]} and {said} were both given, but only one can apply.")
        return super().parse_args(ctx, args)
