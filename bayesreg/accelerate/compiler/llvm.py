"""Optimise LLVM's assembly for this processor, turn it into an object file, and load that."""

from __future__ import annotations

import struct
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding

binding.initialize_native_target()
binding.initialize_native_asmprinter()


@cache
def processor() -> tuple[str, str, str]:
    """The platform, the processor's name, and the instructions that it has."""
    features = ""
    with suppress(RuntimeError):  # LLVM cannot list them on every platform.
        features = binding.get_host_cpu_features().flatten()
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def identity() -> str:
    """All but its assembly that decides what an object file holds."""
    return " ".join([llvmlite.__version__, *processor()])


def _machine() -> Any:
    """LLVM's description of this processor, for code that is loaded into the running process."""
    triple, name, features = processor()
    target = binding.Target.from_triple(triple)
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(name, features, opt=3, reloc=relocation, jit=True)


def number(value: float) -> str:
    """A float as LLVM's assembly writes it exactly."""
    return "0x" + struct.pack(">d", value).hex()


def optimised(parts: Collection[str], public: Collection[str]) -> Any:
    """One optimised module from several in assembly, which exposes the ``public`` functions."""
    machine = _machine()
    whole = binding.parse_assembly("")
    whole.triple, whole.data_layout = machine.triple, str(machine.target_data)
    for part in map(binding.parse_assembly, parts):
        part.triple, part.data_layout = whole.triple, whole.data_layout
        whole.link_in(part)
    for function in whole.functions:
        if not function.is_declaration and function.name not in public:
            function.linkage = "internal"
    whole.verify()
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = True
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(whole, builder)
    return whole


def object_file(module: Any) -> bytes:
    """The machine code of a module."""
    return bytes(_machine().emit_object(module))


class Loaded:
    """An object file in memory. Its functions can be called for as long as this is alive."""

    def __init__(self, content: bytes, symbols: dict[str, int]) -> None:
        """Load the ``content``, which may call the C library and the functions at ``symbols``."""
        for name, address in symbols.items():
            binding.add_symbol(name, address)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(content))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        """The address of a function."""
        address = int(self._engine.get_function_address(name))
        assert address, name
        return address
