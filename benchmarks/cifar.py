"""LUCIR's CIFAR-100 protocol: 50 classes, then five phases of 10, with 20 exemplars a class.

    python -m benchmarks.cifar DATA_FOLDER

`--time 1` is the paper's 160 epochs a phase. All resnet32 rows share the first phase. "learn" is the verb as shipped;
the rows before it add its parts one by one, or are the paper's baselines.
"""

import copy
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from growdet.api.runs import open_run, plan_run, read_data
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset
from growdet.data.views import InputRule, loader
from growdet.methods import lucir
from growdet.methods.incremental_classifier import ClassifierPast, IncrementalClassifier
from growdet.methods.memory import Memory
from growdet.models.backbones.dino import DinoV2
from growdet.models.catalog import DINOV2_S
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.file import read_tensors, write_tensors
from growdet.models.resnets import by_nearest_mean
from growdet.models.starting import with_classes
from growdet.prototypes.classifier import PrototypeClassifier
from growdet.prototypes.fitting import fit
from growdet.prototypes.support import Examples, SupportSet
from growdet.training.loop import Loop
from growdet.training.plan import Budget
from growdet.training.recipes import recipe_for

PHASES = [(0, 50), *((start, start + 10) for start in range(50, 100, 10))]
EPOCHS, TEMPERATURE = 160, 2
DINO_SIDE, DINO_EXAMPLES, DINO_SCORED = 224, 60, 40  # pixels; training and test images a class
DEVICE = Device.choose()


class Arm(IncrementalClassifier):
    """LUCIR's lesson, with other terms in place of those that hold the old classes."""

    linear, memory = False, 20

    def holding(self, targets, earlier) -> dict[str, Tensor]:
        return {}


class FineTuning(Arm):
    linear, memory = True, 0


class LwF(FineTuning):
    def holding(self, targets, earlier) -> dict[str, Tensor]:
        logits = self.passed.outputs.logits[:, : self.past.old], earlier.logits
        new, old = ((each.float() / TEMPERATURE).log_softmax(1) for each in logits)
        return {"distillation": F.kl_div(new, old, reduction="batchmean", log_target=True)}


class ICaRL(LwF):
    memory = 20


class CosineScores(Arm):
    def holding(self, targets, earlier) -> dict[str, Tensor]:
        new = self.model.head.class_layers[0].cosines(self.passed.outputs.features)[:, : self.past.old]
        old = self.past.earlier.head.class_layers[0].cosines(earlier.features)
        return {"distillation": (new - old).square().sum(1).mean()}


class LessForget(Arm):
    def holding(self, targets, earlier) -> dict[str, Tensor]:
        return {"less-forget": IncrementalClassifier.holding(self, targets, earlier)["less-forget"]}


class Ranking(Arm):
    holding = IncrementalClassifier.holding


ARMS = {
    "fine-tuning": FineTuning,
    "LwF": LwF,
    "iCaRL": ICaRL,
    "cosine": CosineScores,
    "less-forget": LessForget,
    "ranking": Ranking,
}


class LinearLayer(nn.Linear):
    """The baselines' class layer. It starts as the first phase's cosine layer, for features of the usual length."""

    @classmethod
    def after(cls, earlier: nn.Module, classes: int, feature_length: float) -> LinearLayer:
        layer = cls(64, classes)
        if isinstance(earlier, cls):
            weight, bias = earlier.weight, earlier.bias
        else:
            weight = F.normalize(earlier.vectors) * earlier.log_scale.exp() / feature_length
            bias = torch.zeros(len(weight))
        layer.weight.data[: len(bias)], layer.bias.data[: len(bias)] = weight.detach(), bias.detach()
        return layer


class Cifar:
    def __init__(self, data: Path, ledger: Ledger, seed: int) -> None:
        self.folder, self.seed = ledger.place("cifar100"), seed
        if not self.folder.exists():
            subprocess.run([sys.executable, data / "cifar100/unpack.py", self.folder], check=True)
        test = read_dataset(self.folder / "test")
        self.classes = [sorted(test.classes)[index] for index in np.random.RandomState(1993).permutation(100)]
        self.test = test.with_classes(self.classes)
        self.labels = torch.tensor([sample.boxes.labels[0] for sample in self.test.samples])
        self.pixels = _pixels(self.test)

    @torch.no_grad()
    def accuracy(self, model: Detector) -> tuple[float, float | None]:
        """By the class layer, and by the nearest mean if the model has its exemplars'."""
        seen, model = self.labels < len(model.card.classes), DEVICE.place(model.eval())
        with DEVICE.autocast():
            parts = (
                model(DEVICE.images(list(part))).outputs.features for part in self.pixels[seen].split(64)
            )
            features = torch.cat(list(parts)).float()

        def right(model: Detector) -> float:
            named = model.head.class_layers[0](features).argmax(1).cpu()
            return 100 * float((named == self.labels[seen]).float().mean())

        has_means = (
            len(model.head.exemplar_means) == len(model.card.classes)
            and model.head.exemplar_means.any(1).all()
        )
        return right(model), right(by_nearest_mean(model)) if has_means else None

    def options(self, start: int, stop: int, epochs: int) -> dict:
        return {"classes": self.classes[start:stop], "epochs": epochs, "seed": self.seed, "resume": True}

    def first(self, folder: Path, epochs: int) -> Row:
        options = self.options(*PHASES[0], epochs)
        model = growdet.train(self.folder / "train", model="resnet32", out=folder, **options)
        return dict(zip(("CNN", "NME"), self.accuracy(model.detector), strict=True))

    def by_the_verb(self, first: Path, folder: Path, epochs: int) -> Row:
        model = growdet.load(first)
        scores = [self.accuracy(model.detector)]
        for start, stop in PHASES[1:]:
            options = self.options(start, stop, epochs)
            model = model.learn(self.folder / "train", out=folder / str(stop), **options)
            scores.append(self.accuracy(model.detector))
        cnn, nearest = zip(*scores, strict=True)
        return _summary(cnn) | {"average by nearest mean": float(np.mean(nearest))}

    def by_arm(self, arm: type[Arm], first: Path, folder: Path, epochs: int) -> Row:
        model = growdet.load(first).detector
        memory = Memory.read(first / "memory", model.card, []) if arm.memory else Memory([])
        scores = [self.accuracy(model)[0]]
        for start, stop in PHASES[1:]:
            options = self.options(start, stop, epochs)
            given = {"verb": "learn", "data": self.folder / "train", "memory": arm.memory}
            settings, run = plan_run(folder / str(stop), given | options)
            dataset = read_data(settings, run, self.classes[:start]).training
            open_run(settings, run, dataset)
            earlier, model = DEVICE.place(model), copy.deepcopy(model)
            if arm.linear:
                with torch.no_grad():
                    images = DEVICE.images(list(_pixels(dataset, 50)))
                    length = float(earlier(images).outputs.features.norm(dim=1).mean())
                model.head.class_layers[0] = LinearLayer.after(model.head.class_layers[0], stop, length)
                model.card = model.card.but(classes=dataset.classes)
            else:
                model = with_classes(model, dataset.classes)
            recipe = recipe_for(DEVICE.place(model), dataset, settings, run)
            past = ClassifierPast(earlier, memory.samples, recipe)
            past.lesson = partial(arm, past=past)
            lucir.imprint(recipe, start)
            model = Loop(
                past.objective(model, recipe.start(recipe.dataset.labelled), "training"),
                recipe.schedule(Budget()),
                run,
            ).fit()
            memory = Memory(dataset.classes, memory.exemplars).with_exemplars(model, recipe, dataset.labelled)
            scores.append(self.accuracy(model)[0])
        return _summary(scores)

    def on_dinov2(self, folder: Path) -> Row:
        """grow-s's classifier alone, grown as `learn` grows it, with no memory and no gradient."""
        training = read_dataset(self.folder / "train").with_classes(self.classes)
        chosen = [s for s in training.samples if int(s.path.stem) < DINO_EXAMPLES]
        labels, numbers = torch.tensor([s.boxes.labels[0] for s in chosen]), torch.arange(len(chosen))
        scored = [s for s in self.test.samples if int(s.path.stem) < DINO_SCORED]
        truths = torch.tensor([s.boxes.labels[0] for s in scored])
        if not (file := folder / "features.safetensors").exists():
            parts = {"training": chosen, "test": scored}
            write_tensors(file, {name: _described(Dataset([], each)) for name, each in parts.items()}, {})
        features, _ = read_tensors(file)
        examples = Examples(features["training"].half(), labels, numbers)
        queries, classifier, scores = features["test"], PrototypeClassifier(), []
        for start, stop in PHASES:
            support = SupportSet()
            for row in numbers[(labels >= start) & (labels < stop)].tolist():
                support.add(row, examples[row : row + 1])
            rows = {label: label if label < start else None for label in range(stop)}
            classifier = fit(support, classifier, rows, box_counts=[int(label >= start) for label in rows])
            seen = truths < stop
            scores.append(100 * float((classifier(queries[seen]).argmax(1) == truths[seen]).float().mean()))
        return _summary(scores)


def _pixels(dataset: Dataset, every: int = 1) -> Tensor:
    rule = InputRule(32, "square", 1)
    return torch.from_numpy(np.stack([rule.views(s)[0].render(loader()) for s in dataset.samples[::every]]))


def _described(dataset: Dataset) -> Tensor:
    """Three blocks' summary tokens, and the mean patch of the last two, in place of a box's embedding."""
    backbone, rows = DinoV2(DINOV2_S), []
    for part in _pixels(dataset).split(12):
        images = F.interpolate(DEVICE.images(list(part)), DINO_SIDE, mode="bicubic").clamp(0, 1)
        with DEVICE.autocast():
            blocks = [tokens.float().cpu() for tokens in backbone.tokens(images)]
        rows.append(
            torch.cat([each[:, 0] for each in blocks] + [each[:, 1:].mean(1) for each in blocks[1:]], 1)
        )
    return torch.cat(rows)


def _summary(scores) -> Row:
    return {"average": float(np.mean(scores)), "last": scores[-1]}


def main() -> None:
    parser = benchmark_parser(__doc__, "cifar", [*ARMS, "learn", "DINOv2"])
    parser.add_argument("--first-epochs", type=int, help="of the first phase (default: as the others)")
    arguments = parser.parse_args()
    header(arguments.seed)
    ledger, epochs = Ledger(arguments.out), max(1, round(EPOCHS * arguments.time))
    cifar, first_epochs = Cifar(arguments.data, ledger, arguments.seed), arguments.first_epochs or epochs
    base = f"first phase, {first_epochs} epochs, seed {arguments.seed}"
    for name in arguments.rows:
        if name == "DINOv2":
            ledger.row("frozen DINOv2", partial(cifar.on_dinov2, ledger.place("frozen DINOv2")))
            continue
        first = ledger.place(base) / "run"
        ledger.row(base, partial(cifar.first, first, first_epochs))
        title = f"{name}, {first_epochs} and {epochs} epochs, seed {arguments.seed}"
        phases: Callable[..., Row] = partial(cifar.by_arm, ARMS[name]) if name in ARMS else cifar.by_the_verb
        ledger.row(title, partial(phases, first, ledger.place(title), epochs))


if __name__ == "__main__":
    main()
