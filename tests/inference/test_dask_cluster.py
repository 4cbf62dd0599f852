"""Fits on a real cluster of worker processes, one of which is killed on the way."""

import os
import pickle
import signal
import subprocess
import sys
import threading

import dask
import dask.dataframe as dd
import distributed
import pandas as pd
import pytest
import simulated

import bayesreg as br
from bayesreg.data import partitions

FORMULA = "y ~ scale(x) + z + g"


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # With the dashboard off, the scheduler's status page would still take port 8787.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as found,
    ):
        yield found


@pytest.fixture(scope="module")
def rows():
    return simulated.table("bernoulli", n=24_000).sort_values("g", ignore_index=True)


@pytest.fixture(scope="module")
def table(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(rows, npartitions=10).to_parquet(folder, compute_kwargs={"scheduler": "sync"})
    return dd.read_parquet(folder)


@pytest.fixture(scope="module")
def alone(table):
    with dask.config.set(scheduler="synchronous"):
        return br.logistic(FORMULA, table).fit("laplace", draws=125)


def test_a_cluster_gives_the_results_of_one_process_and_of_memory(client, table, rows, alone):
    fit = br.logistic(FORMULA, table).fit("laplace", draws=125)
    pd.testing.assert_frame_equal(fit.draws(), alone.draws(), check_exact=True)
    held = br.logistic(FORMULA, rows).fit("laplace", draws=125, check_draws=500)
    assert ((fit.draws() - held.draws()) / held.draws().std()).abs().max().max() < 0.03
    assert fit.log_evidence().value == pytest.approx(held.log_evidence().value, abs=1e-3)
    some, lazy = rows.iloc[:4800], table.partitions[:2]
    pd.testing.assert_frame_equal(fit.predict(lazy).compute(), fit.predict(some))
    assert fit.test_log_likelihood(lazy).total == pytest.approx(fit.test_log_likelihood(some).total)


def test_a_linear_model_of_a_persisted_table_with_your_own_function(client, table, rows):
    options = {"functions": {"half": lambda x: x / 2}, "weights": "w"}
    found, expected = (
        br.linear("z ~ half(x) + g", data, **options).fit("exact").log_evidence().value
        for data in (table.persist(), rows)
    )
    assert found == pytest.approx(expected, abs=1e-7)


def test_a_fit_is_saved_and_opened_while_a_client_is_active(client, rows, tmp_path):
    fit = br.linear("z ~ x + g", rows[::50]).fit("exact")
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(br.load(tmp_path / "fit.nc").draws(), fit.draws())


def test_bad_input_on_a_worker_is_an_ordinary_error(client, table):
    with pytest.raises(br.errors.BayesRegError, match=r"must be finite.*partition 0.*9 more"):
        br.linear("y ~ log(z)", table)


def test_progress_is_shown_on_a_cluster(client, table, capsys):
    br.logistic("y ~ x", table).fit("laplace", progress=True)
    shown = capsys.readouterr().err
    assert "Scoring 500 draws" in shown
    assert "10 of 10 partitions" in shown


def test_a_worker_passes_a_job_on_without_reading_what_its_tasks_change():
    cache = {}
    received = pickle.loads(pickle.dumps(partitions._Job(cache.setdefault)))
    received.each("filled by a task", threading.Lock())  # A lock cannot be pickled.
    passed_on = pickle.loads(pickle.dumps(received))
    assert passed_on.each("filled by a task", "afresh") == "afresh"
    assert passed_on.token == received.token


def test_killing_a_worker_in_the_middle_of_a_pass_changes_nothing(client, table, alone, tmp_path):
    armed, ours = tmp_path / "armed", set(client.run(os.getpid).values())
    assert os.getpid() not in ours

    def die_once(part):
        # The last partitions come late, so the worker also holds results that are then lost.
        if part.index[0] == 16_800 and os.getpid() in ours and armed.exists():
            armed.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    model = br.logistic(FORMULA, table.map_partitions(die_once, meta=table._meta))
    armed.touch()
    fit = model.fit("laplace", draws=125)
    assert not armed.exists()
    assert len(ours - set(client.run(os.getpid).values())) == 1
    pd.testing.assert_frame_equal(fit.draws(), alone.draws(), check_exact=True)
    assert fit.log_evidence().value == alone.log_evidence().value
    assert fit.diagnostics().values == alone.diagnostics().values


def test_dask_is_not_imported_for_a_table_in_memory():
    code = (
        "import sys, bayesreg as br; rows = br.datasets.load('anes96');"
        "br.linear('age ~ educ', rows).fit('exact').predict(rows); sys.exit('dask' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_benchmark_runs(tmp_path, capsys):
    from benchmarks import large_tables

    assert large_tables.main(["--rows", "20000", "--repeats", "1", "--folder", str(tmp_path)]) == 0
    assert "| 20,000 |" in capsys.readouterr().out
