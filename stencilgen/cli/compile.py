"""`stencilgen compile`."""

import ast
import functools
import warnings
from typing import Any

import click

import stencilgen
from stencilgen.cli.reporting import reported


def _integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is no list of integers, such as 3,3,0") from None


def _domain(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    return None if text is None else _integers(text)


def _origins(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any] | None:
    parts = (text.rpartition("=") for text in texts)
    return {name or "_all_": _integers(numbers) for name, _, numbers in parts} or None


def _externals(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    externals = {}
    for text in texts:
        name, value = text.partition("=")[::2]
        try:
            externals[name] = ast.literal_eval(value)
        except (SyntaxError, ValueError):
            raise click.BadParameter(f"{text!r} needs a name, `=` and a Python literal, as in N=3") from None
    return externals


@click.command("compile")
@click.argument("source")
@click.option("--out", required=True, type=click.Path(), metavar="DIR", help="The bundle's folder.")
@click.option(
    "--only", multiple=True, metavar="[NAME=]PATH", help="What to build, in place of all. Repeatable."
)
@click.option("--name", help="Of the library, the header and the module. By default, the source's.")
@click.option("--backend", help="In place of each stencil's own: dace:cpu, dace:gpu, ...")
@click.option(
    "--external", "externals", multiple=True, callback=_externals, metavar="NAME=VALUE", help="Repeatable."
)
@click.option("--domain", callback=_domain, metavar="NI,NJ,NK", help="Freezes the stencils on this domain.")
@click.option(
    "--origin",
    multiple=True,
    callback=_origins,
    metavar="[FIELD=]I,J,K",
    help="The frozen origin. Repeatable.",
)
@click.option(
    "--layout",
    "layouts",
    multiple=True,
    metavar="AXES",
    help="An order of axes to be fast on: KJI is Fortran's, and IJK is C's. By default both. Repeatable.",
)
@click.option(
    "--ranks",
    multiple=True,
    type=click.IntRange(1),
    metavar="N",
    help="A number of ranks that the programs on a grid are to run on. By default 1. Repeatable.",
)
@click.option("--target", default="native", help="A processor, such as x86-64-v3, or a GPU, such as sm_90.")
@click.option(
    "--tuning", type=click.Path(), metavar="FILE", help="Tuning records, as `export_tuning` writes them."
)
@click.option("--save-sdfg", is_flag=True, help="Keeps each kernel's graph in the bundle.")
@click.option("--jobs", type=click.IntRange(1), help="Kernels to compile at once. By default, one a core.")
@click.option("--quiet", is_flag=True, help="Prints no progress.")
def compile_command(source: str, out: str, quiet: bool, **options: Any) -> None:
    """Builds the stencils and programs of SOURCE, a file or a module, for Python, C and Fortran."""
    report = functools.partial(click.echo, err=True)
    with reported(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: report(f"Warning: {message}")
        stencilgen.compile(source, out, progress=None if quiet else report, **options)
    if not quiet:
        report(f"Wrote {out}")
