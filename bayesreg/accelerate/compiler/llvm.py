"""Optimise LLVM's assembly for this processor, turn it into an object file, and load that."""

from __future__ import annotations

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
    """This process's platform, its processor's name, and the instructions that it has."""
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


def linked(parts: Collection[str | bytes | Any], public: Collection[str]) -> Any:
    """One module from several, as assembly, bitcode or modules, with only ``public`` exposed."""
    machine = _machine()
    whole = binding.parse_assembly("")
    whole.triple, whole.data_layout = machine.triple, str(machine.target_data)
    for part in parts:
        if isinstance(part, str | bytes):
            part = (binding.parse_assembly if isinstance(part, str) else binding.parse_bitcode)(part)
        part.triple, part.data_layout = whole.triple, whole.data_layout
        whole.link_in(part)
    for value in (*whole.functions, *whole.global_variables):
        if not value.is_declaration and value.name not in public:
            value.linkage = "internal"
    whole.verify()
    return whole


def renamed(assembly: str, old: str, new: str, inline: bool) -> Any:
    """A module in which one function has a new name, and may be marked to be inlined always."""
    module = binding.parse_assembly(assembly)
    function = module.get_function(old)
    function.name = new
    if inline:
        function.add_function_attribute("alwaysinline")
    return module


def optimised(module: Any, vectorise: bool = True) -> Any:
    """Optimise a module in place, and give it back."""
    options = binding.create_pipeline_tuning_options(speed_level=3 if vectorise else 1)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = vectorise
    builder = binding.create_pass_builder(_machine(), options)
    builder.getModulePassManager().run(module, builder)
    return module


def foreign(module: Any) -> set[str]:
    """The names that a module needs from outside, apart from LLVM's own."""
    values = (*module.functions, *module.global_variables)
    return {v.name for v in values if v.is_declaration and not v.name.startswith("llvm.")}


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
