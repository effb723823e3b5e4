"""The verb `label`."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from growdet.api.model import Model, ModelLike, load
from growdet.api.predicting import check_conf, predict
from growdet.data.dataset import Dataset, Sample
from growdet.data.formats.source import WHOLE
from growdet.data.images import Levels, content_hash, image_size
from growdet.data.inputs import Inputs
from growdet.data.naming import UniqueStems
from growdet.data.sources import is_video, media_paths
from growdet.data.video import frames_apart
from growdet.data.writing import DatasetFormat, check_format, claim_dataset_folder, write_dataset
from growdet.errors import DataError, GrowdetError
from growdet.files import PathLike
from growdet.methods import selection
from growdet.progress import SILENT, Progress, Watcher
from growdet.structures import Target
from growdet.workspace.existing import read_existing

FAINT = 0.05  # the least score that counts as a hint of an object

# Each image's objects, and the known classes.
Surveys = tuple[dict[Path, selection.Objects], selection.Objects | None]


def label(
    model: ModelLike,
    *sources: PathLike,
    out: PathLike,
    next: int | None = None,
    conf: float | None = None,
    format: DatasetFormat | None = None,
    masks: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    precision: str | None = None,
    watcher: Watcher = SILENT,
) -> Path:
    """Write what the model finds as a data set that is marked as model-labelled. Returns its folder.

    Args:
        sources: Images, folders, globs, lists or videos. A video gives one frame for each second.
        next: Keep only so many images: those whose true labels would teach the model the most.
        conf: The least score of a box. By default, the model's own threshold.
        format: "coco" (the default), "yolo", "yolo-obb" or "voc".
        masks: Give each object an outline too.
    """
    if next is not None and next < 1:
        raise GrowdetError(f"--next is {next}, and must be 1 or more")
    check_conf(conf)
    check_format(format or "coco", masks)
    if format == "yolo-obb" and not masks:
        raise GrowdetError("yolo-obb holds rotated boxes, which come from outlines: add --masks")
    loaded = load(model, device=device, precision=precision)
    if loaded.card.task == "landmarks":
        raise GrowdetError(
            "label writes boxes, and this model finds landmarks: use growdet predict --out FILE.jsonl"
        )
    labelled = sources if next else ()  # their labels are read, to pass over the images that have some
    claim_dataset_folder(out, Inputs(models=[loaded.path], sources=sources, data=labelled), overwrite)
    with tempfile.TemporaryDirectory(prefix="growdet-") as frames:
        images = _images(sources, Path(frames), loaded.card.input.levels, watcher)
        if next:
            images = _most_useful(loaded, _not_yet_labelled(images, sources, watcher), next, watcher)
        samples = []
        for result in predict(loaded, *images, conf=conf, masks=masks, watcher=watcher):
            samples.append(Sample(Path(result.image), result.width, result.height, Target(result.boxes)))
            watcher.advance(Progress("labelling", len(samples) / len(images)))
        dataset = Dataset(loaded.classes, samples)
        write_dataset({WHOLE: dataset}, format or "coco", Path(out), model_labelled=True, overwrite=overwrite)
    watcher.say(f"Labelled {len(samples)} images with {sum(dataset.box_counts().values())} boxes")
    return Path(out)


def _images(sources: Sequence[PathLike], frames: Path, levels: Levels, watcher: Watcher) -> list[Path]:
    """Each image once. The frames of videos are saved in the folder `frames`."""
    media: list[Path] = []
    for source in sources:
        if not (found := media_paths(source)):
            raise DataError(f"there is no image or video at {source}")
        media += found
    images: list[Path] = []
    stems = UniqueStems()
    for path in dict.fromkeys(media):
        try:
            if is_video(path):
                images += _each_second(path, frames / stems.take(path.stem), levels, watcher)
            else:
                images.append(path)
        except DataError as error:
            watcher.warn(f"skipped: {error}")
    if not images:
        raise DataError("there is no image to label")
    return images


def _each_second(video: Path, prefix: Path, levels: Levels, watcher: Watcher) -> Iterator[Path]:
    for frame in frames_apart(video, 1, watcher, levels):
        frame.image.save(path := Path(f"{prefix}_{frame.number:06d}.jpg"), quality=95)
        watcher.advance(Progress(f"reading {video.name}", frame.done))
        yield path


def _not_yet_labelled(images: list[Path], sources: Sequence[PathLike], watcher: Watcher) -> list[Path]:
    """Without copies, and without the images that have labels of a person's in their folder."""
    labelled = set()
    for folder in filter(Path.is_dir, map(Path, sources)):
        if not (existing := read_existing(folder.absolute())).by_model:
            labelled |= {sample.path.resolve() for dataset in existing.splits for sample in dataset.samples}
    distinct: dict[object, Path] = {}
    for image in images:
        key: object = image  # one that cannot be read is named later
        with suppress(DataError):
            key = content_hash(image)
        if key not in distinct or image.resolve() in labelled:
            distinct[key] = image
    left = [image for image in distinct.values() if image.resolve() not in labelled]
    if not left:
        raise DataError("every image already has labels: leave out --next, or add images")
    if len(left) < len(images):
        watcher.say(f"Left out {len(images) - len(left)} images that have labels or are copies")
    return left


def _most_useful(model: Model, images: list[Path], count: int, watcher: Watcher) -> list[Path]:
    proposes = not model.exported and model.detector.family.proposes
    surveys, known = (_by_embeddings if proposes else _by_scores)(model, images, watcher)
    if not surveys:
        raise DataError("no image of the source can be read")
    readable = list(surveys)
    return [readable[index] for index in selection.most_useful(list(surveys.values()), count, known)]


def _by_embeddings(model: Model, images: list[Path], watcher: Watcher) -> Surveys:
    from growdet.inference.proposals import ProposalExtractor
    from growdet.methods import survey

    extract, surveys = ProposalExtractor(model.detector, model.device, held=0), {}
    for position, image in enumerate(images):
        watcher.advance(Progress("choosing images", position / len(images)))
        try:
            proposals = extract(Sample(image, *image_size(image)))
            (surveys[image],) = survey.likely_objects(model.detector, [proposals])
        except DataError as error:
            watcher.warn(f"skipped: {error}")
    return surveys, survey.known_classes(model.detector)


def _by_scores(model: Model, images: list[Path], watcher: Watcher) -> Surveys:
    surveys = {}
    for result in predict(model, *images, conf=FAINT, watcher=watcher):
        surveys[Path(result.image)] = selection.of_detections(result.boxes, len(model.classes))
        watcher.advance(Progress("choosing images", len(surveys) / len(images)))
    return surveys, None
