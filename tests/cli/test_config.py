import inspect
import tomllib
from pathlib import Path

import pytest

import bayesreg as br
from bayesreg import inference
from bayesreg.cli import config, sections
from bayesreg.model import families

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))
DATA = '[data]\ndataset = "penguins"\n'
MODEL = '[model]\nformula = "y ~ x"\n'
BASE = DATA + MODEL


def parse(text, folder=Path()):
    return config.parse(tomllib.loads(text), folder)


def test_the_smallest_config_has_defaults():
    run = parse(BASE)
    assert (run.test, run.split, run.scheduler, run.prob) == (None, None, None, 0.9)
    assert run.jobs == {"fit": config.Job("model", {"formula": "y ~ x"}, {"method": "nuts"})}


@pytest.mark.parametrize("method", config.METHODS)
def test_every_method_may_go_without_accelerators(method):
    run = parse(BASE + f'[fit]\nmethod = "{method}"\naccelerate = false')
    assert run.jobs["fit"].fit == {"method": method, "accelerate": False}


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_shipped_configs_load_and_hold_rows_out(path):
    run = config.load(path)
    assert run.title
    assert run.split["test_size"] == 0.25
    assert run.data.dataset in br.datasets.names()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "[fit]\ndraw = 10", r"key in \[fit\], 'draw'. Did you mean 'draws'"),
        (BASE + "[outpt]\nprob = 0.5", "top-level key 'outpt'. Did you mean 'output'"),
        (BASE + "draws = 100", r"model.draws is misplaced; put it in \[fit\]"),
        (BASE + 'title = "a"', "model.title is misplaced; put it at the top level"),
        (BASE + '[models.a]\nmethod = "vi"', r"put it in \[models.a.fit\]"),
        (BASE + '[fit]\ndraws = "100"', "fit.draws must be a whole number.*got '100'"),
        (BASE + "[fit]\nchains = true", "fit.chains must be a whole number.*got true"),
        (BASE + '[fit]\naccelerate = "no"', "fit.accelerate must be true or false"),
        (BASE + "[output]\nprob = 90", "output.prob must be a number between 0 and 1"),
        (BASE + "[output]\nprob = nan", "output.prob must be a number between 0 and 1"),
        (BASE + '[fit]\nmethod = "laplce"', "fit.method 'laplce'. Did you mean 'laplace'"),
        (BASE + "[fit]\nresample = true", 'fit.resample needs the method "laplace" or "vi"'),
        (BASE + '[models.a.fit]\nmethod = "exact"\ntune = 5', "models.a.fit.tune needs the method"),
        (BASE + "[test]\nseed = 1", "either size.*or path"),
        (BASE + '[test]\nsize = 0.2\npath = "a.csv"', "but not both"),
        (BASE + '[test]\npath = "a.csv"\nseed = 1', "test.seed has no effect"),
        (BASE + "[test]\nsize = 1.5", "test.size must be"),
        (BASE + "[models]", r"\[models\] is empty"),
        (BASE + '[models]\nformula = "y ~ x"', "models.formula must be a table"),
        (BASE + '[models."../a"]', "because it names files"),
        (BASE + "[models.a]\n[models.A]", "differ from the others in more than case"),
        (BASE + "[model.priors]\nx = 1", 'model.priors."x" must be a table with the key dist'),
        (BASE + '[model.priors]\ndist = "Normal"', "must say what each prior is for"),
        (BASE + '[model.priors.a]\ndist = "MvNormal"\nparameters = "x"', "parameters must be"),
        (BASE + 'family = "poison"', "model.family 'poison'. Did you mean 'poisson'"),
        (BASE + '[models.a]\nmissing = "dorp"', "models.a.missing 'dorp'. Did you mean 'drop'"),
        (BASE + 'family = "poison"\n[models.a]\nfamily = "gamma"', "model.family 'poison'"),
        (BASE + '[models.a]\nfamily = "poison"', "models.a.family 'poison'"),
        (BASE + "[output]\nzzz = 1", "Expected one of: 'prob', 'plots', 'include_data'"),
        (BASE + "sigma = true", "model.sigma must be a number, or a column name; got true"),
        (BASE + "[models.a]\nfit = 1", "models.a.fit must be a table; got 1"),
        (BASE + '[model.priors.a]\ndist = "MvNormal"\nparameters = []', "parameters must be"),
        (DATA, "model.formula is missing"),
        (MODEL, "needs either path"),
        (DATA + 'sep = ";"\n' + MODEL, "data.sep does not apply to a bundled"),
        ('[data]\npath = "s3://a/b"\n' + MODEL, "must be a local file or folder"),
        ('[data]\npath = "a"\nscheduler = " "\n' + MODEL, "data.scheduler is empty"),
        ('[data]\npath = "a"\nscheduler = "b"\ndask = false\n' + MODEL, "needs Dask"),
        ('[data]\npath = "a"\ndask = true\nsep = ";"\n' + MODEL, "does not apply to Parquet"),
    ],
    ids=lambda value: "" if "\n" in value else value[:30],
)
def test_a_mistake_names_its_key(text, message):
    with pytest.raises(br.BayesRegError, match=message):
        parse(text)


def test_models_inherit_what_they_share_and_what_their_method_takes():
    jobs = parse(
        BASE
        + """missing = "drop"
        [fit]
        draws = 200
        tune = 50
        [models.a]
        [models.b]
        formula = "y ~ z"
        fit = { method = "exact", draws = 300 }
        """
    ).jobs
    assert jobs["a"].fit == {"method": "nuts", "draws": 200, "tune": 50}
    assert jobs["b"].fit == {"method": "exact", "draws": 300}
    assert jobs["b"].model == {"formula": "y ~ z", "missing": "drop"}


def test_a_family_needs_only_its_line_in_the_registry(monkeypatch):
    monkeypatch.setitem(families.REGISTRY, "counts", families.REGISTRY["poisson"])
    for name in ("linear", "logistic", *families.REGISTRY):
        assert parse(f'{BASE}family = "{name}"').jobs["fit"].model["family"] == name


def test_a_joint_prior_gets_a_tuple_key():
    text = '[model.priors.both]\nparameters = ["x", "z"]\ndist = "MvNormal"\nmu = [0, 0]'
    priors = parse(BASE + text).jobs["fit"].model["priors"]
    assert priors == {("x", "z"): {"dist": "MvNormal", "mu": [0, 0]}}


def test_paths_are_relative_to_the_config_and_a_test_file_reads_like_the_data(tmp_path):
    (tmp_path / "sub").mkdir()
    file = tmp_path / "sub" / "run.toml"
    text = '[data]\npath = "a.csv"\nsep = ";"\nskip_rows = [2]\n[test]\npath = "../b.csv"\n'
    file.write_text(text + MODEL, encoding="utf-8-sig")
    run = config.load(file)
    assert run.data.path == tmp_path / "sub" / "a.csv"
    assert run.test.path.resolve() == tmp_path / "b.csv"
    assert run.test.options == {"sep": ";"}


@pytest.mark.parametrize(
    ("test", "keys"),
    [
        ("b.DTA", {"encoding", "numbers", "na_values"}),
        ("b.sav", {"numbers", "na_values"}),
        ("b.csv", {"numbers", "na_values"}),
        ("b.parquet", set()),
    ],
)
def test_a_test_file_of_another_format_keeps_the_meaning_of_the_values(test, keys):
    data = '[data]\npath = "a.dta"\nencoding = "cp1250"\nnumbers = ["x"]\nna_values = ["99"]\n'
    run = parse(f'{data}[test]\npath = "{test}"\n{MODEL}')
    assert run.test.options == {key: run.data.options[key] for key in keys}


def test_a_folder_is_read_with_dask_and_changes_the_default_method(tmp_path):
    (tmp_path / "parts").mkdir()
    text = '[data]\npath = "parts"\n' + MODEL + '[models.a]\n[models.b]\nfamily = "poisson"'
    run = parse(text, tmp_path)
    assert run.data.dask
    assert [job.fit["method"] for job in run.jobs.values()] == ["nuts", "laplace"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot be read"), (b"a = ", "not valid TOML"), (b"\xff\xfe\x00", "not UTF-8")],
)
def test_a_file_that_is_no_config_is_named(tmp_path, content, message):
    file = tmp_path / "run.toml"
    if content:
        file.write_bytes(content)
    with pytest.raises(br.BayesRegError, match=f"run.toml .*{message}"):
        config.load(file)


def test_keys_keep_up_with_the_library():
    import importlib

    def keywords(function):
        return set(inspect.signature(function).parameters)

    assert set(config.READING) == keywords(br.read_table) - {"path"}
    assert set(sections.SECTIONS["model"]) == keywords(br.glm) - {"data", "intercept", "functions"}
    assert set(sections.SECTIONS["fit"]) == set(config.FIT).union(*config.METHODS.values())
    assert set(config.METHODS) == set(inference.REGISTRY)
    for method, module in inference.REGISTRY.items():
        own = keywords(importlib.import_module(module).fit) - {"spec", *config.FIT}
        assert set(config.METHODS[method]) == own
