"""`decode`: choose the layout that an SQE's own fields call for."""

from typing import TYPE_CHECKING, Any, Protocol

from . import codegen, conditions
from .fields import wrong_generation
from .layout import SQE_SIZE, layout_named

if TYPE_CHECKING:
    from .records import Entry

# The first row whose condition holds decides.
CHOICES = {
    "v1": [
        ("sdma_v1", "type == Type.SDMA and not (dma.opcode or dma.ptr_mode or dma.d2d_offset_flag)"),
        ("rt_memcpy_ptr_v1", "type == Type.SDMA and dma.ptr_mode"),
        ("cmo_v1", "type == Type.SDMA and is_cmo"),
        ("rt_memcpy_v1", "type == Type.SDMA"),
        ("rt_notify_v1", "is_notify"),
        ("rt_write_value_v1", "is_write and not dma.ptr_mode"),
        ("opaque_v1", "1"),
    ],
    "v2": [
        # The two layouts for stride 0 differ in how they read bytes 4..7, which only the producer knows.
        # The runtime gives itself away by its credit, its SMMU stream ids or its opcodes.
        (
            "pto_sdma_v2",
            "type == Type.SDMA and not (dma.ptr_mode or dma.stride) and (is_copy or is_cmo)"
            " and dma.kernel_credit != Credit.RUNTIME_DEFAULT_V2 and not dma.src_streamid",
        ),
        ("rt_memcpy_ptr_v2", "type == Type.SDMA and dma.ptr_mode"),
        ("rt_memcpy_v2_stride2", "is_direct_dma and dma.stride == 2"),
        ("sdma_v2", "is_direct_dma and dma.stride"),
        ("rt_memcpy_v2", "type == Type.SDMA"),
        ("rt_cmo_v2", "type == Type.CMO and not dma.ptr_mode"),
        ("rt_notify_v2", "is_notify"),
        ("rt_write_value_v2", "is_write and not dma.ptr_mode"),
        ("opaque_v2", "1"),
    ],
}


class _Decode(Protocol):
    def __call__(self, buffer: Any, /, offset: int | None = None, *, gen: str) -> "Entry": ...


def _generate() -> _Decode:
    source = codegen.Source("decode")
    body = [codegen.take_statement(SQE_SIZE, "an SQE")]
    for gen, choices in CHOICES.items():
        translate, branches = conditions.Python(gen), []
        for position, (name, condition) in enumerate(choices):
            layout = layout_named(name)
            # Most entries are copies, so their decoder is inlined. The others are generated on first use.
            call = [f"return {source.constant(layout)}.decode(raw)"]
            action = call if position else codegen.decode_statements(source, layout)
            branches += [f"if {translate(condition)}:", *codegen.indent(action)]
        body += [f"if gen == {gen!r}:", *codegen.indent(branches)]
    body.append(f"raise {source.constant(wrong_generation)}(gen)")
    function = source.define("decode", "raw, /, offset=None, *, gen", body)
    function.__doc__ = """Decode one SQE, choosing its layout by `gen`, type, pointer mode and opcode.

    Any buffer will do. Without an offset it must be exactly 64 bytes. `gen` is "v1" (Atlas A2, A3) or
    "v2" (Ascend 950); it has no default, because no byte of an SQE names it.
    """
    return function


decode = _generate()
