"""Methods from outside the package, and the page that tells how to write them."""

import dataclasses
import pickle
import re
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.spatial import distance
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator
from torch import nn

import trafficfsl
from tests.support.commands import run
from trafficfsl import TrafficError, UsageError

PAGE = (Path(__file__).parents[2] / "docs/own-methods.md").read_text()


@pytest.fixture(scope="module")
def page():
    """Run the page's programs, as the module that its entry points name."""
    module = types.ModuleType("my_methods")
    module.results = []
    for program in re.findall("```python\n(.*?)```", PAGE, re.DOTALL):
        exec(program, vars(module))
        module.results += [vars(module).pop("result")] if "result" in vars(module) else []
    return module


@pytest.fixture
def installed(page, tmp_path, monkeypatch):
    """Make it look as if a package with the page's entry points had been installed."""
    points = re.search('"trafficfsl.methods"]\n(.*?)```', PAGE, re.DOTALL)[1].replace('"', "")
    information = tmp_path / "site/my_methods-1.0.dist-info"
    information.mkdir(parents=True)
    (information / "METADATA").write_text("Metadata-Version: 2.1\nName: my-methods\nVersion: 1.0\n")
    more = "broken = my_methods:absent\nobjects = my_methods:KeepsObjects\nown = my_methods:Own\n"
    (information / "entry_points.txt").write_text(f"[trafficfsl.methods]\n{points}{more}")
    monkeypatch.syspath_prepend(information.parent)
    monkeypatch.setitem(sys.modules, "my_methods", page)
    return information


def test_the_pages_methods_meet_the_same_episodes_and_learn(page):
    with_classifier, with_gru = page.results
    assert {*with_classifier.table()["method"]} == {"default", "linear"}
    assert {*with_gru.table()["method"]} == {"fingerprint", "Gru in baseline-nn"}
    assert min(score.macro_f1 for result in page.results for score in result.scores) > 0.5
    assert with_gru.episodes().n_unique(["shots", "episode", "query_rows"]) == 2 * 10
    assert page.search.best_score_ > 0.9


@pytest.mark.parametrize("method", ["my-linear", "my-gru", "common-sizes"])
def test_a_registered_method_saves_loads_and_runs_as_a_command(installed, sample, tmp_path, method):
    assert re.search(f"{method} +From the package my-methods", run("methods").stdout)
    sample.write_parquet(table := tmp_path / "flows.parquet")
    path = tmp_path / "model.safetensors"
    run("fit", table, "--method", method, "--epochs", 1, "--where", "number <= 2", "-o", path)
    run("predict", path, table, "-o", tmp_path / "named.parquet")
    named = pl.read_parquet(tmp_path / "named.parquet")
    unsaved = trafficfsl.fit(sample.filter(pl.col("number") <= 2), method, epochs=1)
    assert named["nearest"].equals(unsaved.predict(sample)["nearest"])
    assert (named["nearest"] == named["label"]).mean() > 0.6

    (installed / "entry_points.txt").unlink()
    assert f"no method '{method}'" in run("predict", path, table, status=1).stderr


def test_a_registered_object_is_known_by_its_name(installed, page, sample):
    assert trafficfsl.fit(sample, page.CommonSizes).method == "common-sizes"
    with pytest.raises(TrafficError, match="registered as my_methods:absent, which fails"):
        trafficfsl.fit(sample, "broken")


def test_a_methods_own_options_are_given_on_the_command_line(installed, page, sample, tmp_path):
    @dataclasses.dataclass(frozen=True)
    class OwnOptions(trafficfsl.Options):
        first_packets: int = 10
        kernel: str = "linear"

    page.Own = type("Own", (page.CommonSizes,), {"options_type": OwnOptions})
    sample.write_parquet(table := tmp_path / "flows.parquet")
    fit = ["fit", table, "--method", "own", "-o", tmp_path / "model.safetensors"]
    run(*fit, "--option", "first-packets=4", "--option", "kernel=rbf")
    options = trafficfsl.load_model(fit[-1]).state.learner.options
    assert (options.first_packets, options.kernel) == (4, "rbf")
    assert "Did you mean 'kernel'" in run(*fit, "--option", "kernal=rbf", status=2).stderr
    for wrong in ("kernel", "seed=1"):
        assert "must be NAME=VALUE" in run(*fit, "--option", wrong, status=2).stderr


def test_a_methods_warning_is_printed_once(installed, page, sample, tmp_path):
    class Own(page.CommonSizes):
        def fit_head(self, examples):
            warnings.simplefilter("always")
            warnings.warn("No convergence.", stacklevel=1)
            return super().fit_head(examples)

    page.Own = Own
    sample.write_parquet(table := tmp_path / "flows.parquet")
    shown = run("evaluate", table, "--method", "own", "--episodes", 3).stderr
    assert shown.count("Warning: No convergence.") == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda logits: logits, r"trafficfsl.Scores\(logits\), not ndarray"),
        (lambda logits: trafficfsl.Scores(logits.T), r"array of \(flows, classes\)"),
        (lambda logits: trafficfsl.Scores(logits * np.nan), "no NaN"),
    ],
)
@pytest.mark.parametrize("call", ["fit", "evaluate"])
def test_scores_that_break_the_contract_are_told(page, sample, call, spoil, message):
    class Wrong(page.CommonSizes):
        def score(self, *arguments):
            return spoil(super().score(*arguments).logits)

    with pytest.raises(UsageError, match=f"Wrong.score must return .*{message}"):
        getattr(trafficfsl, call)(sample, Wrong)


def test_a_model_that_would_need_pickle_says_so(installed, page, sample, tmp_path):
    class KeepsObjects(page.CommonSizes):
        def fit_head(self, examples):
            return super().fit_head(examples) | {"tree": DecisionTreeClassifier()}

    path = tmp_path / "model.safetensors"
    with pytest.raises(TrafficError, match=r"KeepsObjects cannot be saved.* Register it"):
        trafficfsl.fit(sample, KeepsObjects).save(path)
    page.KeepsObjects = KeepsObjects
    with pytest.raises(TrafficError, match="'tree' is a DecisionTreeClassifier"):
        trafficfsl.fit(sample, "objects").save(path)
    assert not path.exists()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "classifier", [ExtraTreesClassifier(5), make_pipeline(StandardScaler(), RidgeClassifier())]
)
def test_a_classifier_says_what_it_would_on_the_feature_frame(applications, classifier, classes):
    flows = applications.filter(pl.col("label").rank("dense") <= classes)
    enrolled = flows.gather_every(2)
    model = trafficfsl.fit(enrolled, classifier, seed=3)
    alone = clone(classifier)
    if "random_state" in alone.get_params():
        alone.set_params(random_state=3)
    alone.fit(trafficfsl.feature_frame(enrolled).to_numpy(), enrolled["label"])
    expected = alone.predict(trafficfsl.feature_frame(flows).to_numpy()).tolist()
    for copy in (model, pickle.loads(pickle.dumps(model))):  # as it is sent to a cluster
        assert copy.predict(flows)["nearest"].to_list() == expected
    assert model.predict(flows.clear()).is_empty()


def test_a_classifier_that_is_always_sure_still_tells_unknown_traffic(sample):
    is_unknown = pl.col("label").is_in(["ssh", "sftp", "git", "rsync"])
    enrolled = sample.filter(~is_unknown, pl.col("number") <= 3)
    named = trafficfsl.fit(enrolled, DecisionTreeClassifier()).predict(sample.filter(number=4))
    assert named.filter(is_unknown)["prediction"].is_null().all()
    known = named.filter(~is_unknown)
    assert known["prediction"].eq_missing(known["label"]).mean() > 0.6


def test_a_whole_method_has_options_of_its_own_and_trains_on_base_classes(applications):
    @dataclasses.dataclass(frozen=True)
    class MeansOptions(trafficfsl.Options):
        packets: int = 10

    class Means(trafficfsl.Learner):
        options_type = MeansOptions

        def train(self, examples, held_out):
            return {"classes_seen": np.array([examples.class_count])}

        def restore(self, weights):
            seen.append((self.options.packets, weights["classes_seen"].item()))

        def embed(self, flows):
            return flows.padded(flows.sizes, self.options.packets)

        def fit_head(self, examples):
            vectors = self.embed(examples.flows)
            return {"means": np.stack([vectors[rows].mean(0) for rows in examples.rows_by_class()])}

        def score(self, head, flows, class_count):
            return trafficfsl.Scores(-distance.cdist(self.embed(flows), head["means"]))

    seen = []
    result = trafficfsl.evaluate(applications, [Means, "input-nn"], packets=4, shots=5, episodes=5)
    assert seen == [(4, len(result.splits[0].base))]
    assert result.scores[0].macro_f1 > 0.25


def test_two_of_a_kind_are_both_evaluated(applications):
    trees = [DecisionTreeClassifier(max_depth=1), DecisionTreeClassifier()]
    stump, tree = trafficfsl.evaluate(applications, trees, shots=20, episodes=5).scores
    assert (stump.method, tree.method) == ("DecisionTreeClassifier", "DecisionTreeClassifier 2")
    assert stump.macro_f1 < tree.macro_f1


@pytest.mark.parametrize("reads", ["series", "features"])
@pytest.mark.parametrize("method", ["supcon", "rfs-distill-lr", "ae-protonet", "maml-cnn"])
def test_a_module_is_trained_as_a_copy_under_any_kind_of_stage(applications, method, reads):
    module = nn.Sequential(nn.Flatten(), nn.Linear({"series": 30, "features": 128}[reads], 8))
    before = module[1].weight.detach().clone().numpy()
    encoder = trafficfsl.with_encoder(module, method, reads=reads, packets=10)
    model = trafficfsl.fit(applications.head(240), encoder, epochs=1)
    assert model.embed(applications.head(3)).shape == (3, 8)
    assert np.array_equal(module[1].weight.detach(), before)
    assert not np.array_equal(model.state.base.weights["encoder.network.1.weight"], before)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (object(), "object is no method"),
        (trafficfsl.Learner, "must define fit_head and score"),
        (Ridge(), "Ridge is a regressor"),
        (nn.Linear(128, 4), r"fails on the shape \(2, 32, 3\)"),
        (nn.GRU(3, 4), "one vector a flow, but .* GRU returned tuple"),
    ],
)
def test_what_is_no_method_is_refused(applications, method, message):
    with pytest.raises(UsageError, match=message):
        trafficfsl.evaluate(applications, method)


def test_a_method_with_a_branch_for_each_view_takes_no_other_encoder():
    with pytest.raises(UsageError, match="'cl-metaflow' cannot take another encoder"):
        trafficfsl.with_encoder(nn.Flatten, "cl-metaflow")


def test_the_estimator_works_in_a_pipeline_on_a_matrix_of_sizes(applications):
    flows = applications.filter(pl.col("label") < "app03")
    sizes = np.stack(flows["sizes"].to_numpy()) * np.stack(flows["directions"].to_numpy())
    labels = np.array([2, 10, 33]).repeat(120)  # whose order as text is another
    first_eight = FunctionTransformer(lambda matrix: matrix[:, :8])
    pipeline = make_pipeline(first_eight, trafficfsl.FlowClassifier()).fit(sizes[::2], labels[::2])
    assert pipeline.score(sizes[1::2], labels[1::2]) > 0.9
    probabilities = pipeline.predict_proba(np.vstack([sizes[-1], np.zeros(10, int)]))
    assert probabilities[0].argmax() == 2
    assert probabilities[1] == pytest.approx([1 / 3] * 3)


def test_the_estimator_gives_back_labels_as_they_were_typed(sample):
    labels = (sample["label"] + " ").to_numpy()
    assert trafficfsl.FlowClassifier("bag-of-sizes").fit(sample, labels).score(sample, labels) > 0.9


def test_the_estimator_enrols_in_a_base_model(model_path, sample):
    flows = sample.to_pandas()
    is_ssh = flows["label"].isin(["ssh", "sftp", "git", "rsync"])
    estimator = clone(trafficfsl.FlowClassifier(base=model_path)).fit(flows[::3], is_ssh[::3])
    assert estimator.score(flows, is_ssh) > 0.95
    assert len(estimator.transform(flows)) == len(flows)


@pytest.mark.filterwarnings("ignore")
def test_the_estimator_passes_scikit_learns_own_checks():
    check_estimator(trafficfsl.FlowClassifier())


def test_the_estimator_is_a_transformer_of_any_matrix_of_sizes(applications):
    flows = applications.head(360)
    sizes = pl.DataFrame(np.stack(flows["sizes"].to_numpy())).to_pandas()  # none is negative
    estimator = trafficfsl.FlowClassifier(random_state=np.random.RandomState(0))
    vectors = estimator.set_output(transform="polars").fit_transform(sizes, flows["label"])
    assert vectors.columns == estimator.get_feature_names_out().tolist()
    assert len(vectors) == 360 and estimator.predict(sizes[-1:]).tolist() == ["app02"]
    with pytest.raises(ValueError, match="Do not scale them"):
        estimator.predict(sizes / 1500)


def test_evaluate_gives_the_estimator_flows_and_a_pipeline_of_it_sizes(applications):
    estimator = trafficfsl.FlowClassifier("bag-of-sizes")
    pipeline = make_pipeline(FunctionTransformer(lambda sizes: sizes[:, :10]), estimator)
    methods = {"named": "bag-of-sizes", "bare": estimator, "piped": pipeline}
    named, bare, piped = trafficfsl.evaluate(applications, methods, shots=5, episodes=3).scores
    assert named.macro_f1 == bare.macro_f1 == pytest.approx(piped.macro_f1, abs=0.02)
