"""Generated garments with exact landmarks: a stand-in for a real fashion set, and easier than one."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 320
Half = dict[str, tuple[float, float]]  # the outline down one side, from the top's middle, in half heights


def _shirt(rng: np.random.Generator) -> Half:
    chest, hem, reach = rng.uniform(0.36, 0.5), rng.uniform(0.6, 0.95), rng.uniform(0.3, 0.85)
    angle, shoulder = rng.uniform(0.45, 1.15), np.array([chest + 0.05, -0.72])
    along, across = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    cuff = shoulder + (reach + 0.15) * along
    return {
        "neck": (0, rng.uniform(-0.75, -0.58)),
        "collar": (rng.uniform(0.13, 0.2), -0.86),
        "shoulder": tuple(shoulder),
        "outer cuff": tuple(cuff),
        "inner cuff": tuple(cuff + rng.uniform(0.15, 0.22) * across),
        "armpit": (chest, -0.35),
        "hem": (chest * rng.uniform(0.9, 1.15), hem),
    }


def _dress(rng: np.random.Generator) -> Half:
    return {
        "neck": (0, rng.uniform(-0.78, -0.6)),
        "strap": (rng.uniform(0.15, 0.22), -0.98),
        "armpit": (rng.uniform(0.27, 0.33), -0.6),
        "waist": (rng.uniform(0.17, 0.24), rng.uniform(-0.3, -0.1)),
        "hem": (rng.uniform(0.35, 0.75), rng.uniform(0.65, 1.0)),
    }


def _trousers(rng: np.random.Generator) -> Half:
    waist, length, foot = rng.uniform(0.28, 0.38), rng.uniform(0.45, 1.0), rng.uniform(0.08, 0.4)
    return {
        "waist": (waist, -0.95),
        "outer hem": (foot + rng.uniform(0.22, 0.34), length),
        "inner hem": (foot, length + 0.03),
        "crotch": (0, rng.uniform(-0.42, -0.2)),
    }


GARMENTS = {"shirt": _shirt, "dress": _dress, "trousers": _trousers}


def _outline(garment: str, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Both sides, in order around the garment. Left and right are the wearer's, and differ a little."""
    half = GARMENTS[garment](rng)
    points = {f"{garment} {'left ' * bool(x)}{name}": (x, y) for name, (x, y) in half.items()}
    points |= {f"{garment} right {name}": (-x, y) for name, (x, y) in reversed(half.items()) if x}
    return {name: np.add(point, rng.normal(0, 0.018, 2)) for name, point in points.items()}


def _cloth(rng: np.random.Generator) -> Image.Image:
    """Plain, striped, checked or dotted, with folds."""

    def noise(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
        return np.asarray(coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC))

    y, x = np.mgrid[:SIDE, :SIDE] + 3 * noise(5)
    angle, pitch = rng.uniform(0, np.pi), rng.uniform(1.5, 5)
    u, v = (np.sin((x * np.cos(a) + y * np.sin(a)) / pitch) for a in (angle, angle + np.pi / 2))
    pattern = [0 * u, u > 0, ((u > 0) * 1.0 + (v > 0)) / 2, u * v > 0.55][rng.integers(4)][..., None]
    ground = rng.uniform(20, 235, 3)
    colours = ground + pattern * rng.normal(0, 45, 3)
    shade = 1 + 0.1 * noise(7) + 0.03 * noise(SIDE // 2)
    return Image.fromarray((colours * shade[..., None]).clip(0, 255).astype(np.uint8))


def draw_garment(garment: str, rng: np.random.Generator) -> tuple[Image.Image, dict[str, np.ndarray]]:
    outline, angle = _outline(garment, rng), rng.uniform(-0.4, 0.4)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = np.array(list(outline.values())) * (rng.uniform(0.85, 1.15), 1) @ turn
    points = (points - points.min(0)) / np.ptp(points, axis=0).max() * SIDE * rng.uniform(0.55, 0.85)
    points += rng.uniform(12, SIDE - 12 - points.max(0))
    mask, image = (
        Image.new("L", (SIDE, SIDE)),
        _cloth(rng).filter(ImageFilter.GaussianBlur(rng.uniform(0, 3))),
    )
    ImageDraw.Draw(mask).polygon(points.ravel().tolist(), 255)
    image.paste("black", (2, 3), mask.filter(ImageFilter.GaussianBlur(3)).point(lambda value: value * 0.6))
    image.paste(_cloth(rng), mask=mask.filter(ImageFilter.GaussianBlur(0.7)))
    return image, dict(zip(outline, points, strict=True))


def draw_garments(folder: Path, garments: list[str], count: int, seed: int) -> Path:
    """Write `count` pictures of one garment each as COCO keypoints, and return the JSON file."""
    file = folder / "annotations.json"
    if file.exists():
        return file
    folder.mkdir(parents=True, exist_ok=True)
    images, annotations, categories = [], [], {}
    for number in range(count):
        kind = number % len(garments)
        image, named = draw_garment(garments[kind], np.random.default_rng([seed, number]))
        image.save(folder / f"{number}.jpg", quality=90)
        points = np.array(list(named.values()))
        categories[kind] = {"id": kind, "name": garments[kind], "keypoints": list(named)}
        images.append({"id": number, "file_name": f"{number}.jpg"})
        box, marks = [*points.min(0), *np.ptp(points, axis=0)], [v for point in points for v in (*point, 2)]
        annotations.append({"image_id": number, "category_id": kind, "bbox": box, "keypoints": marks})
    file.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": [*categories.values()]})
    )
    return file
