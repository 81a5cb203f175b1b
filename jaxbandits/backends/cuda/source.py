"""The CUDA C of a kernel that runs one or more functions, each on blocks of its own."""

import importlib.resources
from collections.abc import Sequence
from typing import NamedTuple

from jaxbandits.backends.cuda.code import Code
from jaxbandits.backends.cuda.positions import WARP_SIZE
from jaxbandits.backends.cuda.program import Program
from jaxbandits.backends.cuda.scalars import c_type, dtype_of
from jaxbandits.backends.cuda.tensors import Buffer
from jaxbandits.backends.cuda.translator import Translator

# Blocks of one warp spread a few hundred runs over many multiprocessors. The compiler also knows then that a
# warp's threads branch together, since its run depends only on the block's number.
THREADS = WARP_SIZE
KERNEL = "play"
_HEADERS = "prelude.cuh", "warp.cuh"
_ALIGNMENT = 16
# Code on arrays this short fits in 128 registers. Left to itself, the compiler spills a few to fit in fewer.
_NARROW_BYTES = 24
_NARROW_BLOCKS = 16


class Function(NamedTuple):
    """A device function of the inputs, the outputs, and `scratch` bytes for each lane."""

    parameters: list[str]
    body: str
    inputs: int
    scratch: int
    shared_bytes: int
    lanes_per_block: int
    is_narrow: bool


def _count_bytes(buffer: Buffer) -> int:
    size = buffer.size * dtype_of(buffer.element).itemsize
    return size + -size % _ALIGNMENT


def translate(program: Program, per_lane: Sequence[bool], code: Code) -> Function:
    """Inputs that are `per_lane`, and all outputs, have an axis of lanes: last for a thread, first for a warp."""
    parameters, pointers, inputs = [], [], []

    def format_offset(size: int) -> str:
        return "lane" if code.threads_per_run == 1 else f"{size}ll * lane"

    for number, (type, is_per_lane) in enumerate(zip(program.inputs, per_lane, strict=True)):
        buffer = Buffer(f"in{number}", type.element, 0, code.stride if is_per_lane else "1", writable=False)
        tensor = code.in_buffer(type, buffer)
        parameters.append(f"const {c_type(type.element)}* __restrict__ {buffer.name}")
        pointers += [f"{buffer.name} += {format_offset(tensor.size)};"] * is_per_lane
        inputs.append(code.load_input(tensor))
    with program.module.context:
        outputs = Translator(program, code).run(program.functions["main"], inputs, {})

    # The buffers of the innermost loops get the shared memory.
    placed, shared_bytes = set[Buffer](), 0
    for buffer in sorted(code.buffers, key=lambda buffer: (-buffer.loop_depth, buffer.size)):
        if buffer.loop_depth and shared_bytes + _count_bytes(buffer) <= code.shared_bytes:
            pointers.append(f"auto {buffer.name} = ({c_type(buffer.element)}*)(shared + {shared_bytes});")
            shared_bytes += _count_bytes(buffer)
            placed.add(buffer)
    for number, tensor in enumerate(outputs):
        name = f"out{number}"
        parameters.append(f"{c_type(tensor.element)}* {name}")
        pointers.append(f"{name} += {format_offset(tensor.size)};")
        if tensor.buffer and tensor.buffer.writable and tensor.buffer not in placed:
            # A large result is built in the output itself.
            pointers.append(f"auto {tensor.buffer.name} = {name};")
            placed.add(tensor.buffer)
        else:
            code.copy(tensor, code.in_buffer(tensor.type, Buffer(name, tensor.element, 0, code.stride, writable=True)))
    scratch = 0
    for buffer in code.buffers:
        if buffer not in placed:
            start = f"({c_type(buffer.element)}*)(scratch + {scratch} * lanes)"
            pointers.append(f"auto {buffer.name} = {start} + {format_offset(buffer.size)};")
            scratch += _count_bytes(buffer)
    return Function(
        [*parameters, "char* scratch"],
        "\n".join(filter(None, pointers + code.prologue + code.lines)),
        len(inputs),
        max(scratch, 1),
        shared_bytes,
        THREADS // code.threads_per_run,
        code.widest <= _NARROW_BYTES,
    )


def read_headers() -> str:
    return "\n".join(
        importlib.resources.files("jaxbandits.backends.cuda").joinpath(x).read_text("utf-8") for x in _HEADERS
    )


def kernel_source(functions: Sequence[Function]) -> str:
    """The arguments are each function's number of lanes, every input, and then every output and scratch.

    The functions take consecutive blocks of threads, so they share the GPU at once.
    """
    lines, calls = [read_headers()], []
    next_input = 1
    next_output = 1 + sum(function.inputs for function in functions)
    for number, function in enumerate(functions):
        parameters = ", ".join(["long long lanes, int lane, int thread, char* shared", *function.parameters])
        lines += [f"INLINE void function{number}({parameters}) {{", function.body, "}"]
        outputs = len(function.parameters) - function.inputs
        indices = [*range(next_input, next_input + function.inputs), *range(next_output, next_output + outputs)]
        next_input += function.inputs
        next_output += outputs
        types = (parameter.partition("*")[0] for parameter in function.parameters)
        arguments = ", ".join(f"({type}*)argument{index}" for type, index in zip(types, indices, strict=True))
        width = function.lanes_per_block
        calls += [
            f"lanes = ((const int*)argument0)[{number}];",
            f"lane = {'block' if width == 1 else f'block * {width} + thread'};",
            f"if (block >= 0 && lane < lanes) return function{number}(lanes, lane, thread, shared, {arguments});",
            f"block -= (lanes + {width - 1}) / {width};",
        ]
    signature = ", ".join(f"void* argument{index}" for index in range(next_output))
    bounds = f"{THREADS}, {_NARROW_BLOCKS if all(function.is_narrow for function in functions) else 1}"
    shared_bytes = max(_ALIGNMENT, *(function.shared_bytes for function in functions))
    lines += [
        f'extern "C" __global__ void __launch_bounds__({bounds}) {KERNEL}({signature}) {{',
        f"alignas({_ALIGNMENT}) __shared__ char shared[{shared_bytes}];",
        "int lanes, lane, block = blockIdx.x, thread = threadIdx.x;",
    ]
    return "\n".join([*lines, *calls, "}"])
