"""Saved models come back whole, and bad files are refused by name."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hierlearn as hl
from hierlearn.priors import DefaultPriors
from tests import golden
from tests.helpers import ESTIMATORS, experiment, hasty, small

ODD = "Tëil/nehmer nr"
REPORT = """
import pickle, sys, warnings, hierlearn as hl
from tests.io.test_storage import report
warnings.simplefilter("ignore")
jobs = pickle.load(sys.stdin.buffer)
pickle.dump([report(hl.load(path), data) for path, data in jobs], sys.stdout.buffer)
"""


def report(model, data):
    return [
        pd.Series([repr(model), model.n_features_in_, *model.feature_names_in_]),
        pd.Series(model.predict(data.assign(**{ODD: "new"}))),
        pd.Series(model.log_density(data)),
        model.summary(),
        model.group_effects(),
        model.priors_,
        model.compare(method=["waic", "loo", "bayes_factor"]),
    ]


@pytest.mark.filterwarnings("ignore::hierlearn.ReliabilityWarning")
def test_every_estimator_is_identical_in_a_new_process(tmp_path):
    jobs, expected = [], []
    for kind in ESTIMATORS:
        model, data = small(kind)
        data = data.assign(subject=data.subject.map("Zoë {}/b".format)).rename(
            columns={"subject": ODD}
        )
        renamed = {
            key: value.replace("subject", f"`{ODD}`" if "~" in value else ODD)
            if isinstance(value, str)
            else [ODD, "item"]
            for key, value in model.get_params().items()
            if "subject" in str(value)
        }
        hasty(model.set_params(**renamed), data)
        jobs.append((tmp_path / f"{kind} é.nc", data))
        model.save(jobs[-1][0])
        expected.append(report(model, data))
        assert (
            len(model.idata_.posterior.data_vars) > len(model.summary()) and model.model_.free_RVs
        )
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", REPORT], input=pickle.dumps(jobs), capture_output=True, cwd=root
    )
    assert done.returncode == 0, done.stderr.decode()
    for ours, theirs in zip(expected, pickle.loads(done.stdout), strict=True):
        for left, right in zip(ours, theirs, strict=True):
            assert left.equals(right), (left, right)


def test_priors_categories_dropped_rows_and_later_changes_survive(tmp_path):
    data = (
        experiment()
        .set_axis(np.arange(144) * 2)
        .assign(cond=lambda t: pd.Categorical(t.cond, list("cab")))
    )
    data.loc[4, "x"] = np.nan
    priors = {"poly(x, 2)": hl.Prior("Laplace", mu=np.float64(0), b=9), "sigma": 1}
    model = hasty(
        hl.HierarchicalNormal(
            "y ~ . - x - hit + poly(x, 2) + (1|subject)", priors=priors, missing="drop"
        ),
        data,
    )
    model.set_params(formula="y ~ 1").save(tmp_path / "model.nc")
    loaded = hl.load(tmp_path / "model.nc")
    assert loaded.priors == priors and loaded.n_dropped_ == 1 and "poly" in loaded.formula
    assert loaded.summary().equals(model.summary())
    with pytest.warns(hl.ReliabilityWarning):
        assert hl.compare([model, loaded], "waic").elpd_waic_diff.abs().max() == 0


def test_a_saved_model_does_not_notice_a_change_of_defaults(tmp_path, monkeypatch):
    cases, expected = golden.cases(), {}
    for name in ("numbers", "factor_slopes", "labels", "dual", "first_trial_blank", "at_chance"):
        model = hasty(*cases[name])
        model.save(tmp_path / name)
        expected[name] = golden.numbers(model)
    other = DefaultPriors.around(1, 3, unit=2)
    for target, value in {
        "priors.MILD_TAILS": 9.0,
        "resolution.covariances.DEFAULT_CORRELATION": hl.Prior("LKJ", eta=7),
        "resolution.blocks.DEFAULT_CORRELATION": hl.Prior("LKJ", eta=7),
        "resolution.correlations.WISHART_EXTRA_DEGREES": 8,
        "resolution.competition.NEGLIGIBLE_SHARE": 2,
        "family.success_labels.usual_success": lambda _: None,
        "models.recognition.STRENGTH_PRIORS": other,
        "models.learning.RATE_PRIORS": other,
        "models.mass_at_chance._person_slopes": lambda *_: None,
    }.items():
        monkeypatch.setattr(f"hierlearn.{target}", value)
    for name, numbers in expected.items():
        assert golden.numbers(hl.load(tmp_path / name)) == numbers
        assert not hasty(*cases[name]).priors_.equals(hl.load(tmp_path / name).priors_)


def test_a_version_1_file_still_opens():
    model = hl.load(Path(__file__).parents[1] / "files" / "version-1" / "first.nc")
    saved = xr.load_dataset(Path(__file__).parents[1] / "files" / "version-1" / "first.nc")
    intercept, slope = saved["coefficients_0"].to_numpy()
    assert model.formula == "Reaction ~ Days + (Days|Subject)"
    assert model.predict(pd.DataFrame({"Days": [3]}), "typical")[0] == pytest.approx(
        (intercept + 3 * slope).mean()
    )


def test_bad_files_are_refused_with_their_name_and_cause(tmp_path, sleep_fit):
    good = tmp_path / "good.nc"
    sleep_fit.save(good)
    content, dataset = good.read_bytes(), xr.load_dataset(good)
    middle = len(content) // 2
    (tmp_path / "cut.nc").write_bytes(content[:middle])
    (tmp_path / "flipped.nc").write_bytes(content[:middle] + bytes(64) + content[middle + 64 :])
    (tmp_path / "pickle.nc").write_bytes(pickle.dumps(sleep_fit))
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "foreign.nc")
    dataset.assign_attrs(hierlearn_format_version=99).to_netcdf(tmp_path / "newer.nc")
    dataset.assign({"column:Days": dataset["column:Days"] + 1}).to_netcdf(tmp_path / "edited.nc")
    dataset.drop_vars("effects:Intercept|Subject").to_netcdf(tmp_path / "partial.nc")
    widened = dataset.description.replace('"nu": 4.0', '"nu": 5.0')
    dataset.assign_attrs(description=widened).to_netcdf(tmp_path / "prior.nc")
    calling = dataset.description.replace('"HalfStudentT"', '"sample"')
    dataset.assign_attrs(description=calling).to_netcdf(tmp_path / "code.nc")
    causes = {
        "prior": "log prior.*altered",
        "code": "cannot be 'sample'",
        "cut": "cut off",
        "flipped": "damaged",
        "pickle": "not a netCDF",
        "foreign": "not one that hierlearn",
    }
    for name, cause in (
        causes | {"newer": "version 99.*Upgrade", "edited": "altered", "partial": "damaged"}
    ).items():
        with pytest.raises(hl.StorageError, match=rf"{name}\.nc.*{cause}"):
            hl.load(tmp_path / f"{name}.nc")


def test_the_draft_of_a_file_lies_beside_it_and_is_never_left_behind(
    sleep_fit, tmp_path, monkeypatch
):
    drafts, real = [], os.replace
    monkeypatch.setattr(os, "replace", lambda draft, to: drafts.append(draft) or real(draft, to))
    sleep_fit.save(tmp_path / "model.nc")
    assert drafts[0].parent == tmp_path and os.listdir(tmp_path) == ["model.nc"]
