"""Stands in for NVRTC. A cubin is a shared library that g++ has built from the kernel's source."""

import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

_HEADERS = Path(__file__).parents[3]
_FLAGS = [
    "-x",
    "c++",
    "-O1",
    "-w",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-gnu-unique",
    "-std=c++17",
]
_FLAGS += ["-fcf-protection=none", "-ffp-contract=off", "-fno-strict-aliasing"]


class NVRTCError(RuntimeError):
    pass


def getVersion():
    return 13, 0


def getSupportedArchs():
    return (90,)


def createProgram(source, name, headers, names):
    return SimpleNamespace(source=source, log="", cubin=b"")


def compileProgram(program, options):
    text = re.sub(r'(?m)^extern "C" |^extern __shared__.*', "", program.source)
    exports = [f"EXPORT({name})" for name in re.findall(r"(?m)^__global__.*? (?!__)(\w+)\(", text)]
    includes = [each for each in options if each.startswith("-I")]
    with tempfile.NamedTemporaryFile() as library:
        command = ["g++", *_FLAGS, *includes, "-include", _HEADERS / "kernel.h", "-", "-o", library.name]
        done = subprocess.run(command, input="\n".join([text, *exports]), capture_output=True, text=True)
        if done.returncode:
            program.log = done.stderr
            Path(library.name).touch()  # g++ has removed it
            raise NVRTCError("NVRTC_ERROR_COMPILATION")
        program.cubin = Path(library.name).read_bytes()


def getCUBIN(program):
    return program.cubin


def getProgramLog(program):
    return program.log


def destroyProgram(program):
    pass
