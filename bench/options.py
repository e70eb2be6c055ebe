"""Command-line options that benchmarks share."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Collection


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    """Parses a comma-separated list of names from `choices`."""

    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        for name in names:
            if name not in choices:
                raise ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return parse


def add_rounds(parser: ArgumentParser) -> None:
    parser.add_argument("--rounds", type=positive, default=5, help="default: %(default)s")
    parser.add_argument(
        "--seconds", type=positive, default=5, help="of each round; default: %(default)s"
    )
