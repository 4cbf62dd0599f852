"""The accelerated `Density`: the tuned model, compiled once for each combination of priors."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import types

from bayesreg.accelerate import pilot, pymc_likelihood, tuned
from bayesreg.accelerate.given_sigma import GivenSigma
from bayesreg.accelerate.kernels import calls, native, numba_cache, packing
from bayesreg.base import cache, threads
from bayesreg.base.errors import PerformanceWarning, warn
from bayesreg.base.progress import progress_bar
from bayesreg.model.conjugacy import GeneralisedSVD
from bayesreg.model.density import Density, Values
from bayesreg.model.priors.block import PriorBlock
from bayesreg.model.priors.relative import NoiseScaledPrior
from bayesreg.model.spec import Spec
from bayesreg.numerics.whitening import Whitening

_MANY = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
_PROGRAMS: dict[Hashable, Program] = {}
_LOCK = threading.RLock()


class Program(NamedTuple):
    """A compiled PyTensor function, and its machine code's address if that could be found."""

    function: Any
    address: int | None


def _address(function: Any) -> int | None:
    """The address of a PyTensor function's machine code; None, with a warning, if hidden."""
    try:
        jitted = function.vm.jit_fn
        # It takes *args, and Numba passes a tuple's items as it passes separate arguments.
        signature = (types.Tuple(calls.ARGUMENTS),)
        jitted.compile(signature)
        overload = jitted.overloads[signature]
        (result,) = overload.signature.return_type
        if result.ndim != 1 or result.layout != "C" or str(result.dtype) != "float64":
            raise TypeError(f"it returns {result}")
        name = overload.fndesc.llvm_func_name
        return int(overload.library.get_pointer_to_function(name)) or None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        warn(
            f"This version of PyTensor or Numba hides its machine code ({error}), so the model is "
            f"called through Python. The answer is the same. Upgrade bayesreg for full speed.",
            PerformanceWarning,
        )
        return None


def program(blocks: Sequence[PriorBlock], progress: bool | None = False) -> Program:
    """Compile the log posterior for these kinds of prior, or load it from the disk cache."""
    key = tuple(block.key for block in blocks)
    with _LOCK:
        if key not in _PROGRAMS:
            cache.announce()
            bar = progress_bar("Compiling (slow only the first time)", None, progress)
            with bar, numba_cache.checked():
                data = tuned.inputs(blocks, np.zeros(1, dtype=np.int64))
                function = tuned.compile_model(tuned.build(blocks, data))
                _PROGRAMS[key] = Program(function, _address(function))
        return _PROGRAMS[key]


@dataclass(frozen=True, eq=False)
class TunedDensity(Density):
    """The `Density` of the tuned model, whose log-likelihood is a compiled ``kernel``.

    With ``heavy``, batches of points are spread over the cores.
    """

    blocks: tuple[PriorBlock, ...]
    program: Program
    kernel: packing.Kernel
    factors: tuple[float, float] = (1.0, 1.0)
    heavy: bool = False
    packed: tuned.Inputs | None = None
    in_python: bool = False

    follows_data = True

    @classmethod
    def of(
        cls, spec: Spec, progress: bool | None = False, *, rows: bool = True, loops: bool = True
    ) -> TunedDensity:
        """Compile a model's log posterior, in coordinates that suit a sampler.

        Without ``rows``, or if each evaluation would read a Dask table, it is the prior alone.
        Without compiled ``loops`` over the rows, the likelihood is the PyMC model's own.
        """
        blocks = tuple(pilot.arranged(spec))
        compiled = program(blocks, progress)
        if not rows or spec.needs_passes:
            return cls(blocks, compiled, packing.linear(np.zeros(0)))
        if not loops:
            with progress_bar("Compiling the likelihood", None, progress):
                return cls(blocks, compiled, pymc_likelihood.kernel(spec), in_python=True)
        heavy = not spec.summarised and spec.training.cells > 20_000
        return cls(blocks, compiled, tuned.kernel(spec), heavy=heavy)

    def with_blocks(self, blocks: Sequence[PriorBlock]) -> TunedDensity:
        """The same posterior, in the coordinates of other prior blocks."""
        return replace(self, blocks=tuple(blocks), program=program(blocks), packed=None)

    def with_kernel(self, kernel: packing.Kernel) -> TunedDensity:
        """The same prior with another compiled likelihood, which is cheap to evaluate."""
        return replace(self, kernel=kernel, heavy=False, packed=self.inputs)

    def linearised(
        self, gradient: Any = (), factors: tuple[float, float] | None = None
    ) -> TunedDensity:
        """A copy in which a fixed ``gradient`` in theta stands in for the likelihood.

        By default it is the prior alone. ``factors`` multiply the log prior and the log Jacobian.
        """
        kernel = packing.linear(np.array(gradient, dtype=float))
        factors = factors or self.factors
        return TunedDensity(self.blocks, self.program, kernel, factors, packed=self.inputs)

    @cached_property
    def inputs(self) -> tuned.Inputs:
        """The arrays that the compiled function takes after ``u``."""
        packed = self.packed or tuned.inputs(self.blocks, self.kernel.table)
        numbers = packed.numbers.copy()
        numbers[:2] = self.factors
        return packed._replace(numbers=numbers, table=self.kernel.table)

    @cached_property
    def order(self) -> np.ndarray:
        """The index in theta of each entry of the compiled function's output."""
        return np.concatenate([block.indices for block in self.blocks])

    def env(self, whitening: Whitening | None = None) -> packing.Record:
        """The C record of addresses and sizes that the entry points in ``kernels.calls`` read."""
        arrays = self.inputs._asdict()
        for name in ("centre", "diagonal", "dense", "columns"):
            arrays[name] = getattr(whitening, name) if whitening else np.zeros(0)
        sizes = {f"{name}_size": len(array) for name, array in arrays.items()}
        sizes |= {"size": self.size, "width": calls.HEAD + self.size + len(self.order)}
        return packing.Record.of(calls.ENV, function=self.program.address, **arrays, **sizes)

    def __call__(self, points: np.ndarray) -> Values:
        """The log posterior, its parts, its gradient and theta, at each unconstrained point."""
        points = np.ascontiguousarray(np.atleast_2d(points), dtype=float)
        size = self.size
        out = np.empty((len(points), calls.HEAD + size + len(self.order)))
        fill = self._through_python if self.program.address is None else self._native
        fill(points, out)
        theta = np.empty((len(points), len(self.order)))
        theta[:, self.order] = out[:, calls.HEAD + size :]
        logp, likelihood, prior, jacobian = out[:, : calls.HEAD].T
        return Values(
            logp, likelihood, prior, jacobian, out[:, calls.HEAD : calls.HEAD + size], theta
        )

    def _through_python(self, points: np.ndarray, out: np.ndarray) -> None:
        """Fill each row of ``out`` by calling the compiled function from Python."""
        with _LOCK:
            out[:] = [self.program.function(u, *self.inputs)[0] for u in points]

    @cached_property
    def _many(self) -> tuple[Any, packing.Record]:
        """The C function that evaluates many points in one call, and the record that it reads."""
        return _MANY(native.compiled(calls.many, calls.MANY).address), self.env()

    def _native(self, points: np.ndarray, out: np.ndarray) -> None:
        """Fill each row of ``out`` by calling the compiled function from C, without the GIL."""
        function, env = self._many

        def run(start: int, count: int = 16) -> None:
            """Evaluate up to ``count`` points from row ``start`` on, writing into ``out``."""
            addresses = (env.table.ctypes.data, points[start:].ctypes.data, out[start:].ctypes.data)
            function(*addresses, min(count, len(points) - start))

        if not self.heavy or len(points) <= 16:
            run(0, len(points))
            return
        # Short calls also let Ctrl-C through.
        threads.parallel_map(run, range(0, len(points), 16))

    def theta(self, points: np.ndarray) -> np.ndarray:
        """The parameters as reported, at each row of ``points``."""
        prior = self.linearised()
        points = np.atleast_2d(points)
        starts = range(0, len(points), 500)
        return np.vstack(
            threads.parallel_map(lambda at: prior(points[at : at + 500]).theta, starts)
        )

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map each row of parameters ``theta`` to the sampler's unconstrained coordinates."""
        return np.hstack([block.unconstrain(np.atleast_2d(theta)) for block in self.blocks])

    def for_map(self) -> TunedDensity:
        """The log prior alone, without a Jacobian, as the MAP estimate uses it."""
        blocks = [block.for_map() for block in self.blocks]
        return self.with_blocks(blocks).linearised(factors=(1, 0))

    def guided(self, spec: Spec, theta: np.ndarray) -> TunedDensity:
        """The same posterior, reparametrised for the likelihood's curvature near ``theta``.

        Effects that the data pin down are centred, and the others are left non-centred.
        """
        return self.with_blocks(pilot.guided(spec, theta))

    def given_sigma(self, spec: Spec, sigma: float) -> TunedDensity:
        """A linear model's posterior, with the coefficients whitened exactly at every sigma."""
        root = spec.root()
        width = spec.layout.width
        assert root is not None
        gsvd = GeneralisedSVD.of(spec.moments.r, root, sigma)
        own = np.arange(width)
        needs = np.array([width])
        block = GivenSigma(name="coef", indices=own, needs=needs, labels=(), gsvd=gsvd, prior=root)
        return self.with_blocks([spec.blocks[0], block])

    @cached_property
    def _noise_scaled(self) -> list[NoiseScaledPrior]:
        """The blocks whose priors widen with the noise."""
        return [block for block in self.blocks if isinstance(block, NoiseScaledPrior)]

    @cached_property
    def _scaled_indices(self) -> list[int]:
        """The indices in theta of the parameters whose priors widen with the noise."""
        return [index for block in self._noise_scaled for index in block.indices.tolist()]

    def bounded(self, u: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
        """A mask of the coordinates ``u`` that are logs or logits of bounded parameters."""
        stretched = jacobian[self.order, np.arange(len(u))] != 1
        return stretched & ~np.isin(self.order, self._scaled_indices)

    def jacobian(self, u: np.ndarray) -> np.ndarray:
        """The matrix of derivatives of the parameters theta in the coordinates, at one ``u``.

        Most parameters depend on one coordinate alone, so one gradient gives all of theirs.
        """
        coupled = {0, *(int(index) for block in self.blocks for index in block.coupled)}
        slope = np.zeros((len(u), len(u)))
        indices = np.arange(len(u))
        alone = ~np.isin(indices, [*coupled, *self._scaled_indices])
        slope[self.order, indices] = self.linearised(alone, (0, 0))(u).gradient[0]
        for index in coupled:
            slope[index] = self.linearised(indices == index, (0, 0))(u).gradient[0]
        # A pass of the graph for each of these slopes would take longer than the likelihood does.
        for block in self._noise_scaled:
            own, by_noise = block.derivatives(self.theta(u)[0])
            slope[block.indices] = by_noise @ slope[block.noise.indices]
            slope[block.indices, np.argsort(self.order)[block.indices]] = own
        return slope

    def sample_natively(
        self, whitening: Whitening, start: Callable[[int], np.ndarray], run: Callable[..., Any]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]] | None:
        """Run nutpie on the density's machine code; None if that cannot be called directly.

        Returns the whitened draws and the sampler's statistics.
        """
        from bayesreg.accelerate import nutpie_bridge

        if self.program.address is None:
            return None
        return nutpie_bridge.sample(self.env(whitening), self.size, start, run)
