"""What users rely on, written out: the public names, the flags and the stored runs' figures.

`uv run python tests/support/pinned.py` writes the first two again, after a change that was meant.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import typer

import abreast
from abreast.cli import application

FOLDER = Path(__file__).parents[1] / "pinned"


def public_names():
    """A line for each name, parameter and field. Types are left out: they name private modules."""
    for name in abreast.__all__:
        value = getattr(abreast, name)
        yield name
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
        elif inspect.isclass(value):
            yield from (f"{name}.{field}" for field in getattr(value, "__struct_fields__", ()))
        else:
            for place, parameter in enumerate(inspect.signature(value).parameters.values()):
                where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
                bare = parameter.replace(annotation=parameter.empty)
                yield f"{name}({where}: {re.sub(r' at 0x[0-9a-f]+', '', str(bare))})"


def flags(command=None, path="abreast"):
    """A line for each command, argument and option."""
    command = command or typer.main.get_command(application())
    yield path
    for parameter in command.params:
        is_option = parameter.param_type_name == "option"
        spelled = (
            "/".join([*parameter.opts, *parameter.secondary_opts]) if is_option else "ARGUMENT"
        )
        yield f"{path} {spelled}" + ("" if parameter.required else f" = {parameter.default}")
    for name, verb in sorted(getattr(command, "commands", {}).items()):
        yield from flags(verb, f"{path} {name}")


LISTS = {"names.txt": public_names, "flags.txt": flags}

if __name__ == "__main__":
    for file, lines in LISTS.items():
        (FOLDER / file).write_text("".join(f"{line}\n" for line in lines()))
