"""ONCE as published, at CPU scale, beside its baselines: centernet-r18 on voc07's split 1, with 10 shots.

    python -m benchmarks.centernet DATA_FOLDER

All rows share the first stage and the draws of examples. It is scored on the first 500 test images.
"""

import copy
import itertools
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from benchmarks.enrolment import VOC_NOVEL
from benchmarks.sets import alone, showing
from growdet.api.runs import open_run, plan_run, read_data
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset
from growdet.evaluation.metrics import evaluate
from growdet.methods.enrolment import pick_shots
from growdet.methods.episodes import SHOTS, Episodes, support_view
from growdet.methods.supervised import Supervised
from growdet.models.detector import Detector
from growdet.models.heads.centres import CentreOutputs
from growdet.models.starting import with_classes
from growdet.structures import Target
from growdet.training.loop import Loop, Schedule
from growdet.training.plan import Budget
from growdet.training.recipe import Recipe
from growdet.training.recipes import recipe_for
from growdet.training.validation import detect_all

MINUTES, SIZE, SHOTS_ENROLLED, SCORED = 45, 224, 10, 500
TUNING_STEPS, INNER_STEPS, INNER_RATE = 40, 5, 0.02


def adapted(head: nn.Module, codes: Tensor, level: Tensor, targets: list[Target]) -> Tensor:
    """MAML's inner loop, to first order: the result is `codes` plus a constant."""
    moved = codes.detach()
    for _ in range(INNER_STEPS):
        with torch.enable_grad():
            terms = head.loss(head([level], moved.requires_grad_()), targets)
            moved = (
                moved - INNER_RATE * torch.autograd.grad(terms["heat"] + terms["size"], moved)[0]
            ).detach()
    return codes + (moved - codes.detach())


class Baseline(Episodes):
    publishes = False


class Maml(Baseline):
    """Learns the one code from which a few steps on a class's examples lead to a good code for it."""

    name, pace = "MAML", 3.0

    def __init__(self, model: Detector, recipe: Recipe) -> None:
        model.generator = nn.ParameterList([model.head.table.codes.detach().mean(0)])
        super().__init__(model, recipe)

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.recipe.run.seed, step])
        label = int(rng.choice(list(self.examples)))
        own = [self.examples[label][index][0] for index in rng.integers(len(self.examples[label]), size=4)]
        others = [self.composer.samples[index] for index in rng.integers(len(self.composer.samples), size=2)]
        batch = self.recipe.loader.load([self.composer.single(sample, rng) for sample in own + others])
        table = [0 if each == label else -1 for each in range(len(self.model.card.classes))]
        targets, head = (
            [Target(target.boxes.relabelled(table)) for target in batch.targets()],
            self.model.head,
        )
        with torch.no_grad():
            (level,) = self.model(batch.images).levels
        codes = adapted(head, self.model.generator[0][None], level[:3], targets[:3])
        return head.loss(head([level[3:]], codes), targets[3:])


class Reweigher(nn.Module):
    """A generated vector scales the extractor's channels, and one small head serves every class."""

    def __init__(self, generator: nn.Module, width: int) -> None:
        super().__init__()
        self.encoder, self.linear = generator.encoder, nn.Linear(generator.linear.in_features, width)
        self.hidden, self.last = nn.Linear(width, 128), nn.Linear(128, 3)

    def forward(self, crops: Tensor) -> Tensor:
        return 1 + self.linear(F.normalize(self.encoder(crops)[-1].float().mean((2, 3))))

    def outputs(self, plain: CentreOutputs, weights: Tensor) -> CentreOutputs:
        """Each class's width and height become channels that its code picks out."""
        made = self.last(F.relu(self.hidden(plain.cells[..., None, :] * weights))).float()  # (B, h, w, C, 3)
        picks = F.pad(torch.eye(2 * len(weights), device=made.device).view(len(weights), 2, -1), (0, 0, 1, 0))
        logits = made[..., 0].permute(0, 3, 1, 2).contiguous() + math.log(0.01)
        return CentreOutputs(made[..., 1:].flatten(3), plain.shared, picks, logits)


class Reweighting(Baseline):
    name, pace = "reweighting", 1.0

    def __init__(self, model: Detector, recipe: Recipe) -> None:
        model.generator.encoder = copy.deepcopy(model.backbone)
        model.generator = recipe.run.device.place(Reweigher(model.generator, model.head.table.codes.shape[2]))
        super().__init__(model, recipe)

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        level, targets, crops = self.episode(step)
        head, reweigher = self.model.head, self.model.generator
        weights = reweigher(crops).unflatten(0, (-1, SHOTS)).mean(1)
        return head.loss(reweigher.outputs(head([level]), weights), targets)


class CodesOnly(Supervised):
    pace = 10.0

    def parameters(self) -> list[nn.Parameter]:
        return [self.model.head.table.codes]

    def begin(self) -> None:
        self.model.eval().requires_grad_(False)
        new = torch.tensor([name in VOC_NOVEL for name in self.model.card.classes])
        codes = self.model.head.table.codes.requires_grad_()
        codes.register_hook(new.to(codes)[:, None, None].mul)


class Study:
    def __init__(self, data: Path, folder: Path, minutes: float, draws: int, seed: int) -> None:
        self.source, self.folder, self.minutes, self.seed = data / "voc07", folder, minutes, seed
        whole = read_dataset(self.source, split="trainval")
        known = [name for name in whole.classes if name not in VOC_NOVEL]
        self.known, self.classes = alone(showing(whole, known), folder / "known"), known + VOC_NOVEL
        novel = whole.with_classes(VOC_NOVEL)
        self.draws = [pick_shots(novel, SHOTS_ENROLLED, seed + draw) for draw in range(draws)]
        self.truth = read_dataset(self.source, split="test").with_classes(self.classes).samples[:SCORED]
        self.runs = itertools.count()

    @cached_property
    def model(self) -> growdet.Model:
        if (self.folder / "run/report.html").exists():
            return growdet.load(self.folder / "run")
        options = {"imgsz": SIZE, "minutes": self.minutes, "seed": self.seed, "memory": 0, "resume": True}
        return growdet.train(self.known, model="centernet-r18", out=self.folder / "run", **options)

    def recipe(self, model: Detector, supports: Dataset | None = None) -> Recipe:
        given = {"verb": "learn", "data": self.known, "pgi": False, "seed": self.seed, "overwrite": True}
        settings, run = plan_run(self.folder / f"baseline-{next(self.runs)}", given)
        dataset = supports.with_classes(self.classes) if supports else read_data(settings, run, []).training
        open_run(settings, run, dataset)
        return recipe_for(run.device.place(model), dataset, settings, run)

    def meta_trained(self, method: type[Episodes]) -> Detector:
        """For as many episodes as the generator had."""
        rows = [json.loads(line) for line in (self.folder / "run/metrics.jsonl").read_bytes().splitlines()]
        steps = rows[-1]["step"] - max(row["step"] for row in rows if "loss/heat" in row)
        recipe = self.recipe(copy.deepcopy(self.model.detector))
        schedule = replace(recipe.schedule(Budget()), steps=steps)
        return Loop(method(recipe.model, recipe), schedule, recipe.run).fit()

    def widened(self) -> Detector:
        model = with_classes(copy.deepcopy(self.model.detector), self.classes)
        model.generator, model.card = None, model.card.with_options(generator=0)
        return model

    def once(self) -> Iterator[Detector]:
        options = {"split": "trainval", "classes": VOC_NOVEL, "shots": SHOTS_ENROLLED}
        for draw in range(len(self.draws)):
            yield self.model.enroll(self.source, seed=self.seed + draw, **options).detector

    def fine_tuned(self, method: type[Supervised]) -> Iterator[Detector]:
        for supports in self.draws:
            recipe = self.recipe(self.widened(), supports)
            yield Loop(
                method(recipe.model, recipe.start(recipe.dataset.labelled)),
                Schedule(1e-3, TUNING_STEPS),
                recipe.run,
            ).fit()

    def maml(self) -> Iterator[Detector]:
        first = self.meta_trained(Maml).generator[0]
        for supports in self.draws:
            model = self.widened().eval().requires_grad_(False)
            recipe = self.recipe(model, supports)
            composer, rng = recipe.start(recipe.dataset.labelled).composer, np.random.default_rng(self.seed)
            for label in map(self.classes.index, VOC_NOVEL):
                samples = [sample for sample in recipe.dataset.samples if label in sample.boxes.labels]
                batch = recipe.loader.load([composer.single(sample, rng) for sample in samples])
                table = [0 if each == label else -1 for each in range(len(self.classes))]
                targets = [Target(target.boxes.relabelled(table)) for target in batch.targets()]
                (level,) = model(batch.images).levels
                model.head.table.codes[label] = adapted(model.head, first[None], level, targets)[0]
            yield model

    def reweighting(self) -> Iterator[Detector]:
        """The base classes keep their codes, so only the novel ones are scored."""
        reweigher = self.meta_trained(Reweighting).generator
        for supports in self.draws:
            model = self.widened().eval().requires_grad_(False)
            recipe = self.recipe(model, supports)
            views = [
                [
                    support_view(s, box, "boxes")
                    for s in supports.samples
                    for box in s.boxes.xyxy[s.boxes.labels == c]
                ]
                for c in range(len(VOC_NOVEL))
            ]
            weights = torch.stack([reweigher(recipe.loader.load(each).images).mean(0) for each in views])
            model.head.register_forward_hook(lambda _, __, plain, w=weights: reweigher.outputs(plain, w))
            model.card = model.card.but(classes=VOC_NOVEL)
            yield model

    def score(self, models: Callable[[], Iterator[Detector]]) -> Row:
        rows = []
        for model in models():
            recipe, table = (
                self.recipe(model.eval(), self.draws[0]),
                [*map(self.classes.index, model.card.classes)],
            )
            _, found = detect_all(model, recipe.loader, self.truth, "scoring", limit=100)
            found = [boxes.relabelled(table) for boxes in found]
            metrics = evaluate([sample.boxes for sample in self.truth], found, self.classes, 0.25)
            every, loose = (
                100 * np.array([*each.values()]) for each in (metrics.per_class, metrics.per_class_ap50)
            )
            rows.append([every[-5:].mean(), loose[-5:].mean(), every[:-5].mean()])
        return dict(zip(("novel AP", "novel AP50", "base AP"), np.mean(rows, 0).tolist(), strict=True))


def main() -> None:
    parser = benchmark_parser(
        __doc__, "centernet", ["ONCE", "fine-tuning", "codes-only", "MAML", "reweighting"]
    )
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    header(arguments.seed)
    ledger, minutes = Ledger(arguments.out), MINUTES * arguments.time
    setting = f"{minutes:g} minutes, seed {arguments.seed}"
    study = Study(
        arguments.data, ledger.place(f"centernet, {setting}"), minutes, arguments.draws, arguments.seed
    )
    ways = {
        "ONCE": study.once,
        "fine-tuning": partial(study.fine_tuned, Supervised),
        "codes-only": partial(study.fine_tuned, CodesOnly),
        "MAML": study.maml,
        "reweighting": study.reweighting,
    }
    print(f"first and second stage: {study.model.path}")
    for name in arguments.rows:
        ledger.row(f"{name}, {arguments.draws} draws, {setting}", partial(study.score, ways[name]))


if __name__ == "__main__":
    main()
