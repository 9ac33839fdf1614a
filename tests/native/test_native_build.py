"""What `build` accepts, what it caches, and how it says what is wrong."""

import os
import shutil
import subprocess
import sys

import pytest

from sqekit import driver
from sqekit.driver import native

HEAD = '#include "kernel_operator.h"\n'
WRITER = 'extern "C" __global__ __aicore__ void write_it(__gm__ int *out) { *out = VALUE; }\n'


def source(folder, text, name="kernel.cpp"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def result_of(kernel, profile="a3"):
    with driver.open(profile, pes=1) as world:
        out = world.malloc(4)
        world.launch(kernel, out)
        return int(out[0].array("i4")[0])


def test_the_cache_goes_by_content(tmp_path, compiler):
    path = source(tmp_path, f'#include "value.h"\n{WRITER}')
    early, late = tmp_path / "early", tmp_path / "late 晚"
    early.mkdir()
    header = source(late, "#define VALUE (1 + EXTRA)\n", "value.h")

    def built(extra=0):
        library = native.build(path, include=[early, late], defines={"EXTRA": extra}, compiler=compiler)
        return result_of(library.write_it), library.path, library.path.stat().st_mtime_ns

    first, times = built(), header.stat()
    header.touch()
    assert built() == first
    assert built(extra=10)[0] == 11
    header.write_text("#define VALUE (2 + EXTRA)\n")
    os.utime(header, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert built()[0] == 2
    hiding = source(early, "#define VALUE 3\n", "value.h")
    assert built()[0] == 3
    hiding.unlink()
    header.write_text("#define VALUE (1 + EXTRA)\n")
    assert built() == first


def test_a_cached_build_starts_no_tool(tmp_path, monkeypatch):
    path = source(tmp_path, HEAD + WRITER)
    first = native.build(path, defines={"VALUE": 1})
    monkeypatch.delattr(subprocess, "Popen")
    assert native.build(path, defines={"VALUE": 1}).path == first.path


@pytest.mark.parametrize(
    ("text", "by_flag"),
    [
        ('#if __has_include("deep/value.h")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n', False),
        ("#define HEADER <deep/value.h>\n#include HEADER\n", False),
        ("#include <deep/value.h>\n", True),
    ],
)
def test_a_new_header_is_noticed_however_it_is_found(text, by_flag, tmp_path):
    path, folders = source(tmp_path, text + WRITER), [tmp_path / "early", tmp_path / "late"]
    for folder in folders:
        (folder / "deep").mkdir(parents=True)
    options = {"flags": [f"-I{folder}" for folder in folders]} if by_flag else {"include": folders}
    if "__has_include" not in text:
        source(folders[1], "#define VALUE 1\n", "deep/value.h")
    assert result_of(native.build(path, **options).write_it) == 1
    source(folders[0], "#define VALUE 2\n", "deep/value.h")
    assert result_of(native.build(path, **options).write_it) == 2


def test_a_source_that_is_saved_during_its_build_is_built_again(tmp_path, monkeypatch):
    path, run = source(tmp_path, f"#define VALUE 1\n{WRITER}"), subprocess.run

    def saving(command, **options):
        if "-c" in command:
            path.write_text(f"#define VALUE 2\n{WRITER}")
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", saving)
    assert [result_of(native.build(path).write_it) for _ in range(2)] == [1, 2]


def test_processes_can_fill_one_empty_cache_at_once(tmp_path):
    path, cache = source(tmp_path, WRITER), tmp_path / "cache"
    script = f"from sqekit.driver import native; print(native.build({str(path)!r}, defines={{'VALUE': 1}}))"
    environment = os.environ | {"SQEKIT_CACHE": str(cache)}
    processes = [
        subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE)
        for _ in "ab"
    ]
    assert [process.communicate()[0] for process in processes] == [b"<Library for a3: write_it>\n"] * 2
    assert sorted(entry.name.partition("-")[0] for entry in cache.iterdir()) == [
        "bridge",
        "include",
        "kernels",
        "manifest",
    ]


@pytest.mark.parametrize("pattern", ["bridge-*", "kernels-*", "manifest-*", "include-*/*"])
def test_a_damaged_file_in_the_cache_is_made_again(pattern, tmp_path, cache):
    path, copy = source(tmp_path, f'#include "sqe.h"\n#define VALUE 1\n{WRITER}'), tmp_path / "cache"
    native.build(path)
    shutil.copytree(cache, copy)
    script = f"from sqekit.driver import native; native.build({str(path)!r})"
    for _ in range(2):
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | {"SQEKIT_CACHE": str(copy)}, check=True
        )
        for file in copy.glob(pattern):
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 8])


def test_clang_is_the_default_and_sees_structs_that_go_to_any_function(tmp_path, findings_of):
    if not shutil.which("clang++"):
        pytest.skip("clang++ is not installed")
    text = """struct Pair { int first, second; };
        constexpr int first(Pair pair) { return pair.first; }
        __global__ void look(Pair *pair) { first(*pair); }"""
    library = native.build(source(tmp_path, text))
    (finding,) = findings_of(lambda world: world.launch(library.look, world.malloc(8)))
    assert finding.kind == "uninitialized"


def test_the_profile_sets_the_architecture(tmp_path):
    library = native.build(source(tmp_path, WRITER), defines={"VALUE": "__NPU_ARCH__"}, profile="950")
    assert result_of(library.write_it, "a5") == 3510


SHIPPED = """
#include <algorithm>
#include <iostream>
#include <map>
#include <string>
#include "kernel_operator.h"

int host_only(void *stream);
std::map<int, std::string> host_names = {{1, "a name that is too long to lie within its string"}};
const char *text = "__global__ void quoted() { <<<1>>>", brace = '{', *raw = R"x(")x";
constexpr auto count = [n = 0]() mutable noexcept { return ++n; };
constexpr int thousand = 1'000;

__global__ __aicore__ void declared_only(GM_ADDR out);
extern "C" {
[[bisheng::core_ratio(0, 1)]] __global__ __aicore__ __attribute__((aligned(16))) void
plain(__gm__ int *out)
{
    *out = std::max<int>(block_idx + block_num, 0);
}
}
namespace outer::inner {
struct Reader {
    __aicore__ int operator()(__ubuf__ int *) const { return sizeof(__ubuf__ int *) * 1; }
};
template <typename T, int value = 2>
__global__ __aicore__ void generic(__gm__ T *out) { *out = value; }
static void __global__ __aicore__ nested(__gm__ int *out)
{
    *(__ubuf__ int *)(char __ubuf__ *)64 = Reader()(nullptr);
    *out = AscendC::LocalTensor<int>(AscendC::TPosition::VECCALC, 64, 1).GetValue(0);
}
}
void launch(uint32_t blocks, void *stream, int *out)
{
    try { std::cout << host_only(stream); } catch (...) { throw; }
    outer::inner::generic<int><<<blocks, nullptr,
                                 stream>>>(out);
}
__global__ __aicore__ void last(__gm__ int *out) { out[1] = 1; }
"""


def test_a_source_builds_as_it_is_shipped(tmp_path, compiler, findings_of):
    path = source(tmp_path, SHIPPED, "kernel.asc")
    generic = ["outer::inner::generic<int>", "outer::inner::generic<int, 5>"]
    library = native.build(path, instances=generic, compiler=compiler)
    assert list(library) == ["plain", *generic, "outer::inner::nested", "last"]
    assert [result_of(library[name]) for name in list(library)[:4]] == [1, 2, 5, 8]
    (finding,) = findings_of(lambda world: world.launch(library.last, world.malloc(4)))
    assert finding.accesses[0].line == SHIPPED.count("\n")


def test_a_file_from_windows_in_an_odd_folder_has_the_same_lines(tmp_path, compiler, findings_of):
    path = tmp_path / "my 算子, v2" / "kernel (1).cpp"
    path.parent.mkdir()
    text = f"{HEAD}\n{WRITER}".replace("\n", "\r\n").encode()
    path.write_bytes(b"\xef\xbb\xbf// " + "注释".encode("gbk") + b"\r\n" + text)
    library = native.build(path, defines={"VALUE": None}, compiler=compiler)
    assert result_of(library.write_it) == 1
    (finding,) = findings_of(lambda world: world.launch(library.write_it, None))
    assert (finding.accesses[0].file, finding.accesses[0].line) == (str(path), 4)


def test_several_sources_make_one_library(tmp_path, compiler):
    first = source(tmp_path, f"int helper();\n{WRITER}", "a/kernel.cpp")
    second = source(
        tmp_path, "int helper() { return 6; }\n__global__ void other(int *out) { *out = 7; }", "b/kernel.cpp"
    )
    library = native.build([first, second], defines={"VALUE": "helper()"}, compiler=compiler)
    assert [result_of(library[name]) for name in library] == [6, 7]


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("AscendC::Mmad(local, local, local, {});", "Mmad"),
        ("AscendC::SetAtomicAdd<int>();", "SetAtomicAdd"),
        ("AscendC::SetFlag<AscendC::HardEvent::M_FIX>(0);", "M_FIX"),
        ("pipe_barrier(PIPE_MTE1);", "PIPE_MTE1"),
        ("dsb(DSB_UB);", "DSB_UB"),
        ("AscendC::TBuf<AscendC::TPosition::A1> buffer;", "A1"),
        ("AscendC::SyncAll<false>();", "cube cores"),
        ("AscendC::DataCopy(global, global, 8);", "DataCopy"),
        ("AscendC::Add(local, local, local, 64, 1, {});", "Add"),
    ],
)
def test_what_is_not_modelled_is_a_compile_error_that_names_it(statement, named, tmp_path, compiler):
    declarations = "AscendC::LocalTensor<int> local; AscendC::GlobalTensor<int> global;"
    path = source(tmp_path, f"{HEAD}__global__ void kernel(int *out) {{ {declarations}\n{statement}\n}}\n")
    with pytest.raises(native.BuildError) as raised:
        native.build(path, compiler=compiler)
    assert any(named in line for line in str(raised.value).splitlines() if "error" in line)
    assert f"{path}:3" in str(raised.value)


@pytest.mark.parametrize(
    ("text", "options", "says"),
    [
        ('#include "absent.h"\n', {}, r"kernel.cpp:1:.*absent\.h"),
        ("int helper();\n" + WRITER, {"defines": {"VALUE": "helper()"}}, "(?s)do not link.*helper"),
        ("__global__ void fence() { __sync_synchronize(); }", {}, "host's atomics mean nothing"),
        ("void ordinary() {}\n", {}, "no `__global__` function"),
        ("template <int n> __global__ void sized() {}\n", {}, "templates are sized: name one in instances"),
        (WRITER, {"instances": "sized<3>"}, "instances names sized<3>"),
        (WRITER, {"include": "/absent/folder"}, "there is no include folder /absent/folder"),
        (
            WRITER,
            {"compiler": "absent++"},
            r"the compiler 'absent\+\+', which compiler= names, was not found",
        ),
    ],
)
def test_a_failed_build_names_its_cause_and_leaves_nothing(text, options, says, tmp_path, cache):
    before = set(cache.glob("kernels-*"))
    with pytest.raises(native.BuildError, match=says):
        native.build(source(tmp_path, text), **options)
    assert (set(cache.glob("kernels-*")), list(cache.glob("tmp*"))) == (before, [])


def test_a_missing_source_or_tool_is_named(tmp_path, monkeypatch):
    path = source(tmp_path, WRITER)
    with pytest.raises(native.BuildError, match=r"there is no source file .*absent\.cpp"):
        native.build(tmp_path / "absent.cpp")
    with pytest.raises(ValueError, match="max_steps"):
        native.build(path, max_steps=0)
    monkeypatch.setenv("SQEKIT_CACHE", str(path))
    with pytest.raises(native.BuildError, match=r"\$SQEKIT_CACHE"):
        native.build(path)
    monkeypatch.setenv("CXX", "absent++ -m64")
    with pytest.raises(native.BuildError, match=r"'absent\+\+', which \$CXX names"):
        native.build(path)
    monkeypatch.delenv("CXX")
    addr2line = shutil.which("addr2line")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(native.BuildError, match="install binutils"):
        native.build(path)
    (tmp_path / "addr2line").symlink_to(addr2line)
    with pytest.raises(native.BuildError, match=r"install g\+\+ or clang\+\+"):
        native.build(path)
