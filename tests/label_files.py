"""Small images and label files, written as the labelling tools write them."""

import json

import numpy as np
from PIL import Image

ROW = "0 0.5 0.5 0.2 0.4"  # BOX in a 100×100 image
BOX = [40, 30, 60, 70]
VOC_BOX = [41, 31, 60, 70]  # its first and last pixels, counted from 1
BOX_CSV = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,100,cat,40,30,60,70\n"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def image(path, size=(100, 100), *, seed=0, orientation=1, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    if orientation > 1:
        options["exif"] = exif(orientation)
    Image.fromarray(noise).save(path, **options)
    return path


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


def yolo(root, text=ROW, settings="names: [cat, dog, owl]", **picture):
    image(root / "images/a.jpg", **picture)
    put(root / "labels/a.txt", text)
    return put(root / "data.yaml", f"train: images\n{settings}\n")


def coco(name="a.jpg", boxes=((1, [40, 30, 20, 40]),), categories=((1, "cat"),), size=(100, 100), image_id=1):
    return {
        "images": [{"id": image_id, "file_name": name, "width": size[0], "height": size[1]}],
        "annotations": [
            {"id": number, "image_id": image_id, "category_id": category, "bbox": box}
            for number, (category, box) in enumerate(boxes)
        ],
        "categories": [{"id": number, "name": label} for number, label in categories],
    }


def voc_object(name="cat", box=VOC_BOX, more=""):
    corners = "".join(
        f"<{tag}>{v}</{tag}>" for tag, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    return f"<object>{more}<name>{name}</name><bndbox>{corners}</bndbox></object>\n"


def voc(objects=None, name="a.jpg", size=(100, 100)):
    declared = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    objects = voc_object() if objects is None else objects
    return f"<annotation><filename>{name}</filename>{declared}\n{objects}</annotation>"


def cvat(shapes='<box label="cat" xtl="40" ytl="30" xbr="60" ybr="70" occluded="0"/>', job="task"):
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>\n'
        f"<meta><{job}><labels><label><name>cat</name></label></labels></{job}></meta>\n"
        f'<image id="0" name="a.jpg" width="100" height="100">\n{shapes}\n</image></annotations>'
    )


def labelme(*shapes, name="a.jpg"):
    shapes = shapes or [{"shape_type": "rectangle", "points": [[40, 30], [60, 70]]}]
    shapes = [{"label": "cat", "group_id": None} | shape for shape in shapes]
    return {"shapes": shapes, "imagePath": name, "imageData": None, "imageWidth": 100, "imageHeight": 100}


def json_lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def hugging_face(category):
    return json_lines(
        {"file_name": "a.jpg", "objects": {"bbox": [[40, 30, 20, 40]], "categories": [category]}}
    )


def ndjson(annotations):
    record = {"type": "image", "file": "a.jpg", "url": "https://example.com/1.jpg", "split": "train"}
    return json_lines(
        {"type": "dataset", "task": "detect", "class_names": {"0": "cat"}},
        record | {"width": 100, "height": 100, "annotations": annotations},
    )


def create_ml(name_key="image", boxes_key="annotations"):
    box = {"label": "cat", "coordinates": {"x": 50, "y": 50, "width": 20, "height": 40}}
    return [{name_key: "a.jpg", boxes_key: [box]}]


def region(**values):
    value = {"x": 40, "y": 30, "width": 20, "height": 40, "rotation": 0, "rectanglelabels": ["cat"]} | values
    return {"id": "r", "from_name": "label", "original_width": 100, "original_height": 100, "value": value}


def label_studio(*results):
    annotation = {"result": list(results), "was_cancelled": False}
    return [{"id": 1, "data": {"image": "/data/upload/3/0badf00d-a.jpg"}, "annotations": [annotation]}]


def corners(dataset, index=0):
    return dataset.samples[index].boxes.xyxy.astype(float).round(2).tolist()


def kinds(found):
    return [problem.kind for problem in found.problems]
