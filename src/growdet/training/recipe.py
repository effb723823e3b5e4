"""How one family of models is augmented and optimised. Methods are written against this, and so work for all."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from growdet.data.dataset import Dataset, Sample
from growdet.data.views import InputRule, Size, View
from growdet.inference.view_prediction import PLAIN, TestTimeAugmentation
from growdet.models.detector import Detector
from growdet.training.batches import BatchLoader, BatchSource
from growdet.training.loop import Schedule
from growdet.training.plan import Budget
from growdet.training.run import Run
from growdet.training.settings import Settings
from growdet.training.support import RunSupport


class Recipe(ABC):
    """Making one settles the model's input rule. `dataset` is all that the run may train on."""

    loader: BatchLoader
    support: RunSupport | None = None  # for a model whose classes are prototypes
    trains_backbone = True
    # A model errs differently at another size. The mean of several passes makes a teacher better than its student.
    teacher_tta = PLAIN, TestTimeAugmentation(1.2, True), TestTimeAugmentation(0.72, True)
    pool_batches = 1  # for each batch of labelled images
    seconds_a_memory = 0.02  # to choose and store one image of it

    def __init__(self, model: Detector, dataset: Dataset, settings: Settings, run: Run) -> None:
        self.model, self.dataset, self.settings, self.run = model, dataset, settings, run
        # Training has one input size, which must serve any small classes.
        rule = model.card.input.second_pass or model.card.input.at(model.card.input.size)
        if settings.verb == "train" or settings.imgsz:
            size, tile = run.decide("input size and tile", self.choose_input)
            rule = replace(rule, size=size, tile=tile)
        if settings.verb == "train" or not rule.white_level:  # earlier classes were taught with that range
            rule = rule.with_levels(dataset.levels)
        if settings.verb == "train" or rule.aspect:
            rule = rule.with_aspect(dataset.samples)
        model.card = model.card.but(input=rule).before_training()

    @property
    def rule(self) -> InputRule:
        return self.model.card.input

    @abstractmethod
    def choose_input(self) -> tuple[int, int | None]:
        """The input size, and the side of tiles if the objects call for them."""

    @abstractmethod
    def batch_size(self, size: Size) -> int: ...

    @abstractmethod
    def useful_seconds(self) -> float:
        """About how long the labels alone can put to good use, on this machine."""

    @abstractmethod
    def pool_size(self, budget: Budget) -> int:
        """How many unlabelled images are worth taking, if getting them ready may spend `budget`."""

    @abstractmethod
    def start(self, samples: Sequence[Sample]) -> BatchSource:
        """Ready the model for the data set, and give batches of these labelled images of it."""

    @abstractmethod
    def batches(self, samples: Sequence[Sample], budget: Budget, stream: int) -> BatchSource:
        """Of other images, which may spend `budget` on getting ready. Each `stream` has its own draws."""

    @abstractmethod
    def pool_source(
        self, pool: Sequence[Sample], budget: Budget, validation: Sequence[Sample] = ()
    ) -> tuple[Sequence[Sample], BatchSource]:
        """The unlabelled images that could be got ready, and batches of them."""

    @abstractmethod
    def schedule(self, budget: Budget) -> Schedule: ...

    @abstractmethod
    def class_map(self, model: Detector, view: View) -> Tensor:
        """(1, C, h, w) features from which `model` tells classes apart."""
