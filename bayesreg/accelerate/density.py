"""The accelerated `Density`: a tape of the priors, which calls a compiled likelihood."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesreg.accelerate import pilot, tuned
from bayesreg.accelerate.compiler import library
from bayesreg.accelerate.given_sigma import GivenSigma
from bayesreg.accelerate.kernels import packing
from bayesreg.accelerate.kernels.matrices import in_runs
from bayesreg.accelerate.routines.records import HEAD, Record, Tape
from bayesreg.base import cache, threads
from bayesreg.base.progress import stage
from bayesreg.model.conjugacy import GeneralisedSVD
from bayesreg.model.density import Density, Launch, Start, Values
from bayesreg.model.priors.block import PriorBlock
from bayesreg.model.priors.relative import NoiseScaledPrior
from bayesreg.model.spec import Spec
from bayesreg.numerics.whitening import Whitening

_MANY = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, ctypes.c_int64)
_UNWHITENED = dict.fromkeys(("centre", "diagonal", "columns"), 0)


@dataclass(frozen=True, eq=False)
class TunedDensity(Density):
    """The `Density` of the tuned model, whose log-likelihood is a compiled ``kernel``.

    With ``heavy``, batches of points are spread over the cores.
    """

    blocks: tuple[PriorBlock, ...]
    program: tuned.Program
    kernel: packing.Kernel
    factors: tuple[float, float] = (1.0, 1.0)
    heavy: bool = False
    in_python: bool = False

    follows_data = True

    @classmethod
    def of(cls, spec: Spec, *, rows: bool = True, loops: bool = True) -> TunedDensity:
        """A model's log posterior, in coordinates that suit a sampler.

        Without ``rows``, or if each evaluation would read a Dask table, it is the prior alone.
        Without compiled ``loops`` over the rows, the likelihood is the PyMC model's own.
        """
        blocks = tuple(pilot.arranged(spec))
        program = tuned.program(blocks)
        if not rows or spec.needs_passes:
            return cls(blocks, program, packing.linear(np.zeros(0)))
        if not loops:
            from bayesreg.accelerate import pymc_likelihood

            cache.announce()
            with stage("Compiling the likelihood"):
                return cls(blocks, program, pymc_likelihood.kernel(spec), in_python=True)
        heavy = not spec.summarised and spec.training.cells > 20_000
        return cls(blocks, program, tuned.kernel(spec), heavy=heavy)

    def with_blocks(self, blocks: Sequence[PriorBlock]) -> TunedDensity:
        """The same posterior, in the coordinates of other prior blocks."""
        return replace(self, blocks=tuple(blocks), program=tuned.program(blocks))

    def with_kernel(self, kernel: packing.Kernel) -> TunedDensity:
        """The same prior with another compiled likelihood, which is cheap to evaluate."""
        return replace(self, kernel=kernel, heavy=False)

    def linearised(
        self, gradient: Any = (), factors: tuple[float, float] | None = None
    ) -> TunedDensity:
        """A copy in which a fixed ``gradient`` in theta stands in for the likelihood.

        By default it is the prior alone. ``factors`` multiply the log prior and the log Jacobian.
        """
        kernel = packing.linear(np.array(gradient, dtype=float))
        factors = factors or self.factors
        return TunedDensity(self.blocks, self.program, kernel, factors)

    @cached_property
    def order(self) -> np.ndarray:
        """The indices in theta of the blocks' parameters, block by block."""
        return np.concatenate([block.indices for block in self.blocks])

    def _record(self, whole: bool, **whitening: Any) -> Record:
        """The C record that runs the ``whole`` tape, or else only as far as theta."""
        tape, constants = self.program
        return Record.of(
            Tape,
            size=self.size,
            workspace=tape.workspace,
            count=tape.counts[whole],
            steps=tape.steps,
            constants=constants.table,
            likelihood=self.kernel.table,
            result=tape.places[1],
            result_size=whole * (HEAD + self.size),
            theta=tape.places[0],
            theta_size=tape.lengths[0],
            prior_factor=self.factors[0],
            jacobian_factor=self.factors[1],
            owners=(self.program, self.kernel),
            **_UNWHITENED | whitening,
        )

    @cached_property
    def _whole(self) -> Record:
        """The C record that runs the whole tape."""
        return self._record(True)

    def _run(self, record: Record, points: np.ndarray, batch: int) -> np.ndarray:
        """The tape's results and theta at each point, with a ``batch`` for each core in turn."""
        points = np.ascontiguousarray(np.atleast_2d(points), dtype=float)
        fields, function = record.owned, _MANY(library.routine("many"))
        assert points.shape[1] == fields["size"]
        out = np.empty((len(points), fields["result_size"] + fields["theta_size"]))

        def run(start: int) -> None:
            """Evaluate one batch of points from row ``start`` on, writing into ``out``."""
            own = points[start : start + batch]
            if function(
                record.table.ctypes.data, own.ctypes.data, out[start:].ctypes.data, len(own)
            ):
                raise MemoryError

        threads.parallel_map(run, range(0, len(points), batch))
        return out

    def __call__(self, points: np.ndarray) -> Values:
        """The log posterior, its parts, its gradient and theta, at each unconstrained point."""
        # Short calls also let Ctrl-C through.
        out = self._run(self._whole, points, 16 if self.heavy else sys.maxsize)
        end = HEAD + self._whole.owned["size"]
        return Values(out[:, 0], out[:, 1], out[:, 2], out[:, 3], out[:, HEAD:end], out[:, end:])

    def theta(self, points: np.ndarray) -> np.ndarray:
        """The parameters as reported, at each row of ``points``."""
        return self._run(self._record(False), points, 1 + 250_000 // (1 + self.size))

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
        # A pass of the tape for each of these slopes would take longer than the likelihood does.
        for block in self._noise_scaled:
            own, by_noise = block.derivatives(self.theta(u)[0])
            slope[block.indices] = by_noise @ slope[block.noise.indices]
            slope[block.indices, np.argsort(self.order)[block.indices]] = own
        return slope

    def native_sampler(self, whitening: Whitening, start: Start) -> Launch | None:
        """A function that sets nutpie going on the density's machine code."""
        from bayesreg.accelerate import nutpie_bridge

        arrays = {name: getattr(whitening, name) for name in ("centre", "diagonal")}
        arrays = {name: np.ascontiguousarray(array, dtype=float) for name, array in arrays.items()}
        columns = in_runs(whitening.columns)
        runs = columns.owned["runs"]
        runs[:, 0] = whitening.dense[runs[:, 0]]
        record = self._record(True, columns=columns.table, owner=columns, **arrays)
        return partial(nutpie_bridge.launch, record, start)
