import pytest
import torch

import growdet
from growdet.data.reading import read_dataset
from growdet.methods import episodes


@pytest.fixture(scope="module")
def stages(parts, tmp_path_factory):
    """The state after the first stage, and the finished model."""
    first, start = {}, episodes.Episodes.begin

    def note(method):
        first.update({name: each.clone() for name, each in method.model.state_dict().items()})
        start(method)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(episodes.Episodes, "begin", note)
        out = tmp_path_factory.mktemp("centernet")
        growdet.train(parts, model="centernet-r18", out=out, imgsz=96, batch=5, epochs=2, memory=0)
    return first, growdet.load(out, precision="float32")


def heat(model):
    images = torch.rand(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return dict(zip(model.classes, model.detector(images).outputs.logits[0], strict=True))


def test_the_second_stage_trains_the_generator_alone(stages):
    first, model = stages
    changed = {
        name for name, each in model.detector.state_dict().items() if not torch.equal(each, first[name])
    }
    assert "generator.linear.weight" in changed
    assert all(name.startswith("generator.") for name in changed)


def test_enrolment_changes_no_old_map_in_any_order_and_can_be_undone(stages, more_parts, tmp_path):
    _, model = stages
    one = model.enroll(more_parts, classes=["gear"], shots=3).enroll(more_parts, classes=["spanner"], shots=3)
    model.enroll(more_parts, classes=["spanner", "gear"], shots=3, out=tmp_path / "both.safetensors")
    before, first, second = heat(model), heat(one), heat(growdet.load(tmp_path / "both.safetensors"))
    assert all(torch.equal(before[name], first[name]) for name in model.classes)
    assert all(torch.equal(first[name], second[name]) for name in one.classes)
    assert not torch.equal(first["gear"], first["spanner"])
    path = read_dataset(more_parts).samples[0].path
    undone = one.forget("gear", "spanner")
    assert undone.predict(path, conf=0.001).to_dict() == model.predict(path, conf=0.001).to_dict()


def test_repeating_the_examples_changes_no_code(stages, more_parts):
    once = stages[1].enroll(more_parts, classes=["gear"], shots=3)
    twice = once.enroll(more_parts, classes=["gear"], shots=3)
    assert twice.detector.head.table.shots.tolist() == [0, 0, 6]
    torch.testing.assert_close(twice.detector.head.table.codes, once.detector.head.table.codes)


def test_a_trained_code_takes_no_examples(stages, more_parts):
    with pytest.raises(growdet.GrowdetError, match="'nut' was trained"):
        stages[1].enroll(more_parts)


def test_it_exports(stages, tmp_path):
    assert growdet.load(stages[1].export(tmp_path / "model.onnx")).classes == ["nut", "key"]
