import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import trafficfsl
from trafficfsl.models.files import container
from trafficfsl.models.files.packing import packed


@pytest.fixture(scope="module")
def full_model(applications, tmp_path_factory):
    """A small file with every part: learned weights, background and two enrolments."""
    base = trafficfsl.fit(applications, epochs=0)
    model = base.enroll(applications.filter(label="app00").head(5), replace=True)
    model = model.enroll(applications.filter(label="app01").head(5))
    model.save(path := tmp_path_factory.mktemp("full") / "model.safetensors")
    return path


def forged(path, target, change):
    """Change a model as an attacker would, with a checksum that is right again."""
    tensors = safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["trafficfsl"])
    del description["checksum"]
    change(description, tensors)
    description["checksum"] = container.checksum_of(description, tensors)
    safetensors.numpy.save_file(tensors, target, {"trafficfsl": json.dumps(description)})
    return target


def with_packed(group, **arrays):
    def change(description, tensors):
        tensors.update({f"{group}/{name}": array for name, array in packed(arrays).items()})

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda description, _: description.update(format_version=4), "version 4.*Upgrade"),
        (lambda description, _: description.update(method="later"), "no method 'later'"),
        (lambda description, _: description.update(false_alarms=7), "false_alarms"),
        (lambda description, _: description["classes"].pop(), "class is not there"),
        (lambda description, _: description["classes"].append("more"), "class has no flows"),
        (lambda description, _: description["retired"].clear(), "class is not there"),
        (lambda _, tensors: tensors.pop("flows/sizes"), "damaged"),
        (lambda _, tensors: tensors["flows/sizes.shape"].fill(10**10), "would unpack"),
        (with_packed("flows", offsets=np.array([0, 10**6, *range(20, 101, 10)])), "out of range"),
        (with_packed("flows", gaps=np.full(100, np.nan)), "not finite"),
        (with_packed("flows", protocols=np.zeros((10, 1))), "wrong shape"),
        (with_packed("enrolled", weights=np.full(10, -1)), "out of range"),
    ],
)
def test_a_newer_or_forged_model_is_refused(full_model, tmp_path, change, message):
    with pytest.raises(trafficfsl.TrafficError, match=message):
        trafficfsl.load_model(forged(full_model, tmp_path / "m.safetensors", change))


def test_any_tensor_of_another_shape_or_type_is_refused(full_model, tmp_path):
    changes = {
        "more axes": lambda array: array.reshape(1, 1, *array.shape),
        "complex": lambda array: array.astype(np.complex64),
    }
    stored = safetensors.numpy.load_file(full_model)
    accepted = []
    for name in (n for n in stored if n.startswith(("encoder/", "head/", "calibration/"))):
        for kind, change in changes.items():
            changed = {name: change(stored[name])}
            path = forged(
                full_model, tmp_path / "m.safetensors", lambda _, t, c=changed: t.update(c)
            )
            try:
                trafficfsl.load_model(path)
                accepted.append((name, kind))
            except trafficfsl.TrafficError:
                pass
    assert accepted == []


def test_a_damaged_or_foreign_model_is_refused(model_path, tmp_path):
    content = model_path.read_bytes()
    foreign = safetensors.numpy.save({"weight": np.ones(3)})
    flipped = content[:-500] + bytes([content[-500] ^ 1]) + content[-499:]
    for wrong, message in (
        (content[:-9], "damaged"),
        (flipped, "checksum"),
        (foreign, "no model of"),
        (b"\x80\4", "no model"),
    ):
        (tmp_path / "m.safetensors").write_bytes(wrong)
        with pytest.raises(trafficfsl.TrafficError, match=message):
            trafficfsl.load_model(tmp_path / "m.safetensors")
