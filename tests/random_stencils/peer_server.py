"""Runs under a Python that has GT4Py: answers each folder named on stdin by running the stencil in it."""

import importlib.util
import pickle
import sys
import warnings
from pathlib import Path


def run(folder: Path) -> dict:
    from gt4py.cartesian import gtscript

    spec = importlib.util.spec_from_file_location(folder.name, folder / "stencil.py")
    module = sys.modules[folder.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    stencil = gtscript.stencil(
        "debug", module.definition, name=folder.name, format_source=False, **module.OPTIONS
    )
    calls = pickle.loads((folder / "calls.pickle").read_bytes())
    for domain, origins, arrays, scalars in calls:
        unused = dict.fromkeys(stencil.field_info)
        stencil(**unused | arrays, **scalars, origin=origins, domain=domain, validate_args=False)
    return {
        "results": [arrays for _, _, arrays, _ in calls],
        "access": {name: int(info.access) for name, info in stencil.field_info.items()},
        "boundary": {name: tuple(map(tuple, info.boundary)) for name, info in stencil.field_info.items()},
        "levels": stencil.domain_info.min_sequential_axis_size,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        try:
            answer = run(Path(line.strip()))
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        Path(line.strip(), "answer.pickle").write_bytes(pickle.dumps(answer))
        print("done", file=replies, flush=True)
