import shutil
import subprocess

import pytest

from sqekit import sqe
from sqekit.sqe.header import c_header


def checks(vector):
    """C that fills a struct member by member, and reads each member of the vector's bytes."""
    layout = sqe.LAYOUTS[vector["layout"]]
    yield f"{{ sqe_{layout.name}_t built, read; memset(&built, 0xAA, sizeof built);"
    yield f"const unsigned char raw[] = {{{', '.join(map(str, vector['raw']))}}};"
    yield "memcpy(&read, raw, sizeof raw);"
    for name, _, bits, _ in layout.fields:
        value = vector["fields"][name]
        if bits > 64 or bits == 24:
            text = "".join(f"\\x{byte:02x}" for byte in value.to_bytes(bits // 8, "little"))
            yield f'memcpy(built.{name}, "{text}", {bits // 8});'
            yield f'CHECK(!memcmp(read.{name}, "{text}", {bits // 8}));'
        else:
            yield f"built.{name} = {value}u; CHECK(read.{name} == {value}u);"
    yield "CHECK(sizeof built == sizeof raw && !memcmp(&built, raw, sizeof raw)); passed++; }"


@pytest.mark.parametrize(
    "compiler", [["cc", "-std=c11"], ["c++", "-std=c++11", "-x", "c++"]], ids=["c", "c++"]
)
def test_vectors_and_enums_through_the_compiled_header(compiler, vectors, measured, tmp_path):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    constants = [
        f"CHECK(SQE_{enum.removeprefix('sqe_').upper()}_{name} == {value});"
        for enum, members in measured["enums"].items()
        for name, value in members.items()
    ]
    program = [
        *['#include "sqe.h"'] * 2,
        "#include <stdio.h>\n#include <string.h>",
        '#define CHECK(x) if (!(x)) printf("line %d\\n", __LINE__)',
        "int main(void) { int passed = 0;",
        *constants,
        *(line for vector in vectors for line in checks(vector)),
        'printf("%d", passed); }',
    ]
    (tmp_path / "sqe.h").write_text(c_header())
    (tmp_path / "main.c").write_text("\n".join(program))
    subprocess.run(
        [*compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output([tmp_path / "a.out"], text=True) == "124"
