"""Each library's whole call from a table to 4 chains of 1,000 draws on 2 cores."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# The families that rstanarm's stan_glm has.
GLMS = ("gaussian", "bernoulli", "poisson", "negativebinomial")
_BAMBI_NAMES = {"ordinal": "cumulative", "zeroinflated_poisson": "zero_inflated_poisson"}


def _bayesreg(workload, data, seed, brief=False):
    import bayesreg as br

    options = {"censored": "censored"} if workload.censored else {}
    model = br.glm(workload.formula(data), data, family=workload.family, **options)
    fit = model.fit(seed=seed, cores=2)
    # Not fit.idata, whose Cholesky factors have constant entries, which have no ESS of their own.
    return lambda: fit.to_arviz()["posterior"]


def _bambi(workload, data, seed, brief=False, **options):
    import bambi as bmb

    # Dense dummy columns for thousands of levels would be a needless handicap.
    bmb.config["SPARSE_DOT"] = any(data[g].nunique() > 1000 for g in workload.groups)
    # Its nearest model to a penalised spline is a Gaussian process on as many basis functions.
    formula = re.sub(r"\bs\((\w+)\)", r"hsgp(\1, m=10, c=1.5)", workload.formula(data))
    if workload.censored:
        formula = formula.replace("y ~", "censored(y, censored) ~")
        data = data.assign(censored=np.where(data["censored"], "right", "none"))
    model = bmb.Model(formula, data, family=_BAMBI_NAMES.get(workload.family, workload.family))
    options |= {"draws": 10, "tune": 10} if brief else {}
    tree = model.fit(chains=4, cores=2, random_seed=seed, progressbar=False, **options)
    return lambda: tree["posterior"]


_bambi_nutpie = functools.partial(_bambi, inference_method="nutpie")
_bambi_low_rank = functools.partial(_bambi_nutpie, nuts={"adaptation": "low_rank"})


@functools.cache
def _numpyro_sampler(family, large):
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    import numpyro
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()

    def model(x, y, centre, scale, widths):
        level = numpyro.sample("level", dist.Normal(centre, 2.5 * scale))
        eta = level + x @ numpyro.sample("slopes", dist.Normal(0, widths))
        if family == "gaussian":
            noise = numpyro.sample("sigma", dist.Exponential(1 / scale))
            numpyro.sample("y", dist.Normal(eta, noise), obs=y)
        else:
            numpyro.sample("y", dist.Bernoulli(logits=eta), obs=y)

    options = {"num_warmup": 1000, "num_samples": 1000, "num_chains": 4, "progress_bar": False}
    # On 50,000 rows, parallel chains leak memory until the process is killed.
    options["chain_method"] = "vectorized" if large else "parallel"
    return MCMC(NUTS(model, dense_mass=True), jit_model_args=True, **options)


def _numpyro(workload, data, seed, brief=False):
    sampler = _numpyro_sampler(workload.family, len(data) > 10_000)
    import jax

    x, y = data[workload.predictors(data)].to_numpy(float), data["y"].to_numpy()
    centre, scale = (y.mean(), y.std()) if workload.family == "gaussian" else (0.0, 1.0)
    sampler.run(jax.random.key(seed), x - x.mean(axis=0), y, centre, scale, 2.5 * scale / x.std(0))
    draws = jax.device_get(sampler.get_samples(group_by_chain=True))

    def posterior():
        import arviz as az

        return az.from_dict({"posterior": draws})["posterior"]

    return posterior


def why_no_rstanarm():
    """The reason why rstanarm cannot run, or None."""
    if not shutil.which("Rscript"):
        return "Rscript is not on the PATH; conda-forge has r-rstanarm"
    if subprocess.run(["Rscript", "-e", "library(rstanarm)"], capture_output=True).returncode:
        return "R has no rstanarm; conda-forge has r-rstanarm"
    return None


def _rstanarm(workload, data, seed, brief=False):
    if brief:  # Each fit is a new process, which times itself once it has loaded.
        return None
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "data.csv"), index=False)
        arguments = folder, workload.formula(data), workload.family, str(seed), "1000"
        script = Path(__file__).with_name("rstanarm.R")
        seconds = float(subprocess.check_output(["Rscript", script, *arguments]).split()[-1])
        draws = np.fromfile(Path(folder, "draws")).reshape(-1, 4, 1000)

    def posterior():
        import arviz as az

        return az.from_dict({"posterior": {"theta": np.moveaxis(draws, 0, -1)}})["posterior"]

    posterior.seconds = seconds
    return posterior


# Each fit returns a function that gives its draws, so that measuring them is not timed. A brief
# fit only has to fill the caches.
CONTENDERS = {
    "bayesreg": (_bayesreg, {}),
    "Bambi": (_bambi, {}),
    "Bambi, PyMC": (functools.partial(_bambi, inference_method="pymc"), ONE_THREAD),
    "Bambi, nutpie": (_bambi_nutpie, ONE_THREAD),
    "Bambi, low-rank": (_bambi_low_rank, ONE_THREAD),
    "NumPyro, dense": (_numpyro, {}),
    "rstanarm": (_rstanarm, ONE_THREAD),
}


def peers(workload):
    """The contenders that suit a workload."""
    if not workload.peers:
        return []
    if workload.smooth:
        # With nutpie, Bambi fails on the commas in the name of an hsgp term.
        return ["Bambi, PyMC"] if why_no_rstanarm() else ["rstanarm"]
    if workload.family not in GLMS:
        return ["Bambi, low-rank"]
    if workload.terms:
        return ["Bambi, nutpie", "rstanarm"]
    if workload.groups:
        return ["Bambi", "Bambi, nutpie", "Bambi, low-rank", "rstanarm"]
    with_numpyro = workload.family in ("gaussian", "bernoulli")
    return ["Bambi", "Bambi, low-rank", "rstanarm"] + ["NumPyro, dense"] * with_numpyro
