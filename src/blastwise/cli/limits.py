"""``blastwise limits``."""

from textwrap import fill

from blastwise.cli.output import Json, print_json


def command(name: str | None = None, *, json: Json = False) -> None:
    """List the limits that come with blastwise.

    Parameters
    ----------
    name
        Print this rule's file, to read it or to start your own permit from it.
    """
    from blastwise.errors import BlastwiseError
    from blastwise.limits.load import list_builtin_rule_files, load_builtin_limits
    from blastwise.limits.rule import CONFIRMATIONS

    limits = load_builtin_limits()
    if name is not None and name.lower() not in limits:
        raise BlastwiseError(
            "unknown-limit", f"There is no limit named {name!r}. Choose from: {', '.join(limits)}."
        )
    selected = [limits[name.lower()]] if name else list(limits.values())
    if json:
        print_json({"limits": [limit.to_dict() for limit in selected]})
    elif name:
        print(list_builtin_rule_files()[name.lower()].read_text(encoding="utf-8"), end="")
    else:
        for limit in selected:
            print(f"{limit.name}: {limit.title}")
            description = f"{limit.describe()} {limit.note}".strip()
            source = (
                f"Source: {limit.source} (edition: {limit.edition}). "
                f"Values {CONFIRMATIONS[limit.confirmed]} ({limit.confirmed})."
            )
            for paragraph in (description, source):
                print(fill(paragraph, 100, initial_indent="    ", subsequent_indent="    "))
        print("\nYour permit's own limit matters more than any of these. To write it as a file,")
        print("start from the nearest rule: blastwise limits as2187-sensitive > permit.toml")
