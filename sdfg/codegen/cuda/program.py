"""Puts kernels together with the helpers that they call."""

from __future__ import annotations

from collections.abc import Iterator

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.codegen.cuda.device import Kernel
from sdfg.codegen.cuda.hopper import pipelined_kernel
from sdfg.codegen.cuda.tiles import TilePrinter, with_tiles_like_sources
from sdfg.codegen.helpers import ARITHMETIC, INCLUDE, definitions

DEFAULT_ARCHITECTURE = "sm_90a"

_HEADERS = (ARITHMETIC, INCLUDE / "device.h", INCLUDE / "tiles.h")
_PREAMBLE = """\
// With --fmad=false, arithmetic rounds as NumPy's does.
#ifdef __CUDACC_RTC__
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;
typedef unsigned long uint64_t;
#else
#include <stdint.h>
#endif
#pragma nv_diag_suppress 177, 550
#define SDFG_INLINE __device__ __forceinline__
#define SDFG_MATH(name) name
#define SDFG_NAN __int_as_float(0x7fc00000)
#define SDFG_INFINITY __int_as_float(0x7f800000)
// Whether the addresses and strides of a launch allow wide accesses.
#ifndef SDFG_ALIGNED
#define SDFG_ALIGNED true
#endif
SDFG_INLINE double copysign(int size, double sign) { return copysign((double)size, sign); }
extern __shared__ __align__(1024) unsigned char sdfg_shared[];
"""


def generate(node: ir.Map, scope: ir.Scope, architecture: str, name: str = "sdfg_kernel") -> Kernel:
    """The code of a kernel whose accesses are all safe and whose library nodes are all leaves."""
    node = with_tiles_like_sources(gpu.with_block_storage(node, scope), scope)
    pipelined = pipelined_kernel(node, scope, name) if architecture == "sm_90a" else None
    return pipelined or TilePrinter(node, scope).kernel(name)


def unit(code: str) -> str:
    """A file that compiles, for the code of some kernels."""
    return "\n".join([_PREAMBLE + definitions(code, _HEADERS), "", code, ""])


def _launches(node: ir.Node, scope: ir.Scope) -> Iterator[tuple[ir.Node, ir.Scope]]:
    if gpu.is_kernel(node) or isinstance(node, ir.Call):
        yield node, scope
    elif node.nested:
        for child in ir.traverse.scoped_children(node, scope):
            yield from _launches(*child)


def source(graph: ir.Graph) -> str:
    """All kernels of an offloaded graph. Where Hopper has a version of its own, the target picks one."""
    pieces = []
    for number, (node, scope) in enumerate(_launches(graph.body, graph.scope), 1):
        if isinstance(node, ir.Call):
            operands = ", ".join(f"{name}={memlet.container!a}" for name, memlet in node.connected.items())
            pieces.append(f"// The host calls {type(node.node).__name__}({operands}).")
            continue
        assert isinstance(node, ir.Map)
        first = generate(node, scope, DEFAULT_ARCHITECTURE, f"sdfg_kernel{number}")
        if first.persistent:
            second = generate(node, scope, "sm_80", first.name)
            pieces.append(f"#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n{first.code}\n#else\n{second.code}\n#endif")
        else:
            pieces.append(first.code)
    return unit("\n\n".join(pieces))
