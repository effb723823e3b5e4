import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import growdet
from growdet.api.workspace import Workspace
from growdet.data.dataset import Dataset
from growdet.data.images import read_image
from growdet.data.reading import read_dataset
from growdet.data.synthetic import draw_dataset, draw_scene
from growdet.data.writing import write_dataset
from growdet.inference.feature_cache import FeatureCache
from growdet.inference.proposals import ProposalExtractor, detect
from growdet.inference.view_prediction import ViewEngine, predict_sample
from growdet.models import catalog
from growdet.prototypes.classifier import PrototypeClassifier
from growdet.structures import box_iou


@pytest.fixture(scope="module")
def model(trained):
    return growdet.load(trained, precision="float32")


@pytest.fixture(scope="module")
def with_gear(model, more_parts):
    return model.enroll(more_parts, classes=["gear"], shots=5)


def raw(model, data):
    """The proposals' boxes on one image, and their raw scores by class name."""
    detector, sample = model.detector, read_dataset(data, purpose="eval").samples[0]
    images = model.device.images(
        [detector.card.input.views(sample)[0].render(lambda _: read_image(sample.path))]
    )
    with torch.no_grad():
        passed = detector(images)
        (proposals,) = detector.head.propose(passed.outputs, passed.features, 0.001, 50)
    return proposals.boxes, dict(
        zip(model.classes, detector.classifier.logits(proposals.embeddings).T, strict=True)
    )


def test_five_boxes_add_a_class_that_the_default_threshold_serves(with_gear, more_parts):
    metrics = with_gear.eval(more_parts, classes=["nut", "key", "gear"])
    assert metrics.per_class_ap50["gear"] > 0.6
    assert metrics.per_class_recall["gear"] > 0.5


def test_old_boxes_and_raw_scores_are_identical(model, with_gear, more_parts):
    (boxes, before), (same_boxes, after) = raw(model, more_parts), raw(with_gear, more_parts)
    assert with_gear.classes == ["nut", "key", "gear"]
    assert len(boxes) and torch.equal(boxes, same_boxes)
    assert all(torch.equal(before[name], after[name]) for name in model.classes)


def test_order_does_not_matter(model, with_gear, more_parts):
    one = with_gear.enroll(more_parts, classes=["spanner"], shots=5)
    other = model.enroll(more_parts, classes=["spanner", "gear"], shots=5)
    first, second = raw(one, more_parts)[1], raw(other, more_parts)[1]
    assert all(torch.equal(first[name], second[name]) for name in one.classes)
    path = read_dataset(more_parts, purpose="eval").samples[0].path
    first, second = (each.predict(path, conf=0.05) for each in (one, other))
    assert [each.name for each in first] == [each.name for each in second] != []
    np.testing.assert_allclose(first.boxes.xyxy, second.boxes.xyxy, atol=0.01)


def test_forgetting_restores_the_earlier_outputs(model, with_gear, more_parts):
    path = read_dataset(more_parts).samples[0].path
    assert (
        with_gear.forget("gear").predict(path, conf=0.01).to_dict()
        == model.predict(path, conf=0.01).to_dict()
    )


def test_shots_added_later_equal_shots_given_at_once(model, few_more_parts, tmp_path):
    dataset, grown = read_dataset(few_more_parts, classes=["gear"]), model
    for half in range(2):
        part = replace(dataset, samples=dataset.samples[half::2])
        write_dataset({"train": part}, "coco", tmp_path / str(half))
        grown = grown.enroll(tmp_path / str(half))
    at_once = model.enroll(few_more_parts, classes=["gear"])
    later, whole = (each.detector.classifier.prototypes()[-1] for each in (grown, at_once))
    assert later.count == whole.count == dataset.box_counts()["gear"]
    torch.testing.assert_close(later.mean, whole.mean, atol=1e-3, rtol=0)  # embeddings are float16
    torch.testing.assert_close(later.guide, whole.guide, atol=1e-3, rtol=1e-3)


def test_negatives_lower_one_class_alone(with_gear, more_parts, tmp_path):
    spanners = read_dataset(more_parts, purpose="eval", classes=["spanner"])
    write_dataset({"train": Dataset(["gear"], spanners.samples)}, "coco", tmp_path / "not gears")
    before, after = (
        raw(with_gear, more_parts)[1],
        raw(with_gear.enroll(negatives=tmp_path / "not gears"), more_parts)[1],
    )
    assert (after["gear"] <= before["gear"]).all() and (after["gear"] < before["gear"]).any()
    assert torch.equal(after["nut"], before["nut"])


def test_one_negative_removes_its_own_box_and_spares_the_true_objects(model, parts):
    scored = read_dataset(parts, purpose="eval").samples
    sample, *others = [each for each in scored if 0 in each.boxes.labels]
    box = sample.boxes.xyxy[sample.boxes.labels == 0][0]
    opposed = model.enroll(negatives=[(read_image(sample.path), [("nut", box)])])
    found = opposed.predict(sample.path).boxes
    assert box_iou(box[None], found.xyxy[found.labels == 0]).max(initial=0) < 0.5
    before, after = (
        sum((result.boxes.labels == 0).sum() for result in each.predict([s.path for s in others]))
        for each in (model, opposed)
    )
    assert after >= 0.7 * before > 0


def test_a_folder_of_crops_enrols(model, more_parts, tmp_path):
    (tmp_path / "gear").mkdir()
    for number, sample in enumerate(read_dataset(more_parts, classes=["gear"]).samples):
        for box in sample.boxes.xyxy[:1]:
            read_image(sample.path).crop(box.round().tolist()).save(tmp_path / "gear" / f"{number}.png")
    assert model.enroll(tmp_path).eval(more_parts, classes=["gear"]).ap50 > 0.3


def test_images_in_memory_enrol_as_their_files_do(model, few_more_parts):
    samples = read_dataset(few_more_parts, classes=["gear"]).samples
    pairs = [(np.asarray(read_image(s.path)), [("gear", box) for box in s.boxes.xyxy]) for s in samples]
    from_memory, from_files = model.enroll(pairs), model.enroll(few_more_parts, classes=["gear"])
    torch.testing.assert_close(from_memory.detector.classifier.means, from_files.detector.classifier.means)
    crops = [read_image(s.path).crop(box.round().tolist()) for s in samples[:4] for box in s.boxes.xyxy]
    assert model.enroll({"gear": crops}).detector.classifier.counts[-1] == len(crops)
    for bad in [], crops, [(crops[0], [("gear", [5, 5, 5, 9])])], {"gear": ["a.jpg"]}:
        with pytest.raises(growdet.GrowdetError, match=r"give \{class"):
            model.enroll(bad)


def test_a_tiled_model_enrols_an_object_larger_than_a_tile(trained, more_parts):
    model = growdet.load(trained)
    model.detector.card = model.card.but(input=replace(model.card.input, tile=32, size=56))
    gear = model.enroll(more_parts, classes=["gear"], shots=1).detector.classifier.prototypes()[-1]
    assert gear.count == 1 and gear.mean.any()


def test_the_page_enroll_eval_and_predict_agree(more_parts, tmp_path):
    """From the same photos and boxes they give the same prototypes, and a model gives the same boxes in each."""
    dataset = read_dataset(more_parts, classes=["gear", "key"])
    write_dataset({"train": replace(dataset, samples=dataset.samples[:3])}, "coco", tmp_path / "drawn")
    shutil.copytree(tmp_path / "drawn", tmp_path / "photos")
    other = shutil.copy(dataset.samples[3].path, tmp_path / "photos" / "other.jpg")
    base = growdet.load("base", precision="float32", engine="torch")
    enrolled = base.enroll(tmp_path / "drawn").forget(*base.classes)
    with Workspace(tmp_path / "photos", precision="float32") as workspace:
        workspace.load_model()
        workspace.wait()
        on_page, suggested = workspace.model(), workspace.suggestions(["other.jpg"])["other.jpg"]
    assert on_page.classes == enrolled.classes
    unguided = {name: each for name, each in enrolled.detector.state_dict().items() if ".guide" not in name}
    assert all(torch.equal(on_page.detector.state_dict()[name], each) for name, each in unguided.items())

    engine = ViewEngine(enrolled.detector, base.device, FeatureCache(enrolled.detector, base.device).inputs)
    cached = ProposalExtractor(enrolled.detector, base.device)(dataset.samples[3])
    every = enrolled.predict(other, conf=0.05, engine="torch").boxes
    default = on_page.predict(other, engine="torch").boxes
    assert len(every) > len(default) > 1
    for boxes, predicted in (
        (suggested[suggested.scores > enrolled.card.threshold], default),
        (predict_sample(engine, dataset.samples[3], 0.05), every),
        (detect(enrolled.detector, [cached])[0], every),
    ):
        np.testing.assert_array_equal(boxes.labels, predicted.labels)
        np.testing.assert_allclose(boxes.xyxy, predicted.xyxy, atol=0.1)
        np.testing.assert_allclose(boxes.scores, predicted.scores, atol=0.005)


def test_a_twin_of_a_known_class_is_warned_of(with_gear, more_parts, tmp_path):
    gears = read_dataset(more_parts, classes=["gear"])
    write_dataset({"train": Dataset(["cog"], gears.samples)}, "coco", tmp_path / "cogs")
    with pytest.warns(UserWarning, match="'cog' looks nearly the same as 'gear'"):
        with_gear.enroll(tmp_path / "cogs", shots=30)


def test_base_finds_a_new_class_with_no_training(tmp_path):
    data = draw_dataset(tmp_path, classes=["gear"], train=3, val=2, seed=4, size=(320, 240))
    grown = growdet.enroll("base", data)
    found = grown.predict(read_dataset(data, purpose="eval").samples[0].path)
    assert len(grown.classes) == 81
    assert np.mean([each.name == "gear" for each in found]) > 0.5


@pytest.mark.slow
def test_small_objects_get_a_second_pass_that_leaves_the_other_classes_alone(tmp_path):
    def wall(seed):
        """25 scenes side by side, and the boxes of their nuts."""
        image, boxes = Image.new("RGB", (500, 500)), []
        for at in range(25):
            scene, own = draw_scene(np.random.default_rng([seed, at]), ["nut", "key"], (100, 100))
            image.paste(scene, corner := (at % 5 * 100, at // 5 * 100))
            boxes += list(own.xyxy[own.labels == 0] + corner * 2)
        return image, np.array(boxes)

    def overlap(result):
        return box_iou(truth, result.boxes.xyxy[result.boxes.labels == 80]).max(1, initial=0).mean()

    (taught, boxes), (new, truth), base = wall(0), wall(1), growdet.load("base")
    base.enroll([(taught, [("nut", box) for box in boxes])], out=(file := tmp_path / "nut.safetensors"))
    grown = growdet.load(file)
    assert (grown.card.input.small_classes, grown.card.input.small_size) == (("nut",), 644)
    both, first = (grown.predict(new, conf=0.05, **options) for options in ({}, {"imgsz": 392}))
    assert overlap(both) > max(0.6, overlap(first) + 0.1)
    ours, theirs = (each.boxes[each.boxes.labels < 80] for each in (both, first))
    np.testing.assert_array_equal(ours.xyxy, theirs.xyxy)
    assert grown.forget("nut").card.input == base.card.input


def test_a_class_of_base_takes_the_users_spelling_once():
    crop, base = np.full((40, 40, 3), 90, np.uint8), growdet.load("base")
    grown = base.enroll({"Bottle": [crop]})
    assert grown.classes == [name.replace("bottle", "Bottle") for name in base.classes] != base.classes
    with pytest.raises(growdet.GrowdetError, match="only by case"):
        grown.enroll({"BOTTLE": [crop]})


def test_base_learns_one_of_its_classes_under_the_users_spelling(few_parts, tmp_path):
    data, base = tmp_path / "data", growdet.load("base")
    write_dataset({"train": Dataset(["Bottle", "key"], read_dataset(few_parts).samples[:2])}, "coco", data)
    grown = base.learn(data, out=tmp_path / "run", epochs=1, imgsz=112, memory=0)
    assert grown.classes == [*(name.replace("bottle", "Bottle") for name in base.classes), "key"]
    assert "bottle" in base.classes


@pytest.mark.slow
def test_the_everyday_classes_of_base_cost_a_new_class_little(few_more_parts):
    grown = growdet.enroll("base", few_more_parts)
    beside, alone = (each.eval(few_more_parts) for each in (grown, grown.forget(*grown.classes[:80])))
    assert beside.recall > max(0.5, alone.recall - 0.1) and beside.ap > alone.ap - 0.05


def test_bad_input_is_refused_and_writes_nothing(cli, trained, more_parts, tmp_path):
    yolo, out = tmp_path / "yolo.safetensors", tmp_path / "out.safetensors"
    growdet.Model(catalog.build_named("yolov9-t", ["nut"])).save(yolo)
    gears = read_dataset(more_parts, classes=["gear"])
    write_dataset({"train": Dataset(["Nut "], gears.samples)}, "coco", tmp_path / "near")
    for words, cause in [
        (["enroll", yolo, more_parts], "growdet learn"),
        (["enroll", trained, more_parts, "--classes", "bolt"], "no class bolt"),
        (["enroll", trained, tmp_path / "near"], "the model's 'nut'"),
        (["forget", trained, "bolt"], "no class 'bolt'"),
        (["forget", trained, "nut", "key"], "at least one class"),
    ]:
        code, _, err = cli(*words, "--out", out)
        assert code == 1 and cause in err and not out.exists()


def test_a_common_class_wins_a_close_call_but_not_against_an_enrolled_one(with_gear):
    classifier = with_gear.detector.classifier
    nut, key, gear = classifier.prototypes()
    classifier = PrototypeClassifier.of(classifier.whitenings(), [nut, replace(nut, prior=5.0), gear])
    assert classifier(nut.mean[None]).argmax() == 1
    classifier = PrototypeClassifier.of(
        classifier.whitenings(), [key, replace(nut, prior=5.0), replace(nut, enrolled=True)]
    )
    assert classifier(nut.mean[None]).argmax() == 2
