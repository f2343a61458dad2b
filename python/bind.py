"""Write cffi's declarations of all that loft.h has: bind.py COMPILER INCLUDE_FOLDER OUTPUT."""

import re
import subprocess
import sys
from pathlib import Path

import cffi


def declarations(compiler: str, include: Path) -> str:
    """The preprocessed lines that come from loft's own headers. cffi knows the standard types."""
    command = [compiler, "-E", "-std=c11", f"-I{include}", str(include / "loft/loft.h")]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    lines, is_ours = [], False
    for line in text.splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            path = Path(marker[1])
            is_ours = path.parent.name == "loft" and path.suffix == ".h"
        elif is_ours and not line.lstrip().startswith("#"):
            lines.append(line)
    return re.sub(r"__attribute__\(\(.*?\)\)\)?", "", "\n".join(lines))


def main() -> None:
    compiler, include, output = sys.argv[1:]
    ffi = cffi.FFI()
    ffi.cdef(declarations(compiler, Path(include)))
    ffi.cdef("FILE *open_memstream(char **, size_t *); int fclose(FILE *); void free(void *);")
    ffi.set_source("loft._declarations", None)
    ffi.emit_python_code(output)


if __name__ == "__main__":
    main()
