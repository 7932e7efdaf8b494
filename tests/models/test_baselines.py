import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import Ridge
from sklearn.preprocessing import MultiLabelBinarizer, normalize

from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods import forest
from trafficfsl.models.methods.registry import new_learner, options_for


def fitted(method, frame):
    learner = new_learner(method, options_for(method, {}), common_settings(frame))
    _, examples = examples_of(frame, learner.reader)
    return learner, examples, learner.fit_head(examples)


@pytest.mark.parametrize("copies", [1, 30], ids=["fewer flows than sizes", "more"])
def test_the_bag_is_scikit_learns_ridge_on_sets_of_sizes(sample, copies):
    frame = sample[np.tile(np.arange(0, len(sample), 16), copies)]
    learner, examples, head = fitted("bag-of-sizes", frame)
    assert (len(frame) < len(head["sizes"])) == (copies == 1)
    sets = np.split(examples.flows.sizes, examples.flows.offsets[1:-1])
    bags = normalize(MultiLabelBinarizer().fit_transform(sets))
    targets = np.eye(examples.class_count)[examples.labels]
    expected = Ridge(0.3, fit_intercept=False).fit(bags, targets).predict(bags)
    found = learner.score(head, examples.flows, examples.class_count).logits
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_statistics_forest_votes_as_scikit_learns_does(sample):
    learner, examples, head = fitted("statistics-forest", sample.filter(number=1))
    trees = ExtraTreesClassifier(random_state=0).fit(learner.embed(examples.flows), examples.labels)
    unseen = learner.reader.read(sample.filter(number=2))
    votes = np.exp(learner.score(head, unseen, examples.class_count).logits) - 1 / forest.TREES
    np.testing.assert_allclose(votes, trees.predict_proba(learner.embed(unseen)), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "value"),
    [("to_child", 0), ("to_child", 10**6), ("feature", 99), ("roots", 10**6), ("vote_class", 10)],
)
def test_a_forest_that_leads_nowhere_is_refused(sample, monkeypatch, name, value):
    monkeypatch.setattr(forest, "TREES", 2)
    learner, examples, head = fitted("random-forest", sample.filter(number=1))
    learner.check_head(head, examples.class_count)
    head[name][0] = value
    with pytest.raises(ValueError, match=r"tree|range"):
        learner.check_head(head, examples.class_count)
