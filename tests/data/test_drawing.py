import numpy as np
import pytest
from PIL import Image, ImageColor

from growdet.data.drawing import class_colour, draw_boxes
from growdet.structures import Boxes


def painted(image, label=0):
    return (np.asarray(image) == ImageColor.getrgb(class_colour(label))).all(-1)


def test_draws_on_a_copy_in_the_colour_of_the_class():
    image = Image.new("RGB", (200, 200))
    drawn = draw_boxes(image, Boxes.of([[50, 50, 150, 150]], 1), ["a", "b"])
    assert painted(drawn, 1)[100, [50, 100, 150]].tolist() == [True, False, True]
    assert image.getbbox() is None
    assert draw_boxes(image, Boxes.of(), []).getbbox() is None


def test_classes_differ_in_colour():
    assert len({class_colour(label) for label in range(100)}) == 100


def test_lines_follow_the_size_of_the_image():
    widths = [
        painted(draw_boxes(Image.new("RGB", (s, s)), Boxes.of([[0, 0, s, s]]), ["a"]))[s // 2].sum()
        for s in (240, 960)
    ]
    assert widths[1] == 4 * widths[0]


@pytest.mark.parametrize("box", [[0, 0, 6, 6], [294, 0, 300, 6], [294, 294, 320, 320]])
def test_a_label_at_the_edge_is_drawn_whole(box):
    def label_area(box):
        return painted(draw_boxes(Image.new("RGB", (300, 300)), Boxes.of([box]), ["a long class name"])).sum()

    assert label_area(box) == pytest.approx(label_area([100, 100, 106, 106]), rel=0.1)


@pytest.mark.parametrize("name", ["猫", "données", "🐟", "two\nlines", "", "x" * 5000])
@pytest.mark.parametrize("size", [(3, 3), (120, 90)])
def test_awkward_names_and_boxes(name, size):
    boxes = Boxes.of([[1, 1, 60, 60], [5, 5, 5, 5], [5, 5, 6, 6], [9, 9, 2, 2], [-50, -50, 900, 900]])
    assert painted(draw_boxes(Image.new("L", size), boxes, [name])).any()
